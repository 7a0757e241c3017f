//! Carries out what the job scheduler asks for.

use anyhow::bail;

use super::{Event, World};
use crate::cluster::access::Access;
use crate::cluster::framework::{Connection, Incoming, Scheduler, Transmit};
use crate::cluster::master::Input;
use crate::mesos::scheduler::{Call, Request};
use crate::sim::network::Peer;

impl World<'_, '_> {
    pub(super) fn submit(&mut self, role: usize) -> anyhow::Result<()> {
        let job = self.tasks.job(role);
        self.scheduler.jobs.add(self.queue.now(), job).map_err(anyhow::Error::msg)?;
        self.serve_scheduler()
    }

    pub(super) fn wake_scheduler(&mut self) -> anyhow::Result<()> {
        if !self.scheduler.timer.fires(self.queue.now()) {
            return Ok(());
        }
        self.scheduler.jobs.handle_timeout(self.queue.now());
        self.serve_scheduler()
    }

    pub(super) fn tell_scheduler(
        &mut self,
        connection: Connection,
        incoming: Incoming,
    ) -> anyhow::Result<()> {
        self.scheduler.jobs.handle(self.queue.now(), connection, incoming);
        self.serve_scheduler()
    }

    pub(super) fn serve_scheduler(&mut self) -> anyhow::Result<()> {
        // The nodes keep the score, since a scheduler may not hear of everything.
        while self.scheduler.jobs.poll_event().is_some() {}
        while let Some(transmit) = self.scheduler.jobs.poll_transmit() {
            self.transmit(transmit)?;
        }
        if let Some(Err(why)) = self.scheduler.jobs.outcome() {
            bail!("the job scheduler gave up after {} s: {why}", self.queue.now().as_secs());
        }
        let deadline = self.scheduler.jobs.next_deadline();
        self.scheduler.timer.set(deadline, &mut self.queue, Event::WakeScheduler);
        Ok(())
    }

    fn transmit(&mut self, transmit: Transmit) -> anyhow::Result<()> {
        let access = Access::Open;
        match transmit {
            Transmit::Subscribe {
                connection,
                request: Request { call: Call::Subscribe(call), .. },
                ..
            } => {
                let stream = self.network.open(Peer::Scheduler(connection));
                if let Some((_, old)) = self.scheduler.link.replace((connection, stream)) {
                    self.network.close(old, "the scheduler subscribes again", &mut self.queue);
                }
                self.call_master(
                    stream,
                    Input::Subscribe { stream, access, subscribe: Box::new(call) },
                );
            }
            Transmit::Call {
                connection,
                request: Request { framework_id: Some(framework), call },
            } => {
                if let Some(stream) = self.scheduler.stream(connection) {
                    let input = Input::Call {
                        framework,
                        stream: Some(stream),
                        access,
                        call: Box::new(call),
                    };
                    self.network.send_to_master(stream, input, &mut self.queue);
                }
            }
            Transmit::Close { connection } => {
                if let Some(stream) = self.scheduler.stream(connection) {
                    self.network.close(stream, "the scheduler hung up", &mut self.queue);
                }
            }
            malformed => bail!("the job scheduler sent what no master takes: {malformed:?}"),
        }
        Ok(())
    }
}
