//! Carries out what the master asks for.

use anyhow::bail;

use super::network::FromMaster;
use super::process::{Link, MASTER_ADDRESS, Peer};
use super::{Event, World};
use crate::cluster::framework::Incoming;
use crate::cluster::master::{Input, Master, Output, Registry, Settings};
use crate::cluster::{Rejection, StreamId};

impl World<'_, '_> {
    pub(super) fn start_master(&mut self, seed: u64) -> anyhow::Result<()> {
        let registry = self.master.read(Registry::read)?;
        let settings = Settings::new(MASTER_ADDRESS, seed);
        self.master.running = Some(Master::new(settings, registry, self.queue.now()));
        self.serve_master();
        Ok(())
    }

    pub(super) fn crash_master(&mut self) {
        while let Some((&stream, _)) = self.links.first_key_value() {
            self.close(stream, "the master has crashed");
        }
        self.master.crash();
    }

    pub(super) fn wake_master(&mut self) {
        let now = self.queue.now();
        if self.master.timer.fires(now)
            && let Some(master) = &mut self.master.running
        {
            master.handle_timeout(now);
            self.serve_master();
        }
    }

    pub(super) fn tell_master(&mut self, stream: StreamId, input: Input) -> anyhow::Result<()> {
        let Some(master) = &mut self.master.running else { return Ok(()) };
        let now = self.queue.now();
        let handled = master.handle(now, input);
        self.serve_master();
        let Err(rejection) = handled else { return Ok(()) };
        if let Rejection::Internal(_) = rejection {
            bail!("the master failed after {} s: {rejection}", now.as_secs());
        }
        let (status, body) = (rejection.http_status(), rejection.to_string());
        if let Some(Link { peer: Peer::Scheduler(_), .. }) = self.links.get(&stream) {
            let refusal = FromMaster::Scheduler(Incoming::Refused { status, location: None, body });
            self.send_to_peer(stream, refusal);
        } else {
            self.close(stream, &body);
        }
        Ok(())
    }

    fn serve_master(&mut self) {
        while let Some(output) = self.master.running.as_mut().and_then(Master::poll_output) {
            match output {
                Output::Store(change) => self.master.store(change),
                Output::Scheduler(stream, event) => {
                    self.send_to_peer(stream, FromMaster::Scheduler(Incoming::Event(*event)));
                }
                Output::Agent(stream, it) => self.send_to_peer(stream, FromMaster::Agent(it)),
                Output::Close(stream) => self.close(stream, "the master ended the stream"),
                // No operator subscribes.
                Output::Operator(..) => {}
            }
        }
        let deadline = self.master.running.as_ref().and_then(Master::next_deadline);
        self.master.timer.set(deadline, &mut self.queue, Event::WakeMaster);
    }
}
