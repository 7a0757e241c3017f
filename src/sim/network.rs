//! Connections to the master. As with TCP, messages keep their order, and none is lost without its
//! connection.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use super::event::Event;
use super::queue::EventQueue;
use super::rng::{Rng, Stream};
use crate::cluster::StreamId;
use crate::cluster::agent::{self, Session};
use crate::cluster::framework::{Connection, Incoming};
use crate::cluster::link::{Numbered, ToAgent};
use crate::cluster::master::Input;
use crate::config::scenario::Faults;
use crate::mesos::Uuid;
use crate::model::Time;

/// Only a name, in a block that is kept for documentation. Nothing is ever sent to it.
pub(super) const MASTER_ADDRESS: SocketAddr =
    SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), 5050);

/// Who is at the other end from the master.
#[derive(Clone, Copy)]
pub(super) enum Peer {
    /// `life` counts its crashes, since each life numbers its sessions afresh.
    Agent {
        node: usize,
        life: u32,
        session: Session,
    },
    Scheduler(Connection),
}

pub(super) enum FromMaster {
    Agent(Numbered<ToAgent>),
    Scheduler(Incoming),
}

struct Link {
    peer: Peer,
    /// When the last message in each direction arrives.
    at_master: Time,
    at_peer: Time,
}

pub(super) struct Network<'a> {
    faults: &'a Faults,
    links: BTreeMap<StreamId, Link>,
    /// Counts the master's crashes. What was sent to an earlier life never arrives.
    pub(super) master_life: u32,
    pub(super) lost_messages: u32,
    rng: Rng,
}

impl<'a> Network<'a> {
    pub(super) fn new(faults: &'a Faults, seed: u64) -> Self {
        let rng = Rng::new(seed, Stream::Network, 0);
        Self { faults, links: BTreeMap::new(), master_life: 0, lost_messages: 0, rng }
    }

    pub(super) fn open(&mut self, peer: Peer) -> StreamId {
        let stream = Uuid::random(self.rng.source());
        self.links
            .insert(stream, Link { peer, at_master: Time::default(), at_peer: Time::default() });
        stream
    }

    pub(super) fn peer(&self, stream: StreamId) -> Option<Peer> {
        self.links.get(&stream).map(|link| link.peer)
    }

    pub(super) fn send_to_master(
        &mut self,
        stream: StreamId,
        input: Input,
        queue: &mut EventQueue<Event>,
    ) {
        let Some((link, arrival)) = self.carry(stream, queue) else { return };
        link.at_master = link.at_master.max(arrival);
        let (time, input) = (link.at_master, Box::new(input));
        queue.schedule(time, Event::AtMaster { life: self.master_life, stream, input });
    }

    pub(super) fn send_to_peer(
        &mut self,
        stream: StreamId,
        message: FromMaster,
        queue: &mut EventQueue<Event>,
    ) {
        let Some((link, arrival)) = self.carry(stream, queue) else { return };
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
        queue.schedule(link.at_peer, event);
    }

    /// The link and the earliest arrival, unless the message is lost.
    fn carry(
        &mut self,
        stream: StreamId,
        queue: &mut EventQueue<Event>,
    ) -> Option<(&mut Link, Time)> {
        if self.rng.chance(self.faults.lost_messages.0) && self.links.contains_key(&stream) {
            self.lost_messages += 1;
            self.close(stream, "a message was lost", queue);
        }
        let arrival = queue.after(self.rng.draw(self.faults.delay));
        Some((self.links.get_mut(&stream)?, arrival))
    }

    /// Each end hears of it after what was already on its way.
    pub(super) fn close(&mut self, stream: StreamId, why: &str, queue: &mut EventQueue<Event>) {
        let Some(link) = self.links.remove(&stream) else { return };
        let [at_master, at_peer] = [link.at_master, link.at_peer]
            .map(|last| last.max(queue.after(self.rng.draw(self.faults.delay))));
        let input = Box::new(Input::Closed(stream));
        queue.schedule(at_master, Event::AtMaster { life: self.master_life, stream, input });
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
        queue.schedule(at_peer, event);
    }

    pub(super) fn lose_master(&mut self, queue: &mut EventQueue<Event>) {
        while let Some((&stream, _)) = self.links.first_key_value() {
            self.close(stream, "the master has crashed", queue);
        }
        self.master_life += 1;
    }
}
