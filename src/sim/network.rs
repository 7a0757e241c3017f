//! Connections to the master. As with TCP, messages keep their order, and none is lost without its
//! connection.

use std::collections::BTreeMap;

use super::agenda::Agenda;
use super::dice::{Dice, Purpose};
use super::world::Happening;
use crate::cluster::StreamId;
use crate::cluster::agent::{self, Session};
use crate::cluster::framework::{Connection, News};
use crate::cluster::link::{Numbered, ToAgent};
use crate::cluster::master::Input;
use crate::config::scenario::Faults;
use crate::mesos::Uuid;
use crate::model::Time;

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
    Scheduler(News),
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
    dice: Dice,
}

impl<'a> Network<'a> {
    pub(super) fn new(faults: &'a Faults, seed: u64) -> Self {
        let dice = Dice::new(seed, Purpose::Network, 0);
        Self { faults, links: BTreeMap::new(), master_life: 0, lost_messages: 0, dice }
    }

    pub(super) fn open(&mut self, peer: Peer) -> StreamId {
        let stream = Uuid::random(self.dice.source());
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
        agenda: &mut Agenda<Happening>,
    ) {
        let Some((link, arrival)) = self.carry(stream, agenda) else { return };
        link.at_master = link.at_master.max(arrival);
        let (time, input) = (link.at_master, Box::new(input));
        agenda.book(time, Happening::AtMaster { life: self.master_life, stream, input });
    }

    pub(super) fn send_to_peer(
        &mut self,
        stream: StreamId,
        message: FromMaster,
        agenda: &mut Agenda<Happening>,
    ) {
        let Some((link, arrival)) = self.carry(stream, agenda) else { return };
        link.at_peer = link.at_peer.max(arrival);
        let happening = match (link.peer, message) {
            (Peer::Agent { node, life, session }, FromMaster::Agent(message)) => {
                let input = Box::new(agent::Input::FromMaster { session, message });
                Happening::AtAgent { node, life, input }
            }
            (Peer::Scheduler(connection), FromMaster::Scheduler(news)) => {
                Happening::AtScheduler(connection, Box::new(news))
            }
            _ => return,
        };
        agenda.book(link.at_peer, happening);
    }

    /// The link and the earliest arrival, unless the message is lost.
    fn carry(
        &mut self,
        stream: StreamId,
        agenda: &mut Agenda<Happening>,
    ) -> Option<(&mut Link, Time)> {
        if self.dice.chance(self.faults.lost_messages.0) && self.links.contains_key(&stream) {
            self.lost_messages += 1;
            self.close(stream, "a message was lost", agenda);
        }
        let arrival = agenda.after(self.dice.draw(self.faults.delay));
        Some((self.links.get_mut(&stream)?, arrival))
    }

    /// Each end hears of it after what was already on its way.
    pub(super) fn close(&mut self, stream: StreamId, why: &str, agenda: &mut Agenda<Happening>) {
        let Some(link) = self.links.remove(&stream) else { return };
        let [at_master, at_peer] = [link.at_master, link.at_peer]
            .map(|last| last.max(agenda.after(self.dice.draw(self.faults.delay))));
        let input = Box::new(Input::Closed(stream));
        agenda.book(at_master, Happening::AtMaster { life: self.master_life, stream, input });
        let why = why.into();
        let happening = match link.peer {
            Peer::Agent { node, life, session } => {
                let input = Box::new(agent::Input::LinkBroken { session, why, is_refusal: false });
                Happening::AtAgent { node, life, input }
            }
            Peer::Scheduler(connection) => {
                Happening::AtScheduler(connection, Box::new(News::Broken(why)))
            }
        };
        agenda.book(at_peer, happening);
    }

    pub(super) fn lose_master(&mut self, agenda: &mut Agenda<Happening>) {
        while let Some((&stream, _)) = self.links.first_key_value() {
            self.close(stream, "the master has crashed", agenda);
        }
        self.master_life += 1;
    }
}
