//! The units that are starting or stopping. systemd kills one that takes too long over it.

use std::thread;
use std::time::Duration;

use tokio::sync::watch;
use tracing::warn;
use zvariant::OwnedObjectPath;

use super::{Bus, BusError, Unit};
use crate::linux::selection::is_within;

const TIMEOUT: Duration = Duration::from_secs(10);
/// So that a host whose units change all the time costs systemd little.
const LIST_AT_MOST_EVERY: Duration = Duration::from_millis(100);
const RECONNECT_AFTER: Duration = Duration::from_secs(1);
const INFINITY: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Transition {
    Starting,
    Stopping,
}

/// Each with its cgroup's id.
type Listed = Vec<(String, Transition)>;

/// Name, description, load state, active state, substate, leader and object; then its job.
type Row =
    (String, String, String, String, String, String, OwnedObjectPath, u32, String, OwnedObjectPath);

/// A thread keeps it up to date, and sleeps while systemd has no news.
pub(crate) struct Transitions(watch::Receiver<Listed>);

impl Transitions {
    /// `None` if systemd is out of reach.
    pub(crate) fn follow() -> Option<Self> {
        super::is_in_reach().then_some(())?;
        let (sender, receiver) = watch::channel(Listed::new());
        let follow = move || {
            let mut failures = 0u32;
            while let Err(error) = publish(&sender, &mut failures) {
                sender.send_replace(Listed::new());
                failures = failures.saturating_add(1);
                // Every `daemon-reexec` ends the connection once.
                if failures == 3 {
                    warn!("{error}; until it does, units that start or stop keep their limits");
                }
                thread::sleep(RECONNECT_AFTER);
            }
        };
        let thread = thread::Builder::new().name("units".into()).spawn(follow);
        thread.inspect_err(|error| warn!("systemd's units cannot be followed: {error}")).ok()?;
        Some(Self(receiver))
    }

    /// That of the unit that a cgroup is, is part of, or holds.
    pub(crate) fn of(&self, id: &str) -> Option<Transition> {
        let listed = self.0.borrow();
        let found = listed.iter().find(|(unit, _)| is_within(id, unit) || is_within(unit, id));
        found.map(|(_, transition)| *transition)
    }
}

fn publish(sender: &watch::Sender<Listed>, failures: &mut u32) -> Result<(), BusError> {
    let mut bus = Bus::connect(TIMEOUT)?;
    while sender.send(list(&mut bus)?).is_ok() {
        *failures = 0;
        thread::sleep(LIST_AT_MOST_EVERY);
        bus.wait_for_news()?;
    }
    Ok(())
}

fn list(bus: &mut Bus) -> Result<Listed, BusError> {
    let states = vec!["activating", "reloading", "deactivating"];
    let rows: Vec<Row> = bus.call("ListUnitsFiltered", &(states,))?;
    bus.has_news = false;
    let mut listed = Listed::new();
    for row in rows {
        match examine(bus, row) {
            Err(BusError::Refused { .. }) => {}
            examined => listed.extend(examined?),
        }
    }
    Ok(listed)
}

fn examine(bus: &mut Bus, row: Row) -> Result<Option<(String, Transition)>, BusError> {
    let (name, _, _, state, substate, _, object, ..) = row;
    let transition = match (Unit(name).interface(), &*state) {
        (Some(interface @ ("Service" | "Scope")), "deactivating") => {
            Some((interface, Transition::Stopping))
        }
        (Some("Service"), _) if !substate.starts_with("auto-restart") => {
            // A oneshot service is "activating" for all of its work, and so may one with no timeout be.
            let is_at_work =
                substate == "start" && bus.get::<String>(&object, "Service", "Type")? == "oneshot";
            let is_timed = bus.get::<u64>(&object, "Service", "TimeoutStartUSec")? != INFINITY;
            (is_timed && !is_at_work).then_some(("Service", Transition::Starting))
        }
        _ => None,
    };
    let Some((interface, transition)) = transition else { return Ok(None) };
    let cgroup: String = bus.get(&object, interface, "ControlGroup")?;
    Ok(cgroup.strip_prefix('/').filter(|id| !id.is_empty()).map(|id| (id.into(), transition)))
}
