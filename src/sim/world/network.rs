//! Connections to the master. As with TCP, messages keep their order, and none is lost without its
//! connection.

use super::process::{Link, Peer};
use super::{Event, World};
use crate::cluster::framework::Incoming;
use crate::cluster::link::{Numbered, ToAgent};
use crate::cluster::master::Input;
use crate::cluster::{StreamId, agent};
use crate::mesos::Uuid;
use crate::model::Time;

pub(super) enum FromMaster {
    Agent(Numbered<ToAgent>),
    Scheduler(Incoming),
}

impl World<'_, '_> {
    pub(super) fn open(&mut self, peer: Peer) -> StreamId {
        let stream = Uuid::random(self.network_rng.source());
        let link = Link { peer, at_master: Time::default(), at_peer: Time::default() };
        self.links.insert(stream, link);
        stream
    }

    /// Sends the first message of a new connection, which fails if no master is listening.
    pub(super) fn call_master(&mut self, stream: StreamId, input: Input) {
        match self.master.running {
            Some(_) => self.send_to_master(stream, input),
            None => self.close(stream, "the connection is refused"),
        }
    }

    pub(super) fn send_to_master(&mut self, stream: StreamId, input: Input) {
        let Some((link, arrival)) = self.carry(stream) else { return };
        link.at_master = link.at_master.max(arrival);
        let (time, input) = (link.at_master, Box::new(input));
        self.queue.schedule(time, Event::AtMaster { life: self.master.life, stream, input });
    }

    pub(super) fn send_to_peer(&mut self, stream: StreamId, message: FromMaster) {
        let Some((link, arrival)) = self.carry(stream) else { return };
        link.at_peer = link.at_peer.max(arrival);
        let event = match (link.peer, message) {
            (Peer::Agent { node, life, session }, FromMaster::Agent(message)) => {
                let input = Box::new(agent::Input::FromMaster { session, message });
                Event::AtAgent { node, life, input }
            }
            (Peer::Scheduler(connection), FromMaster::Scheduler(incoming)) => {
                Event::AtScheduler(connection, Box::new(incoming))
            }
            _ => return,
        };
        let time = link.at_peer;
        self.queue.schedule(time, event);
    }

    /// The link and the earliest arrival, unless the message is lost.
    fn carry(&mut self, stream: StreamId) -> Option<(&mut Link, Time)> {
        let is_lost = self.network_rng.chance(self.scenario.faults.lost_messages.0);
        if is_lost && self.links.contains_key(&stream) {
            self.lost_messages += 1;
            self.close(stream, "a message was lost");
        }
        let arrival = self.arrival();
        Some((self.links.get_mut(&stream)?, arrival))
    }

    fn arrival(&mut self) -> Time {
        self.queue.after(self.network_rng.draw(self.scenario.faults.delay))
    }

    /// Each end hears of it after what was already on its way.
    pub(super) fn close(&mut self, stream: StreamId, why: &str) {
        let Some(link) = self.links.remove(&stream) else { return };
        let [at_master, at_peer] = [link.at_master, link.at_peer].map(|it| it.max(self.arrival()));
        let input = Box::new(Input::Closed(stream));
        self.queue.schedule(at_master, Event::AtMaster { life: self.master.life, stream, input });
        let why = why.into();
        let event = match link.peer {
            Peer::Agent { node, life, session } => {
                let input = Box::new(agent::Input::LinkBroken { session, why, is_refusal: false });
                Event::AtAgent { node, life, input }
            }
            Peer::Scheduler(connection) => {
                Event::AtScheduler(connection, Box::new(Incoming::Broken(why)))
            }
        };
        self.queue.schedule(at_peer, event);
    }
}
