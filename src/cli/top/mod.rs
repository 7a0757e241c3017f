//! `slackwater top`
//!
//! A feed, the keyboard and the screen each have a thread, so that a sidecar that does not answer, or
//! a pipe with nothing in it, never keeps anybody from leaving.

mod board;
mod controls;
mod draw;
mod feed;
mod message;
mod screen;
#[cfg(test)]
mod tests;

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, bail};
use clap::ArgGroup;
use ratatui::crossterm::event;
use tracing::info;

use self::board::{Board, Response};
use self::controls::Controls;
use self::feed::TraceFeed;
use self::message::{Control, Message, Update};
use self::screen::Screen;
use super::Overrides;
use super::interrupt::Interrupts;
use super::operate::ask;
use super::overview::Overview;
use super::progress::TraceBar;
use super::replay::ReadArguments;
use super::report::title_of;
use super::warnings::Warnings;
use crate::playback::{Playback, Player};
use crate::sidecar::control::Request;

/// The sidecar's own loop answers, so it is not asked more often.
const LIVE_PERIOD: Duration = Duration::from_secs(1);
/// How soon a signal is noticed.
const POLL: Duration = Duration::from_millis(100);

/// A running sidecar has its own config and source.
fn needs_trace(group: ArgGroup) -> ArgGroup {
    group.requires("trace").conflicts_with("state_dir")
}

#[derive(clap::Args)]
#[command(mut_group("Overrides", needs_trace), mut_group("ReadArguments", needs_trace))]
#[allow(clippy::duplicated_attributes, reason = "both groups take the same function")]
pub(super) struct Arguments {
    /// A trace or a recording to play, or - for standard input. Without it, the running sidecar
    trace: Option<PathBuf>,
    /// The sidecar's state directory [default: /run/slackwater]
    #[arg(long, value_name = "DIR", conflicts_with = "trace")]
    state_dir: Option<PathBuf>,
    /// A TOML file, or a preset's name [default: a recording's own, or the preset `default`]
    #[arg(long, value_name = "FILE", requires = "trace", conflicts_with = "state_dir")]
    config: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    reading: ReadArguments,
}

impl Arguments {
    fn open(&self, trace: &Path) -> anyhow::Result<TraceFeed> {
        let player = Player::choose(self.config.as_deref(), &self.overrides.set)?;
        Ok(TraceFeed::new(Playback::start(player, self.reading.open(trace)?)?))
    }

    fn ask_sidecar(&self) -> anyhow::Result<Overview> {
        Overview::parse(ask(self.state_dir.as_deref(), &Request::Status)?)
    }

    /// Sends updates until nobody takes them.
    fn feed(&self, warnings: Warnings, keys: &Receiver<Control>, messages: &SyncSender<Message>) {
        let _collecting = warnings.collect();
        if let Some(trace) = &self.trace {
            let controls = Controls::new(title_of(trace), trace.is_file(), warnings);
            return controls.run(|| self.open(trace), keys, messages);
        }
        let update = |overview| Message::Update(Box::new(Update { overview, playback: None }));
        while messages.send(self.ask_sidecar().map_or_else(Message::Error, update)).is_ok() {
            thread::sleep(LIVE_PERIOD);
        }
    }
}

pub(super) fn top(arguments: Arguments, out: &mut impl Write) -> anyhow::Result<()> {
    if !io::stdout().is_terminal() || std::env::var_os("TERM").is_some_and(|term| term == "dumb") {
        return print_once(&arguments, out);
    }
    let warnings = Warnings::default();
    let watched = watch(arguments, warnings.clone());
    warnings.log();
    watched
}

fn print_once(arguments: &Arguments, out: &mut impl Write) -> anyhow::Result<()> {
    let Some(trace) = &arguments.trace else {
        let overview = arguments.ask_sidecar()?;
        info!("there is no terminal to draw on, so this is the state once, as `status` prints it");
        return Ok(overview.write(out)?);
    };
    let (mut feed, mut bar) = (arguments.open(trace)?, TraceBar::new("reading"));
    while feed.peek()?.is_some() {
        feed.play()?;
        bar.follow(&feed.playback.source);
    }
    drop(bar);
    info!("there is no terminal to draw on, so this is the trace's end; `replay` prints all of it");
    if feed.playback.is_simulated {
        writeln!(out, "Simulated:")?;
    }
    Ok(feed.overview().write(out)?)
}

fn watch(arguments: Arguments, warnings: Warnings) -> anyhow::Result<()> {
    let (sender, messages) = mpsc::sync_channel(4);
    let (keys, received) = mpsc::channel();
    let keyboard = sender.clone();
    let feed = thread::Builder::new()
        .spawn(move || arguments.feed(warnings, &received, &sender))
        .context("cannot start a thread")?;
    // What fails at once is said on a terminal that has not been touched.
    let first = loop {
        match messages.recv_timeout(POLL) {
            Ok(Message::Update(update)) => break *update,
            Ok(Message::Error(error)) => return Err(error),
            Err(_) if feed.is_finished() => bail!("the feed has stopped"),
            _ => {}
        }
    };
    let interrupts = Interrupts::listen()?;
    let mut screen = Screen::enter().context("cannot take over the terminal")?;
    thread::Builder::new()
        .spawn(move || while keyboard.send(Message::Terminal(event::read())).is_ok() {})
        .context("cannot start a thread")?;

    let mut board = Board::new(first);
    let must_stop = || interrupts.count() > 0 || feed.is_finished();
    event_loop(&mut screen, &mut board, &messages, &keys, must_stop)?;
    board.into_result()
}

fn event_loop(
    screen: &mut Screen,
    board: &mut Board,
    messages: &Receiver<Message>,
    keys: &Sender<Control>,
    must_stop: impl Fn() -> bool,
) -> anyhow::Result<()> {
    // Drawing is also how a terminal that has gone is noticed, where SIGHUP is ignored.
    const IDLE_POLLS: u32 = 10;
    let mut idle = IDLE_POLLS;
    while !must_stop() {
        if idle == IDLE_POLLS || idle == 0 {
            idle = 0;
            let drawn = screen.0.draw(|frame| draw::draw(frame, board));
            drawn.context("cannot draw on the terminal")?;
        }
        let first = match messages.recv_timeout(POLL) {
            Ok(message) => message,
            Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) => {
                idle += 1;
                continue;
            }
        };
        idle = 0;
        // A terminal that is slower than the feed skips frames.
        for message in std::iter::once(first).chain(messages.try_iter().take(16)) {
            match message {
                Message::Update(update) => board.show(*update),
                Message::Error(error) => board.error = Some(error),
                Message::Terminal(event) => {
                    let event = event.context("cannot read the keyboard")?;
                    match event.as_key_press_event().map(|key| board.press(key)) {
                        Some(Response::Quit) => return Ok(()),
                        Some(Response::Control(control)) => _ = keys.send(control),
                        Some(Response::Redraw) | None => {}
                    }
                }
            }
        }
    }
    Ok(())
}
