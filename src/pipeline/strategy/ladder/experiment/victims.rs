//! Each production executor's signals, its budget, and what the free jobs cost it.

use super::effect::{Effect, Prior, size_of};
use super::series::{Phase, Series};
use crate::model::{Glob, Resource, Time};
use crate::pipeline::indicator::{Indicator, Kind};
use crate::pipeline::metadata::Metadata;
use crate::pipeline::{Contention, Frame, PerExecutor, Signal, Subject};

/// How long an effect can be expected to stay as it is: so many seconds, or so many values.
const LIFETIME_SECS: f64 = 1200.0;
const LIFETIME_VALUES: f64 = 600.0;
/// A signal is only watched for this long, so that its noise is known.
pub(super) const WARM_UP: std::time::Duration = std::time::Duration::from_secs(6);
/// Nobody is searched for until the harm is this many times the budget.
pub(super) const TOLERANCE: f64 = 1.15;
/// One that uses fewer CPUs than this, and does not wait, is idle and has no speed.
const IDLE_CPUS: f64 = 0.01;

/// One signal of one victim.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct GaugeId {
    pub(super) victim: Subject,
    indicator: usize,
}

/// A contention that an audit has yet to explain.
#[derive(Clone, Copy)]
pub(super) struct Alarm {
    pub(super) contention: Contention,
    pub(super) began: Time,
    pub(super) seen: Time,
    pub(super) is_announced: bool,
}

/// The spells in which a victim has missed a target.
#[derive(Default)]
pub(super) struct Breaches {
    began: Time,
    seen: Time,
    /// The seconds of the longest, lately.
    usual: f64,
}

impl Breaches {
    /// Takes a miss, and says whether its spell has outlasted the usual.
    pub(super) fn note(&mut self, now: Time, period: f64) -> bool {
        if now.secs_since(self.seen) > one_spell(period) {
            (self.usual, self.began) = (usual(self.usual, self.seen.secs_since(self.began)), now);
        }
        self.seen = now;
        now.secs_since(self.began) >= self.usual
    }
}

/// Reports that are at most so many seconds apart tell of one spell.
pub(super) fn one_spell(period: f64) -> f64 {
    (2.5 * period).max(1.0)
}

/// The seconds that spells usually last, once one of `secs` has ended.
pub(super) fn usual(so_far: f64, secs: f64) -> f64 {
    (0.97 * so_far).max(1.1 * secs)
}

pub(super) struct Gauge {
    pub(super) indicator: Indicator,
    pub(super) series: Series,
    /// The share of its speed that the victim may lose.
    pub(super) budget: f64,
    /// That of all the jobs that have no limit, from the first audit on.
    pub(super) effect: Option<Effect>,
    /// When that was brought up to date, and the turnover of jobs by then.
    aged: (Time, f64),
    /// The chance that it is more than the victim can bear, as of then.
    suspicion: f64,
    pub(super) is_audited: bool,
    first_audit: Time,
    pub(super) next_audit: Time,
    pub(super) alarm: Option<Alarm>,
    /// How many alarms have lately begun, and outlasted the usual, each as of the last.
    pub(super) news: [(f64, Time); 2],
    /// The seconds for which its alarms have lasted that ended by themselves.
    pub(super) usual_alarm: f64,
    pub(super) breaches: Breaches,
}

impl Gauge {
    pub(super) fn may_lag(&self) -> bool {
        self.indicator.kind != Kind::CpuWait
    }

    /// In seconds.
    pub(super) fn shortest_slot(&self) -> f64 {
        self.series.period().max(0.2)
    }

    /// The effect that calls for a limit.
    pub(super) fn threshold(&self) -> f64 {
        let bound = self.indicator.target.filter(|_| self.indicator.kind == Kind::CpuWait);
        size_of(self.budget).min(bound.map_or(f64::INFINITY, |it| -self.indicator.level(it)))
    }

    /// How far `value` is on the good side of the target, as an effect.
    pub(super) fn headroom(&self, value: f64) -> Option<f64> {
        Some(self.indicator.level(value) - self.indicator.level(self.indicator.target?))
    }

    pub(super) fn lifetimes(&self, secs: f64) -> f64 {
        secs / LIFETIME_SECS.max(LIFETIME_VALUES * self.series.period())
    }

    /// New jobs are as likely to do harm as the first ones were.
    #[inline]
    pub(super) fn suspicion(&self, turnover: f64) -> f64 {
        let new = (turnover - self.aged.1).min(1.0);
        self.suspicion.max(new * FIRST_SUSPICION)
    }

    /// Changes the effect of the free jobs, once it is up to date.
    pub(super) fn revise(&mut self, now: Time, turnover: f64, change: impl FnOnce(&mut Effect)) {
        let (then, before) = std::mem::replace(&mut self.aged, (now, turnover));
        let (lifetimes, threshold, may_lag) =
            (self.lifetimes(now.secs_since(then)), self.threshold(), self.may_lag());
        let effect = self.effect.get_or_insert_with(|| Effect::new(Prior::open(), may_lag));
        effect.age(lifetimes);
        effect.mix((turnover - before).min(1.0), Prior::open());
        change(effect);
        // A doubt about an effect that would be barely above the budget is worth few pauses.
        let [above, far_above] = [TOLERANCE, 2.0].map(|times| effect.above(times * threshold));
        self.suspicion = far_above.max(above * above / 3.0);
    }
}

/// About what [`Prior::open`] gives for a budget of 5%.
const FIRST_SUSPICION: f64 = 0.3;

/// The budget of each glob, and of everybody else.
pub(super) struct Budgets(pub(super) Vec<(Glob, f64)>, pub(super) f64);

pub(super) struct Victims {
    usage: Signal,
    budgets: Budgets,
    /// Of every signal, for detectors that do not declare theirs.
    metadata: Vec<Metadata>,
    /// The best first. Boxed, since an idle service has none.
    gauges: Vec<(Indicator, PerExecutor<Box<Gauge>>)>,
    /// How many times over the revocable work has been replaced.
    pub(super) turnover: f64,
    /// Those that have a value in this sample, and may be due an audit.
    pub(super) due: Vec<GaugeId>,
}

impl Victims {
    pub(super) fn new(
        usage: Signal,
        budgets: Budgets,
        mut indicators: Vec<Indicator>,
        metadata: Vec<Metadata>,
    ) -> Self {
        indicators.sort_by_key(|it| it.kind);
        let gauges = indicators.into_iter().map(|it| (it, PerExecutor::default())).collect();
        Self { usage, budgets, metadata, gauges, turnover: 0.0, due: Vec::new() }
    }

    /// One whose suspicion is above `least_suspicion` need not wait for its next audit.
    pub(super) fn observe(&mut self, frame: &Frame<'_>, phase: Phase, least_suspicion: f64) {
        let (now, usage) = (frame.now(), frame.values(self.usage));
        let is_job = |slot| frame.roster.holder(slot).is_some_and(|it| frame.roster.is_target(it));
        let newcomers = frame.sample.arrivals.iter().filter(|it| is_job(it.slot)).count();
        self.turnover += newcomers as f64 / frame.roster.targets.len().max(1) as f64;
        self.due.clear();
        for (index, (indicator, gauges)) in self.gauges.iter_mut().enumerate() {
            let (values, is_wait) =
                (frame.values(indicator.signal), indicator.kind == Kind::CpuWait);
            if is_wait && phase == Phase::Pair {
                // The pipeline keeps a wait back until it knows that no quota caused it.
                for (victim, reading) in frame.readings() {
                    let lateness = reading.quota_period.unwrap_or_default().as_secs().min(1.0);
                    gauges.get_mut(victim).into_iter().for_each(|it| it.series.lateness = lateness);
                }
            }
            for &victim in frame.updated_protected(indicator.signal) {
                let Some(value) = values.get(victim) else { continue };
                if is_wait
                    && phase == Phase::Calm
                    && value < IDLE_CPUS
                    && usage.get(victim) < Some(IDLE_CPUS)
                {
                    continue;
                }
                let gauge =
                    gauges.entry(victim, || self.budgets.gauge(*indicator, victim, frame).into());
                gauge.series.take(value, now, phase, indicator);
                let is_due =
                    now >= gauge.next_audit || gauge.suspicion(self.turnover) > least_suspicion;
                if is_due
                    && gauge.series.last == now
                    && gauge.series.knows_noise()
                    && now >= gauge.first_audit
                {
                    self.due.push(GaugeId { victim, indicator: index });
                }
            }
        }
    }

    pub(super) fn get(&self, id: GaugeId) -> Option<&Gauge> {
        self.gauges[id.indicator].1.get(id.victim).map(Box::as_ref)
    }

    pub(super) fn get_mut(&mut self, id: GaugeId) -> Option<&mut Gauge> {
        self.gauges[id.indicator].1.get_mut(id.victim).map(Box::as_mut)
    }

    fn flowing(&self, victim: Subject, now: Time) -> impl Iterator<Item = (GaugeId, &Gauge)> {
        let ids = (0..self.gauges.len()).map(move |indicator| GaugeId { victim, indicator });
        ids.filter_map(|id| Some((id, self.get(id)?)))
            .filter(move |(_, it)| it.series.is_flowing(now))
    }

    /// The signal on which a victim's slowdown is measured.
    pub(super) fn best(&self, victim: Subject, now: Time) -> Option<GaugeId> {
        self.flowing(victim, now).find(|(_, it)| it.indicator.kind != Kind::Other).map(|(id, _)| id)
    }

    /// Whether only a target of the victim's own can call for a limit, and this is not that target.
    pub(super) fn is_overruled(&self, id: GaugeId, now: Time) -> bool {
        let has_target = self.flowing(id.victim, now).any(|(_, it)| it.indicator.is_own_target());
        let is_target =
            |it: &Gauge| it.indicator.is_own_target() || it.indicator.kind == Kind::Other;
        has_target && !self.get(id).is_some_and(is_target)
    }

    /// Whether the victim has targets of its own, and meets them all.
    pub(super) fn meets_targets(&self, victim: Subject, now: Time) -> bool {
        let targets = self.flowing(victim, now).filter(|(_, it)| it.indicator.is_own_target());
        let is_met =
            |gauge: &Gauge| gauge.series.recent.and_then(|it| gauge.headroom(it)) >= Some(0.0);
        targets.map(|(_, it)| is_met(it)).reduce(|a, b| a && b).unwrap_or(false)
    }

    pub(super) fn lack_shown_by(&self, signal: Signal) -> Option<Resource> {
        self.metadata.get(signal.column)?.resource
    }

    /// The signal that a contention is about.
    pub(super) fn named_by(&mut self, contention: &Contention, frame: &Frame<'_>) -> GaugeId {
        let Contention { signal, victim, baseline, value, .. } = *contention;
        let known = self.gauges.iter().position(|(it, _)| it.signal == signal);
        let index = known.unwrap_or_else(|| {
            let metadata = self.metadata.get(signal.column).copied().unwrap_or_default();
            self.gauges
                .push((Indicator::new(signal, metadata, value > baseline), PerExecutor::default()));
            self.gauges.len() - 1
        });
        let (indicator, gauges) = &mut self.gauges[index];
        gauges.entry(victim, || self.budgets.gauge(*indicator, victim, frame).into());
        GaugeId { victim, indicator: index }
    }

    pub(super) fn end_pair(&mut self, frame: &Frame<'_>) {
        for (_, gauges) in &mut self.gauges {
            for &victim in frame.executors() {
                gauges.get_mut(victim).into_iter().for_each(|it| it.series.end_pair());
            }
        }
    }
}

impl Budgets {
    #[cold]
    fn gauge(&self, indicator: Indicator, victim: Subject, frame: &Frame<'_>) -> Gauge {
        let name = frame.executor(victim).map_or("", |it| it.id.executor_id());
        let own = frame.executor(victim).and_then(|it| it.terms.budget);
        let matching = self.0.iter().filter(|(glob, _)| glob.matches(name));
        Gauge {
            indicator,
            series: Series::starting(frame.now()),
            budget: matching.map(|it| it.1).reduce(f64::min).or(own).unwrap_or(self.1),
            effect: None,
            aged: (frame.now(), 0.0),
            suspicion: FIRST_SUSPICION,
            is_audited: false,
            first_audit: frame.now() + WARM_UP,
            next_audit: frame.now(),
            alarm: None,
            usual_alarm: 0.0,
            breaches: Breaches::default(),
            news: Default::default(),
        }
    }
}
