//! Carries out what the master asks for.

use anyhow::bail;

use super::{Event, World};
use crate::cluster::framework::Incoming;
use crate::cluster::master::{Input, Master, Output, Registry, Settings};
use crate::cluster::{Rejection, StreamId};

use crate::sim::network::{FromMaster, MASTER_ADDRESS, Peer};

impl World<'_, '_> {
    pub(super) fn start_master(&mut self, seed: u64) -> anyhow::Result<()> {
        let registry = self.master.durable.read(Registry::read)?;
        let settings = Settings::new(MASTER_ADDRESS, seed);
        self.master.running = Some(Master::new(settings, registry, self.queue.now()));
        self.serve_master();
        Ok(())
    }

    pub(super) fn crash_master(&mut self) {
        self.master.running = None;
        self.network.lose_master(&mut self.queue);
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
        let status = match rejection {
            Rejection::Invalid(_) => 400,
            Rejection::Forbidden(_) => 403,
            Rejection::NotFound(_) => 404,
            Rejection::Conflict(_) => 409,
            Rejection::Unsupported(_) => 501,
            Rejection::Unavailable(_) => 503,
            Rejection::Internal(_) => {
                bail!("the master failed after {} s: {rejection}", now.as_secs())
            }
        };
        let body = rejection.to_string();
        if let Some(Peer::Scheduler(_)) = self.network.peer(stream) {
            let refusal = FromMaster::Scheduler(Incoming::Refused { status, location: None, body });
            self.network.send_to_peer(stream, refusal, &mut self.queue);
        } else {
            self.network.close(stream, &body, &mut self.queue);
        }
        Ok(())
    }

    fn serve_master(&mut self) {
        let Some(master) = &mut self.master.running else { return };
        let (network, queue) = (&mut self.network, &mut self.queue);
        while let Some(output) = master.poll_output() {
            match output {
                Output::Store(change) => self.master.durable.apply(change),
                Output::Scheduler(stream, event) => {
                    network.send_to_peer(
                        stream,
                        FromMaster::Scheduler(Incoming::Event(*event)),
                        queue,
                    );
                }
                Output::Agent(stream, message) => {
                    network.send_to_peer(stream, FromMaster::Agent(message), queue);
                }
                Output::Close(stream) => {
                    network.close(stream, "the master ended the stream", queue)
                }
                // No operator subscribes.
                Output::Operator(..) => {}
            }
        }
        self.master.timer.set(master.next_deadline(), queue, Event::WakeMaster);
    }
}
