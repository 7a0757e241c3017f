//! Maintenance. A scheduled machine is draining, then down, and then in no schedule.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde_json::{Value, json};

use super::Master;
use super::registry::Maintenance;
use crate::cluster::Rejection;
use crate::mesos::Nanoseconds;
use crate::mesos::operator::{MachineId, Schedule};
use crate::model::Text;

/// Each is matched against every agent.
const MOST_MACHINES: usize = 10_000;

fn refusal(machine: &MachineId, fault: &str) -> Rejection {
    let parts: Vec<_> =
        machine.hostname.iter().chain(&machine.ip).map(|part| Text(part).to_string()).collect();
    Rejection::Invalid(format!("the machine '{}' {fault}", parts.join(" ")))
}

/// Puts each in the one spelling by which it is compared.
fn normalize<'a>(
    machines: impl Iterator<Item = &'a mut MachineId>,
) -> Result<BTreeSet<MachineId>, Rejection> {
    let mut all = BTreeSet::new();
    for machine in machines {
        machine.hostname =
            machine.hostname.take().filter(|name| !name.is_empty()).map(|name| name.to_lowercase());
        machine.ip.take_if(|ip| ip.is_empty());
        if machine.hostname.is_none() && machine.ip.is_none() {
            return Err(Rejection::Invalid("a machine needs a 'hostname' or an 'ip'".into()));
        } else if machine.ip.as_ref().is_some_and(|ip| ip.parse::<IpAddr>().is_err()) {
            return Err(refusal(machine, "has an 'ip' that is not an address"));
        } else if !all.insert(machine.clone()) {
            return Err(refusal(machine, "is listed twice"));
        } else if all.len() > MOST_MACHINES {
            return Err(Rejection::Invalid(format!(
                "a schedule has at most {MOST_MACHINES} machines"
            )));
        }
    }
    Ok(all)
}

fn named(mut machines: Vec<MachineId>) -> Result<BTreeSet<MachineId>, Rejection> {
    let machines = normalize(machines.iter_mut())?;
    if machines.is_empty() {
        Err(Rejection::Invalid("no machine is given".into()))
    } else {
        Ok(machines)
    }
}

impl Maintenance {
    fn draining(&self) -> impl Iterator<Item = &MachineId> {
        let scheduled = self.schedule.windows.iter().flat_map(|window| &window.machine_ids);
        scheduled.filter(|machine| !self.down.contains(machine))
    }
}

impl Master {
    pub(super) fn update_schedule(&mut self, mut schedule: Schedule) -> Result<(), Rejection> {
        for window in &schedule.windows {
            if window.machine_ids.is_empty()
                || window.unavailability.duration.is_some_and(|span| span.nanoseconds < 0)
            {
                return Err(Rejection::Invalid(
                    "a window needs a machine, and a duration that is not negative".into(),
                ));
            }
        }
        let scheduled =
            normalize(schedule.windows.iter_mut().flat_map(|window| &mut window.machine_ids))?;
        let down = self.registry.maintenance.down.clone();
        match down.iter().find(|machine| !scheduled.contains(machine)) {
            Some(machine) => Err(refusal(
                machine,
                "is down, and must stay in the schedule until STOP_MAINTENANCE",
            )),
            None => self.set_maintenance(Maintenance { schedule, down }),
        }
    }

    pub(super) fn start_maintenance(&mut self, machines: Vec<MachineId>) -> Result<(), Rejection> {
        let (machines, mut maintenance) = (named(machines)?, self.registry.maintenance.clone());
        let draining: BTreeSet<_> = maintenance.draining().cloned().collect();
        if let Some(machine) = machines.difference(&draining).next() {
            return Err(refusal(
                machine,
                "is not draining: it is in no schedule, or is down already",
            ));
        }
        maintenance.down.extend(machines.iter().cloned());
        self.set_maintenance(maintenance)?;
        let agents = self.registry.agents.values();
        let agents = agents.filter(|agent| machines.iter().any(|machine| agent.is_on(machine)));
        for id in agents.map(|agent| agent.id.clone()).collect::<Vec<_>>() {
            self.give_up_on(&id, true)?;
        }
        Ok(())
    }

    pub(super) fn stop_maintenance(&mut self, machines: Vec<MachineId>) -> Result<(), Rejection> {
        let (machines, mut maintenance) = (named(machines)?, self.registry.maintenance.clone());
        if let Some(machine) = machines.iter().find(|machine| !maintenance.down.contains(machine)) {
            return Err(refusal(machine, "is not down"));
        }
        maintenance.down.retain(|machine| !machines.contains(machine));
        maintenance.schedule.windows.retain_mut(|window| {
            window.machine_ids.retain(|machine| !machines.contains(machine));
            !window.machine_ids.is_empty()
        });
        self.set_maintenance(maintenance)
    }

    /// Offers of an agent whose window has changed are rescinded, and come back with the new one.
    fn set_maintenance(&mut self, maintenance: Maintenance) -> Result<(), Rejection> {
        self.registry.put_maintenance(maintenance, &mut self.accounting.out);
        let mut changed = Vec::new();
        for (id, agent) in &mut self.agents {
            let entry = self.registry.agents.get(id);
            let window = entry.and_then(|entry| self.registry.maintenance.unavailability(entry));
            if std::mem::replace(&mut agent.unavailability, window) != window {
                agent.inverse_answers.clear();
                changed.push((id.clone(), window));
            }
        }
        for (id, window) in changed {
            self.rescind(self.offers_on(&id))?;
            self.accounting.allocator.set_unavailability(&id, window);
        }
        Ok(())
    }

    pub(super) fn maintenance_status(&self) -> Value {
        let draining = self.registry.maintenance.draining().map(|machine| {
            let is_here = |id| self.registry.agents.get(id).is_some_and(|entry| entry.is_on(machine));
            let answers = self.agents.iter().filter(|(id, _)| is_here(*id)).flat_map(|(_, agent)| &agent.inverse_answers);
            let statuses = answers.map(|(framework, (accepts, time))| {
                let status = accepts.map_or("UNKNOWN", |accepts| if accepts { "ACCEPT" } else { "DECLINE" });
                json!({"status": status, "framework_id": framework, "timestamp": Nanoseconds::from(*time)})
            });
            json!({"id": machine, "statuses": statuses.collect::<Value>()})
        });
        json!({"draining_machines": draining.collect::<Value>(), "down_machines": self.registry.maintenance.down})
    }
}
