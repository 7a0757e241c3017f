//! Brings one family of processes to its wanted state, with signals and nice values.

use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::Signal;
use tracing::{error, warn};

use super::duty::{DutyCycle, PERIOD};
use super::meter::Meter;
use crate::linux::{Family, FileError, Host};
use crate::model::{Action, Limit, Status};
use crate::sink::enforce::{EXIT_TIMEOUT, Hold, Holds};

const LOWEST_PRIORITY: i32 = 19;

pub(super) type Outcome = (Action, Status, String);

/// What acting on a family takes.
pub(super) struct Means<'a> {
    pub(super) host: &'a Host,
    pub(super) holds: &'a mut Holds,
    pub(super) family: &'a mut Family,
    pub(super) meter: &'a mut Meter,
    pub(super) now: Instant,
}

impl Means<'_> {
    fn signal(&mut self, signal: Signal) -> Result<(), FileError> {
        self.family.signal(self.host, signal)
    }

    fn journal(&mut self, change: impl FnOnce(&mut Hold)) -> Result<(), FileError> {
        let mut hold = self.holds.get(self.family.leader);
        change(&mut hold);
        self.holds.set(self.family.leader, hold)
    }

    /// Undo comes first.
    fn journal_ahead(&mut self, change: impl FnOnce(&mut Hold)) -> Result<(), String> {
        self.journal(change)
            .map_err(|error| format!("no limit is set without its undo record: {error}"))
    }
}

#[derive(Clone, Copy, Debug)]
enum Kill {
    Grace { since: Instant, lasts: Duration },
    Struck { at: Instant },
}

/// An action that fails is tried again on every sample, and reported once.
#[derive(Debug, Default)]
pub(super) struct Restraint {
    is_demoted: bool,
    has_demotion_failed: bool,
    /// What was last asked for.
    limit: Limit,
    has_limit_failed: bool,
    duty: Option<DutyCycle>,
    /// Some of the processes may be stopped.
    is_stopped: bool,
    kill: Option<Kill>,
}

fn outcome(action: Action, result: Result<String, String>) -> Outcome {
    match result {
        Ok(how) => (action, Status::Done, how),
        Err(why) => (action, Status::Failed, why),
    }
}

impl Restraint {
    /// What is in force, for `status`.
    pub(super) fn describe(&self) -> impl Iterator<Item = String> {
        let limit = match self.limit {
            _ if self.has_limit_failed => None,
            Limit::Free => None,
            Limit::Throttled(cpus) => Some(format!("throttled to {cpus} by SIGSTOP and SIGCONT")),
            Limit::Frozen => Some("stopped".into()),
        };
        self.is_demoted.then(|| format!("at nice {LOWEST_PRIORITY}")).into_iter().chain(limit)
    }

    pub(super) fn set_demoted(
        &mut self,
        is_wanted: bool,
        means: &mut Means<'_>,
    ) -> Option<Outcome> {
        if !is_wanted {
            self.undemote(means);
            return None;
        }
        if self.is_demoted {
            return None;
        }
        let result = demote(means).transpose()?;
        self.is_demoted = result.is_ok();
        let has_failed_before = std::mem::replace(&mut self.has_demotion_failed, result.is_err());
        (result.is_ok() || !has_failed_before).then(|| outcome(Action::Demote, result))
    }

    fn undemote(&mut self, means: &mut Means<'_>) {
        let leader = means.family.leader;
        let Some(niceness) = means.holds.get(leader).niceness else { return };
        match Holds::undemote(means.host, leader, niceness) {
            Ok(is_whole) => {
                if !is_whole && self.is_demoted {
                    warn!(
                        "the threads of process group {} stay at nice {LOWEST_PRIORITY}: only root can lower that",
                        leader.pid
                    );
                }
                (self.is_demoted, self.has_demotion_failed) = (false, false);
                let _ = means.journal(|hold| hold.niceness = None);
            }
            Err(error) if error.is(Errno::AGAIN) => {}
            Err(error) if !std::mem::replace(&mut self.has_demotion_failed, true) => {
                error!(
                    "a demotion cannot be undone, and that is tried again on every sample: {error}"
                );
            }
            Err(_) => {}
        }
    }

    pub(super) fn set_limit(&mut self, limit: Limit, means: &mut Means<'_>) -> Option<Outcome> {
        let is_new = std::mem::replace(&mut self.limit, limit) != limit;
        // Anybody with the right to may send SIGCONT.
        let has_woken = limit == Limit::Frozen && means.family.has_unstopped();
        if !is_new && !self.has_limit_failed && !has_woken {
            return None;
        }
        let result = self.impose(limit, means);
        let has_failed_before = std::mem::replace(&mut self.has_limit_failed, result.is_err());
        (is_new || has_failed_before != result.is_err()).then(|| outcome(limit.action(), result))
    }

    fn impose(&mut self, limit: Limit, means: &mut Means<'_>) -> Result<String, String> {
        let group = means.family.leader.pid;
        if limit != Limit::Free {
            means.journal_ahead(|hold| hold.is_stopped = true)?;
        }
        let duty = self.duty.take();
        let done = match limit {
            Limit::Free => self.let_run(true, means).map(|()| {
                // A stale entry costs only a needless SIGCONT.
                let _ = means.journal(|hold| hold.is_stopped = false);
                format!("process group {group} runs again")
            }),
            Limit::Frozen => self
                .let_run(false, means)
                .map(|()| format!("process group {group} is stopped by SIGSTOP")),
            Limit::Throttled(cap) => {
                let _ = means.family.look(means.host);
                let used = means.meter.cpu_time(means.family);
                let duty =
                    self.duty.insert(duty.unwrap_or_else(|| DutyCycle::new(cap, means.now, used)));
                duty.set_cap(cap);
                let (may_run, period) = (duty.may_run(), humantime::format_duration(PERIOD));
                // An unprivileged agent cannot stop a process that has changed its user.
                let reached = self.let_run(false, means).and(self.let_run(may_run, means));
                reached.map(|()| {
                    format!("process group {group} is stopped and continued every {period}")
                })
            }
        };
        done.map_err(|error| error.to_string())
    }

    fn let_run(&mut self, may_run: bool, means: &mut Means<'_>) -> Result<(), FileError> {
        if !may_run {
            self.is_stopped = true;
            means.signal(Signal::STOP)?;
        } else if self.is_stopped {
            means.signal(Signal::CONT)?;
            self.is_stopped = false;
        }
        Ok(())
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.duty.as_ref().map(DutyCycle::next_deadline)
    }

    /// Turns the duty cycle, whose deadline has come.
    pub(super) fn handle_timeout(&mut self, means: &mut Means<'_>) -> Option<Outcome> {
        let duty = self.duty.as_mut()?;
        let _ = means.family.look(means.host);
        duty.advance(means.now, means.meter.cpu_time(means.family));
        let may_run = duty.may_run();
        let error = self.let_run(may_run, means).err()?;
        let is_news = !std::mem::replace(&mut self.has_limit_failed, true);
        is_news.then(|| outcome(self.limit.action(), Err(error.to_string())))
    }

    /// Sends SIGTERM, if there is a grace period. `press_kill` does the rest.
    pub(super) fn begin_kill(&mut self, grace: Duration, means: &mut Means<'_>) -> Option<Outcome> {
        if self.kill.is_some() {
            return None;
        }
        if !grace.is_zero()
            && let Err(error) = means.signal(Signal::TERM)
        {
            return Some(outcome(Action::Kill, Err(error.to_string())));
        }
        self.kill = Some(Kill::Grace { since: means.now, lasts: grace });
        None
    }

    /// Sends SIGKILL once the grace period is over. Any outcome is a failure.
    pub(super) fn press_kill(&mut self, is_halted: bool, means: &mut Means<'_>) -> Option<Outcome> {
        let why = match self.kill? {
            Kill::Grace { .. } if is_halted => {
                "called off after SIGTERM, by a pause or a stop".into()
            }
            Kill::Grace { since, lasts } if means.now - since < lasts => return None,
            Kill::Struck { at } if means.now - at > EXIT_TIMEOUT => {
                "some of its processes have outlived SIGKILL".into()
            }
            kill => {
                if let Kill::Grace { .. } = kill {
                    self.kill = Some(Kill::Struck { at: means.now });
                }
                means.family.kill(means.host).err()?.to_string()
            }
        };
        self.kill = None;
        Some(outcome(Action::Kill, Err(why)))
    }

    pub(super) fn is_being_killed(&self) -> bool {
        self.kill.is_some()
    }

    /// The result of a kill that was under way, now that no process is left.
    pub(super) fn conclude(self) -> Option<Outcome> {
        let how = match self.kill? {
            Kill::Grace { .. } => "it exited on SIGTERM",
            Kill::Struck { .. } => "its processes are gone",
        };
        Some(outcome(Action::Kill, Ok(how.into())))
    }
}

/// `None` if the kernel asks for another try.
fn demote(means: &mut Means<'_>) -> Result<Option<String>, String> {
    let (host, leader) = (means.host, means.family.leader);
    let Some(stat) = host.stat(leader.pid).map_err(|error| error.to_string())? else {
        return Ok(None);
    };
    means.journal_ahead(|hold| hold.niceness = hold.niceness.or(i32::try_from(stat.nice).ok()))?;
    let demoted = host
        .set_group_niceness(leader, LOWEST_PRIORITY)
        .and_then(|()| host.set_session_niceness(leader, LOWEST_PRIORITY));
    let caveat =
        if rustix::process::geteuid().is_root() { "" } else { ", and only root can undo it" };
    match demoted {
        Ok(()) => Ok(Some(format!(
            "process group {} is at nice {LOWEST_PRIORITY}; that leaves it a small share of a busy CPU{caveat}",
            leader.pid
        ))),
        Err(error) if error.is(Errno::AGAIN) => Ok(None),
        Err(error) => Err(error.to_string()),
    }
}
