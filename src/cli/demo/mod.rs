//! `slackwater demo`: the whole stack. Only production's load is scripted.

mod burn;
mod meter;
mod timeline;
mod workspace;

use std::sync::mpsc;
use std::time::Duration;

use anyhow::{anyhow, bail};
use serde_json::json;

pub(super) use self::burn::{Arguments as BurnArguments, burn};
use self::meter::{AgentTick, ChannelSink, Meter};
use self::timeline::{Chapter, Timeline};
use self::workspace::{AGENT_CPUS, AGENTS, Workspace};
use super::Output;
use super::interrupt::Interrupts;
use super::shared_output::SharedOutput;
use crate::cluster::framework::Scheduler;
use crate::cluster::framework::elastic::{ElasticScheduler, Guest, ShellQueue, Size};
use crate::cluster::framework::jobs::{Job, JobScheduler, Settings};
use crate::mesos::Milli;
use crate::model::{Approx, Bytes, Cpus, Text, Time};
use crate::serve::{self, Client, Cluster, GuestOptions};

/// What each instance of the service uses, of the whole agent that it holds.
const QUIET: Cpus = Cpus(0.04);
const PEAK: Cpus = Cpus(0.36);
/// The load rises this long after the slowdown is known, and falls this long after batch work is gone.
const AFTERMATH: Duration = Duration::from_secs(1);
/// These bound the waits for that, so that the load does not depend on the controller.
const LONGEST_CALM: Duration = Duration::from_secs(6);
const LONGEST_PEAK: Duration = Duration::from_secs(8);

const BATCH_TASKS: u32 = 2;
const QUEUED_COMMANDS: usize = 2;
/// Each takes nine seconds if it is left alone.
const TASK_CPUS: Cpus = Cpus(0.1);
const TASK_CPU_SECONDS: f64 = 0.9;
const TASK_MEMORY: Bytes = Bytes(32 << 20);

const TIME_LIMIT: Duration = Duration::from_secs(48);
const TURN: Duration = Duration::from_millis(10);

struct Demo<'a> {
    workspace: &'a Workspace,
    master: String,
    timeline: Timeline,
    meter: Meter,
    ticks: mpsc::Receiver<AgentTick>,
    jobs: (Client, JobScheduler),
    /// From when there is slack.
    queue: Option<(Client, ElasticScheduler<ShellQueue>)>,
}

pub(super) fn demo(form: Output) -> anyhow::Result<()> {
    let (interrupts, out, workspace) =
        (Interrupts::listen()?, SharedOutput::start(form)?, Workspace::build()?);
    let (sender, ticks) = mpsc::channel();
    let cluster = workspace.start_cluster(|agent| {
        Box::new(ChannelSink { agent: agent.into(), ticks: sender.clone() })
    })?;
    let mut demo = Demo::start(&workspace, &cluster, out, ticks)?;
    let played = demo.play(|| match interrupts.count() {
        0 if cluster.has_ended() => bail!("a part of the cluster has failed"),
        0 => Ok(()),
        _ => bail!("interrupted"),
    });
    let stopped = cluster.shut_down().map_err(|error| error.0);
    demo.sum_up(played.is_ok());
    stopped.and(played)
}

impl<'a> Demo<'a> {
    fn start(
        workspace: &'a Workspace,
        cluster: &Cluster,
        out: SharedOutput,
        ticks: mpsc::Receiver<AgentTick>,
    ) -> anyhow::Result<Self> {
        let (master, client) =
            (cluster.master().address().to_string(), Client::new(Some(&workspace.login()))?);
        let mut timeline = Timeline::new(out, client.now());
        if let Some(has) = cluster.agents().first().map(serve::Agent::capabilities) {
            let (isolation, signals, actions) =
                (has.isolation, has.signals.join(", "), has.actions.join(", "));
            timeline.out.say(
                format_args!(
                    "A master at http://{master} has {AGENTS} agents of {AGENT_CPUS} each, which run real processes in {isolation}.\n\
                     Only production's load is scripted. The pipeline makes every decision.\n\
                     Signals on this host: {signals}.\nActions: {actions}."
                ),
                &json!({"event": "host", "master": master, "isolation": isolation, "signals": has.signals, "actions": has.actions}),
            );
        }
        let mut scheduler =
            JobScheduler::new(client.now(), &master, Settings::default(), serve::seed());
        let service =
            job(Job::service, "web", &workspace.service(QUIET), AGENT_CPUS, AGENTS as u32)?;
        scheduler.add(client.now(), service).map_err(|fault| anyhow!(fault))?;
        workspace.set_load(QUIET)?;
        let (jobs, meter) = ((client, scheduler), Meter::default());
        Ok(Self { workspace, master, timeline, meter, ticks, jobs, queue: None })
    }

    fn play(&mut self, may_go_on: impl Fn() -> anyhow::Result<()>) -> anyhow::Result<()> {
        let started = self.jobs.0.now();
        while !self.is_done()? {
            may_go_on()?;
            if self.jobs.0.now().since(started) > TIME_LIMIT {
                bail!(
                    "the batch work has not finished in {} s; is this host too busy to spare one CPU?",
                    TIME_LIMIT.as_secs()
                );
            }
            self.listen();
            self.direct()?;
        }
        match self.timeline.opened(Chapter::BatchIsPreempted) {
            Some(_) => Ok(()),
            None => bail!("nothing was preempted; is this host too busy to spare one CPU?"),
        }
    }

    fn listen(&mut self) {
        let (client, jobs) = &mut self.jobs;
        client.poll(jobs, TURN);
        if let Some((client, queue)) = &mut self.queue {
            client.poll(queue, Duration::ZERO);
        }
        // The agents first, since what a framework hears follows from what they did.
        for tick in self.ticks.try_iter() {
            self.meter.add(&tick);
            self.timeline.pipeline(&tick);
        }
        while let Some(event) = jobs.poll_event() {
            self.timeline.open(Chapter::ProductionStarts, event.time);
            self.timeline.job(&event);
        }
        while let Some(event) = self.queue.as_mut().and_then(|(_, queue)| queue.poll_event()) {
            self.timeline.guest(&event);
        }
    }

    /// Submits the batch work, and plays the load.
    fn direct(&mut self) -> anyhow::Result<()> {
        let now = self.jobs.0.now();
        let since = |time: Option<Time>, span| time.is_some_and(|time| now.since(time) >= span);
        let opened = |chapter| self.timeline.opened(chapter);
        let in_queue = self.queue.as_ref().map(|(_, queue)| queue.counts().running);
        let running = self.jobs.1.counts().running + in_queue.unwrap_or(0);
        if self.queue.is_none() {
            if running == AGENTS && opened(Chapter::SlackIsFound).is_some() {
                self.submit_batch_work(now)?;
            }
        } else if opened(Chapter::LoadRises).is_none() {
            if since(opened(Chapter::SlowdownIsMeasured), AFTERMATH)
                || since(opened(Chapter::BatchMovesIn), LONGEST_CALM)
            {
                self.set_load(Chapter::LoadRises, PEAK, now)?;
            }
        } else if opened(Chapter::LoadFalls).is_none() {
            if since(opened(Chapter::ProductionRecovers), AFTERMATH)
                || since(opened(Chapter::LoadRises), LONGEST_PEAK)
            {
                self.set_load(Chapter::LoadFalls, QUIET, now)?;
            } else if opened(Chapter::ProductionRecovers).is_none()
                && running == AGENTS
                && since(opened(Chapter::BatchIsPreempted), AFTERMATH)
            {
                let used = self.meter.peak();
                self.timeline.open(Chapter::ProductionRecovers, now);
                let text = format!(
                    "production has its nodes to itself, and the busiest uses {} of {AGENT_CPUS}",
                    Approx(used.0)
                );
                let event = json!({"event": "recovery", "time": now, "cpus": used});
                self.timeline.print(now, "measured", Some(text), &event);
            }
        }
        Ok(())
    }

    fn set_load(&mut self, chapter: Chapter, load: Cpus, now: Time) -> anyhow::Result<()> {
        self.workspace.set_load(load)?;
        self.timeline.open(chapter, now);
        let text = format!("each web instance now wants {load}");
        let event = json!({"event": "load", "time": now, "cpus": load});
        self.timeline.print(now, "script", Some(text), &event);
        Ok(())
    }

    fn submit_batch_work(&mut self, now: Time) -> anyhow::Result<()> {
        let command =
            self.workspace.burn(format_args!("--cpus {} --work {TASK_CPU_SECONDS}", TASK_CPUS.0));
        let batch = job(Job::batch, "batch", &command, TASK_CPUS, BATCH_TASKS)?;
        self.jobs.1.add(now, batch).map_err(|fault| anyhow!(fault))?;
        let mut guest = ShellQueue::new();
        for _ in 0..QUEUED_COMMANDS {
            guest.push(&command, Size::new(TASK_CPUS, TASK_MEMORY));
        }
        let options = GuestOptions {
            login: Some(self.workspace.login()),
            revocable: true,
            ..GuestOptions::new(&self.master, &self.workspace.program)
        };
        self.queue = Some(options.connect(guest)?);
        Ok(())
    }

    fn is_done(&self) -> anyhow::Result<bool> {
        let (jobs, queue) = (&self.jobs.1, self.queue.as_ref().map(|(_, queue)| queue));
        if let Some(Err(failure)) = jobs.outcome().or(queue.and_then(Scheduler::outcome)) {
            bail!("a framework has failed: {}", Text(&failure));
        }
        anyhow::ensure!(jobs.counts().failed == 0, "a batch task has failed");
        let is_queue_done = queue.is_some_and(|queue| queue.guest().outcome() == Some(Ok(())));
        Ok(is_queue_done && jobs.counts().finished == BATCH_TASKS as usize)
    }

    fn sum_up(mut self, is_complete: bool) {
        let jobs = self.jobs.1.counts();
        let queue = self.queue.as_ref().map(|(_, queue)| queue.counts()).unwrap_or_default();
        let (finished, preempted) =
            (jobs.finished + queue.finished, jobs.preempted + queue.preempted);
        let submitted = self.queue.as_ref().map_or(0, |_| BATCH_TASKS as usize + QUEUED_COMMANDS);
        let (shares, recordings) = (self.meter.utilization(), self.workspace.recordings());
        let recordings: Vec<_> = recordings.iter().map(|path| path.to_string_lossy()).collect();
        let [without, with, wasted] =
            [shares.without_revocable, shares.with_revocable, shares.preempted]
                .map(|share| (share * 100.0).round());
        let mut text = format!(
            "\n{finished} of {submitted} batch tasks finished, after {preempted} preemptions. {} production tasks were lost.\n\
             Measured utilisation: {without}% without the revocable work, and {with}% with it ({wasted} points of that were lost to preemption).",
            jobs.production_lost
        );
        if !recordings.is_empty() {
            text += "\nTo see each agent's decisions again:";
            text.extend(recordings.iter().map(|it| format!("\n  slackwater replay {}", Text(it))));
        }
        let Meter { samples, contentions, corrections, kills, .. } = self.meter;
        let summary = json!({
            "event": "summary",
            "samples": samples,
            "contentions": contentions,
            "corrections": corrections,
            "kills": kills,
            "complete": is_complete,
            "submitted": submitted,
            "finished": finished,
            "preempted": preempted,
            "production_lost": jobs.production_lost,
            "utilization": shares,
            "recordings": recordings,
        });
        self.timeline.out.say(text, &summary);
    }
}

fn job(
    kind: fn(&str, &str, Milli, Milli) -> Job,
    name: &str,
    command: &str,
    cpus: Cpus,
    count: u32,
) -> anyhow::Result<Job> {
    let [cpus, mem] = [cpus.0, (TASK_MEMORY.0 >> 20) as f64]
        .map(|amount| Milli::new(amount).map_err(|fault| anyhow!(fault)));
    Ok(Job { count, ..kind(name, command, cpus?, mem?) })
}
