//! Carries out what the job scheduler asks for.

use anyhow::{Context, bail};

use super::process::Peer;
use super::{Event, World};
use crate::cluster::access::Access;
use crate::cluster::framework::{Connection, Incoming, Scheduler, Transmit};
use crate::cluster::master::Input;
use crate::mesos::scheduler::Call;

impl World<'_, '_> {
    pub(super) fn submit(&mut self, index: usize) -> anyhow::Result<()> {
        let job = self.tasks.job(index);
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
        let (access, link) = (Access::Open, self.scheduler.link);
        let stream_of = |connection| link.filter(|it| it.0 == connection).map(|it| it.1);
        match transmit {
            Transmit::Subscribe { connection, request, .. } => {
                let Call::Subscribe(call) = request.call else {
                    bail!("the job scheduler opened a stream with {request:?}")
                };
                let stream = self.open(Peer::Scheduler(connection));
                if let Some((_, old)) = self.scheduler.link.replace((connection, stream)) {
                    self.close(old, "the scheduler subscribes again");
                }
                let subscribe = Box::new(call);
                self.call_master(stream, Input::Subscribe { stream, access, subscribe });
            }
            Transmit::Call { connection, request } => {
                let framework = request.framework_id.context("the job scheduler gave no id")?;
                if let Some(stream) = stream_of(connection) {
                    let call = Box::new(request.call);
                    let input = Input::Call { framework, stream: Some(stream), access, call };
                    self.send_to_master(stream, input);
                }
            }
            Transmit::Close { connection } => {
                if let Some(stream) = stream_of(connection) {
                    self.close(stream, "the scheduler hung up");
                }
            }
        }
        Ok(())
    }
}
