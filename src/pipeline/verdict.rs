//! Follows each correction until it is known whether it helped.

use std::time::Duration;

use super::guard::Passed;
use super::names::EventWriter;
use super::roster::Roster;
use super::{Contention, Subject};
use crate::model::{Action, Event, Executor, Time, Verdict};

/// Levels seen sooner than this after a correction still show the harm that came before it.
const SETTLING: Duration = Duration::from_millis(250);
/// A correction is judged on the first level that comes at least this long after it.
const JUDGED_AFTER: Duration = Duration::from_millis(1500);
/// Two of Mesos's perf intervals, and a little more.
const GIVE_UP: Duration = Duration::from_secs(150);

struct PendingVerdict {
    subject: Subject,
    cause: Contention,
    asked: Time,
    /// When it took effect.
    began: Time,
    sum: f64,
    count: u32,
    is_orphaned: bool,
    verdict: Verdict,
}

impl PendingVerdict {
    fn conclude(&self) -> Event {
        let after = (self.count > 0).then(|| self.sum / f64::from(self.count));
        let after = after.filter(|after| after.is_finite());
        Event::Verdict(Verdict {
            helped: after.map(|after| self.cause.is_half_way_back(after)),
            value_after: after,
            ..self.verdict.clone()
        })
    }
}

#[derive(Default)]
pub(super) struct PendingVerdicts(Vec<PendingVerdict>);

impl PendingVerdicts {
    /// Starts on a correction that answers harm. Whatever was done to its target before is judged
    /// on what has been seen so far.
    pub(super) fn begin(
        &mut self,
        passed: &Passed,
        index: u64,
        now: Time,
        writer: &mut EventWriter<'_>,
    ) {
        if passed.cause.is_some() || passed.action == Action::Release {
            let superseded = self.0.extract_if(.., |pending| pending.subject == passed.subject);
            writer.events.extend(superseded.map(|pending| pending.conclude()));
        }
        let (Some(cause), Some(target)) = (passed.cause, writer.roster.id(passed.subject)) else {
            return;
        };
        self.0.push(PendingVerdict {
            subject: passed.subject,
            cause,
            asked: now,
            began: now,
            sum: 0.0,
            count: 0,
            is_orphaned: false,
            verdict: Verdict {
                action: passed.action,
                target,
                correction_index: index,
                helped: None,
                value_after: None,
                evidence: writer.evidence(&cause),
            },
        });
    }

    /// An action that failed gets no verdict.
    pub(super) fn abandon(&mut self, subject: Subject, action: Action) {
        self.0.retain(|pending| (pending.subject, pending.verdict.action) != (subject, action));
    }

    /// The detectors have been replaced, so each verdict rests on what has been seen so far.
    pub(super) fn orphan(&mut self) {
        self.0.iter_mut().for_each(|pending| pending.is_orphaned = true);
    }

    pub(super) fn observe(
        &mut self,
        now: Time,
        roster: &Roster,
        level_of: impl Fn(&Contention) -> Option<f64>,
        events: &mut Vec<Event>,
    ) {
        self.0.retain_mut(|pending| {
            // An evicted pod runs on for its grace period.
            let is_target = |it: &Executor| it.id == pending.verdict.target;
            if pending.verdict.action == Action::Kill
                && now.since(pending.asked) >= SETTLING
                && roster.executor(pending.subject).is_some_and(is_target)
            {
                pending.began = now;
            }
            let age = now.since(pending.began);
            let level = (age >= SETTLING && !pending.is_orphaned)
                .then(|| level_of(&pending.cause))
                .flatten();
            if let Some(level) = level {
                pending.sum += level;
                pending.count += 1;
            }
            let over = (level.is_some() && age >= JUDGED_AFTER)
                || now.since(pending.asked) >= GIVE_UP
                || pending.is_orphaned;
            events.extend(over.then(|| pending.conclude()));
            !over
        });
    }

    pub(super) fn conclude_all(&mut self, events: &mut Vec<Event>) {
        events.extend(self.0.drain(..).map(|pending| pending.conclude()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ContentionKind;
    use crate::pipeline::Trigger;
    use crate::pipeline::strategy::KillAll;
    use crate::pipeline::testing::{Node, severity_x};

    #[test]
    fn a_kill_is_judged_only_once_its_target_has_gone() {
        let mut node = Node::new(|stages| {
            let stages = stages.detector("harm", severity_x(ContentionKind::Target));
            stages.strategy("evict", Trigger::new(), KillAll::new())
        });
        let (web, job) = (node.production("web"), node.revocable("job"));
        let verdicts = |node: &mut Node, level: f64| {
            let events = (0..4).flat_map(|_| node.set(web, level).step().events);
            let helped = |it| if let Event::Verdict(it) = it { it.helped } else { None };
            events.filter_map(helped).collect::<Vec<_>>()
        };
        assert!(verdicts(&mut node, 1.0).is_empty());
        node.depart(job);
        assert_eq!(verdicts(&mut node, 0.0), [true]);
    }
}
