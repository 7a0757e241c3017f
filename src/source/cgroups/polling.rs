//! Who is read when, and who is in a sample.
//!
//! With `calm_below`, an active executor is looked at in every second interval, and is in a sample
//! only on sweeps or while it matters. An idle one is not read until its parent shows that it ran.

use std::time::Duration;

use super::SourceSettings;
use super::member::{Member, Members};
use super::parents::Parents;
use super::reader::Round;
use crate::model::{Event, ExecutorId, Limit, Reading, Sample, Slot, Time};
use crate::pipeline::Tick;
use crate::source::Clock;

/// An idle executor is in one of so many sweeps.
pub(crate) const IDLE_SWEEPS: u64 = 10;
/// About so many idle services have their pressure read in a sweep, and each in its own sweep at the least.
const IDLE_CHECKS: u64 = 32;
/// An idle executor that has run for so many nanoseconds since it was last read is active.
const WAKING_TIME: u64 = 250_000;
/// How long the full rate outlasts a contention, and a limit. The latter spans a reader's wait for a
/// relapse.
const AFTER_CONTENTION: Duration = Duration::from_secs(1);
const AFTER_LIMIT: Duration = Duration::from_secs(10);
/// With more of an interval stalled than this, a quota that the kernel did not tell of is looked for.
const STALL_WORTH_A_LOOK: f64 = 0.02;
/// Readings this close together share their time, which a recording then stores once.
const SAME_MOMENT: Duration = Duration::from_micros(400);

/// One sample in the making.
pub(super) struct Pass<'a> {
    pub(super) round: Round<'a>,
    pub(super) settings: &'a SourceSettings,
    pub(super) clock: &'a Clock,
    /// The sample's time.
    pub(super) now: Time,
    /// The time of the last poll.
    pub(super) stamp: Time,
}

impl Pass<'_> {
    fn poll(&mut self, member: &mut Member) {
        let now = self.clock.now();
        if now.since(self.stamp) > SAME_MOMENT {
            self.stamp = now;
        }
        member.poll(&self.round, self.stamp);
        if member.is_unwatched && member.has_waited(STALL_WORTH_A_LOOK, &self.round) {
            member.reader.find_quotas(self.round.host, &member.cgroup);
        }
    }

    /// A time after so many further samples, and before the next.
    fn after(&self, samples: u32) -> Time {
        self.now + self.settings.interval * samples + self.settings.interval / 2
    }

    /// Makes an idle member active. Its counters had not moved by `quiet_until`.
    fn wake(&mut self, member: &mut Member, quiet_until: Time) {
        member.latest.time = member.latest.time.max(quiet_until);
        member.activate(self.after(1));
        self.poll(member);
    }

    /// Reads an idle member's CPU time, and returns whether that has made it active.
    fn check_usage(&mut self, member: &mut Member, quiet_until: Time) -> bool {
        let used = member.reader.cpu_time(self.round.budget);
        let run =
            used.zip(member.latest.cpu_time).and_then(|(now, last)| now.0.checked_sub(last.0));
        match run {
            Some(..WAKING_TIME) => member.latest.cpu_time = used,
            _ => self.wake(member, quiet_until),
        }
        !member.is_idle()
    }

    /// The same for its pressure: one that gets no CPU at all does not show in any CPU time. An idle
    /// cgroup has no other pressure for this to erase.
    fn check_pressure(&mut self, member: &mut Member) -> bool {
        let quiet_until = std::mem::replace(&mut member.checked, self.now);
        let before = member.reader.last_pressure;
        let pressure = member.reader.pressure(self.round.budget);
        let Some(before) = before else { return false };
        let most = self.settings.calm_below.0 * 2.0 * self.settings.interval.as_secs_f64();
        match pressure.map(|now| now.some.as_secs() - before.some.as_secs()) {
            Some(waited) if (0.0..most).contains(&waited) => {
                member.latest.pressure = member.latest.pressure.and(pressure);
            }
            _ => {
                member.reader.waiting.is_suspect = true;
                self.wake(member, quiet_until);
            }
        }
        !member.is_idle()
    }

    /// Reads a member that the schedule has passed over.
    pub(super) fn read(&mut self, member: &mut Member) -> Reading {
        if member.latest.time < self.now {
            self.poll(member);
        }
        member.report(&self.round)
    }
}

#[derive(Debug, Default)]
pub(super) struct Polling {
    /// Those that are not idle.
    active: Vec<Slot>,
    pub(super) parents: Parents,
    /// Whether `active` and `parents` have who is idle.
    pub(super) knows_idle: bool,
    sweeps: u64,
    next_look: Time,
    /// Until then every sample is a look.
    looks_until: Time,
    /// Until then production is known to be waiting for a CPU.
    waiting_until: Time,
    /// Until then every active revocable executor is in every sample.
    alert_until: Time,
    /// Until then a measurement needs every active executor in every sample.
    probing_until: Time,
    /// Those that are followed for as long as any limit is in force.
    victims: Vec<(ExecutorId, Slot)>,
    /// Earlier readings of those who have just been found to matter.
    pub(super) lead_in: Vec<Reading>,
}

impl Polling {
    /// Whether it is a member's turn, on this sweep, for what is done once in `period` sweeps.
    pub(super) fn is_turn(&self, slot: Slot, period: u64) -> bool {
        (self.sweeps + u64::from(slot.0)).is_multiple_of(period)
    }

    /// Gives the number of the sweep that begins.
    pub(super) fn count_sweep(&mut self) -> u64 {
        self.sweeps += 1;
        self.sweeps
    }

    /// Adds the readings to a sample that has its arrivals and departures.
    pub(super) fn read(&mut self, pass: &mut Pass<'_>, members: &mut Members, sample: &mut Sample) {
        self.lead_in.clear();
        self.victims.retain(|(_, slot)| !sample.departures.contains(slot));
        if pass.settings.calm_below.0 == 0.0 {
            return sample.readings.extend(members.iter_mut().map(|member| pass.read(member)));
        }
        for arrival in &sample.arrivals {
            let Some(member) = members.at_mut(arrival.slot) else { continue };
            // It takes two readings to have a rate.
            member.activate(pass.after(1));
            if !member.is_production() {
                // Harm most often starts with a new job.
                self.looks_until = self.looks_until.max(pass.now + pass.settings.sweep_interval);
            }
        }
        self.regroup(members);
        self.look(pass, members);
        self.judge(pass, members);
        self.report(pass, members, sample);
    }

    fn regroup(&mut self, members: &Members) {
        if !std::mem::replace(&mut self.knows_idle, true) {
            self.active.clear();
            self.active.extend(members.iter().filter(|it| !it.is_idle()).map(|it| it.slot));
            self.parents.iter_mut().for_each(|parent| parent.regroup(members));
        }
    }

    pub(super) fn is_probing(&self, now: Time) -> bool {
        now < self.probing_until
    }

    fn is_full_rate(&self, member: &Member, now: Time) -> bool {
        member.is_full_rate(now)
            || self.is_probing(now)
            || (now < self.alert_until && !member.is_production())
    }

    /// Whether a sample at `time` would read nobody, unless it were a sweep.
    pub(super) fn has_nothing_at(&self, time: Time, members: &Members) -> bool {
        let is_full_rate = |member: &Member| !member.is_idle() && self.is_full_rate(member, time);
        let has_full_rate = match self.knows_idle {
            true => self.active.iter().filter_map(|&slot| members.at(slot)).any(is_full_rate),
            false => members.iter().any(is_full_rate),
        };
        time < self.next_look && time >= self.looks_until.max(self.alert_until) && !has_full_rate
    }

    fn look(&mut self, pass: &mut Pass<'_>, members: &mut Members) {
        let (now, budget) = (pass.now, pass.round.budget);
        let is_look = pass.round.is_sweep || now >= self.next_look || now < self.looks_until;
        if is_look {
            self.parents.iter_mut().for_each(|parent| parent.begin_look(budget));
        }
        for &slot in &self.active {
            let Some(member) = members.at_mut(slot) else { continue };
            if is_look || self.is_full_rate(member, now) {
                pass.poll(member);
            }
        }
        if !is_look {
            return;
        }
        let is_urgent = now < self.waiting_until.max(self.alert_until);
        for parent in self.parents.iter_mut() {
            let due = parent.due(members, budget, is_urgent);
            let leaves_doubt = (1..parent.idle.len()).contains(&due.len());
            if !due.is_empty() {
                for &slot in parent.idle.get(due).unwrap_or_default() {
                    let woke = |member| pass.check_usage(member, parent.looked);
                    self.active.extend(members.at_mut(slot).is_some_and(woke).then_some(slot));
                }
                parent.settle(members);
            }
            if !leaves_doubt {
                parent.looked = now;
            }
        }
        if pass.round.is_sweep {
            self.look_at_idle(pass, members);
        }
        self.next_look = pass.after(1);
    }

    fn look_at_idle(&mut self, pass: &mut Pass<'_>, members: &mut Members) {
        let services = members.iter().filter(|it| it.is_idle() && it.is_production()).count();
        let period = (services as u64).div_ceil(IDLE_CHECKS).clamp(1, IDLE_SWEEPS);
        for member in members.iter_mut().filter(|member| member.is_idle()) {
            let is_due = self.is_turn(member.slot, IDLE_SWEEPS);
            // Its parent has not shown what it ran, so that may have been at any time.
            let has_woken = (member.is_production()
                && self.is_turn(member.slot, period)
                && pass.check_pressure(member))
                || (is_due && pass.check_usage(member, Time::default()));
            if has_woken || is_due {
                self.active.push(member.slot);
            }
            if is_due && !has_woken {
                pass.poll(member);
            }
        }
        // The list now has idle members too, and others are about to become so.
        self.knows_idle = false;
    }

    /// Picks production that waits, and revocable work whose use the pipeline underrates.
    fn judge(&mut self, pass: &Pass<'_>, members: &mut Members) {
        for &slot in &self.active {
            let Some(member) = members.at_mut(slot).filter(|it| it.latest.time >= pass.now) else {
                continue;
            };
            if member.has_waited(pass.settings.calm_below.0, &pass.round) {
                let until = pass.after(1) + member.quota_period();
                member.activate(until);
                // The suspects' use has to be fresh when the alarm rings.
                self.looks_until = self.looks_until.max(until);
                self.waiting_until = self.waiting_until.max(until);
            } else if member.has_surged() {
                member.activate(pass.after(1));
            }
        }
    }

    fn report(&mut self, pass: &Pass<'_>, members: &mut Members, sample: &mut Sample) {
        for &slot in &self.active {
            let Some(member) = members.at_mut(slot) else { continue };
            let is_full_rate = !member.is_idle() && self.is_full_rate(member, pass.now);
            if is_full_rate {
                self.lead_in.extend(member.lead_in());
            }
            if is_full_rate || pass.round.is_sweep {
                sample.readings.push(member.report(&pass.round));
            }
            if pass.round.is_sweep {
                member.note_sweep();
            }
        }
    }

    /// Follows a tick's victims, its suspects and those under a limit at the full rate.
    pub(super) fn note_tick(&mut self, tick: &Tick<'_>, members: &mut Members) {
        let now = tick.time();
        self.probing_until = if tick.is_probing() { now + AFTER_CONTENTION } else { now };
        self.victims
            .retain(|&(_, slot)| members.at(slot).is_some_and(|it| now < it.full_rate_until));
        let mut activate = |slot, span| {
            let Some(member) = members.at_mut(slot) else { return };
            self.knows_idle &= !member.is_idle();
            member.activate(now + span);
        };
        for event in tick.events() {
            let Event::Contention(report) = event else { continue };
            self.alert_until = self.alert_until.max(now + AFTER_CONTENTION);
            let Some(victim) = &report.evidence.victim else { continue };
            let known = self.victims.iter().find(|(id, _)| id == victim).map(|&(_, slot)| slot);
            let slot = known.or_else(|| {
                let slot = tick.executors().find(|view| view.executor().id == *victim)?.slot();
                self.victims.push((victim.clone(), slot));
                Some(slot)
            });
            slot.into_iter().for_each(|slot| activate(slot, AFTER_CONTENTION));
        }
        let mut is_limiting = false;
        for view in tick.restrained() {
            if view.is_probed() {
                // A pause must not make it pass for idle.
                activate(view.slot(), AFTER_CONTENTION);
            } else if view.state().limit != Limit::Free || view.state().killed {
                activate(view.slot(), AFTER_LIMIT);
                is_limiting = true;
            } else if view.state().is_limited() {
                // One that is confined may use no CPU, and must still be in every sweep.
                activate(view.slot(), Duration::ZERO);
            }
        }
        if is_limiting {
            self.alert_until = now + AFTER_LIMIT;
            self.victims.iter().for_each(|&(_, slot)| activate(slot, AFTER_LIMIT));
        }
    }
}
