//! Moves work off the hosts that the master asks back.
//!
//! A service is replaced first and killed after. A batch task is left to finish, since a move
//! would waste its work. Whatever remains when the maintenance begins is killed and queued again.

use std::time::Duration;

use super::table::Drain;
use super::{Event, JobScheduler, Kind, Timer};
use crate::cluster::framework::offers::Mode;
use crate::mesos::scheduler::{Call, InverseAnswer};
use crate::mesos::{AgentId, Filters, InverseOffer, Offer, OfferId};
use crate::model::Time;

/// The time that replacements get even if the maintenance has begun.
const LEAST_NOTICE: Duration = Duration::from_secs(30);
/// The master repeats an inverse offer this soon after our answer.
const REPEAT: Duration = Duration::from_secs(5);
/// Nothing announces that maintenance is called off: the inverse offers just stop.
const LAPSE: Duration = Duration::from_secs(30);

impl JobScheduler {
    /// An offer also tells whether its host's drain still stands.
    pub(super) fn mode_of(&mut self, now: Time, offer: &Offer) -> Mode {
        if offer.unavailability.is_none_or(|window| window.is_over(now)) {
            self.end_drain(&offer.agent_id);
            return Mode::None;
        }
        let Some(drain) = self.drains.get(&offer.agent_id) else { return Mode::Scheduled };
        self.timers.set(Timer::DrainLapses(offer.agent_id.clone()), now + LAPSE);
        drain.mode
    }

    pub(super) fn on_inverse_offer(&mut self, now: Time, inverse: InverseOffer) {
        self.session.call(Call::AcceptInverseOffers(InverseAnswer {
            inverse_offer_ids: vec![inverse.id.clone()],
            filters: Some(Filters::refusing(REPEAT)),
        }));
        let Some(agent) = inverse.agent_id else { return };
        if inverse.unavailability.is_over(now) {
            return self.end_drain(&agent);
        }
        let there = self.table.on_agent(&agent);
        let known = self.drains.remove(&agent);
        if known.is_none()
            && let Some(attempt) = there.first().and_then(|(id, _)| self.table.attempts.get(id))
        {
            let (agent_id, host) = (agent.as_str().into(), attempt.run.host.clone());
            self.emit(now, Event::Draining { agent_id, host });
        }
        let since = known.map_or(now, |drain| drain.since);
        // Judged only here, so that nothing is killed for maintenance that was called off.
        let is_due = inverse.unavailability.is_open(now) && since + LEAST_NOTICE <= now;
        let mode = if is_due { Mode::Drained } else { Mode::Draining };
        self.pool.set_mode(&agent, mode);
        self.timers.set(Timer::DrainLapses(agent.clone()), now + LAPSE);
        self.drains.insert(agent, Drain { since, last_asked: inverse.id, mode });
        for (id, slot) in there {
            let is_service = self.table.job(slot).kind == Kind::Service;
            let is_being_killed =
                self.table.attempts.get(&id).is_some_and(|it| it.kill_reason.is_some());
            let task = &mut self.table[slot];
            if is_being_killed {
                continue;
            } else if is_due {
                task.leaving.take_if(|leaving| *leaving == id);
                self.kill(now, &id, "its host's maintenance has begun");
            } else if is_service && task.leaving.is_none() {
                task.leaving = task.current.take();
                self.enqueue(now, slot);
            }
        }
    }

    pub(super) fn on_inverse_rescind(&mut self, id: &OfferId) {
        let drain = self.drains.iter().find(|(_, drain)| drain.last_asked == *id);
        if let Some(agent) = drain.map(|(agent, _)| agent.clone()) {
            self.end_drain(&agent);
        }
    }

    /// A service whose replacement has not been launched stays where it is.
    pub(super) fn end_drain(&mut self, agent: &AgentId) {
        if self.drains.remove(agent).is_none() {
            return;
        }
        self.timers.cancel(&Timer::DrainLapses(agent.clone()));
        self.pool.set_mode(agent, Mode::None);
        self.session.demand.revive_soon();
        for (id, slot) in self.table.on_agent(agent) {
            let task = &mut self.table[slot];
            if task.current.is_none() && task.leaving.as_ref() == Some(&id) {
                task.current = task.leaving.take();
                self.dequeue(slot);
            }
        }
    }
}
