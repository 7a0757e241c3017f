//! The entry points of the fuzzers in `fuzz/`. Each takes any bytes, and panics only on a fault.
//! None writes a file or opens a socket. No release has this module.

mod invariants;
#[cfg(test)]
mod properties;
// The parser needs nothing of the feature's, whose crates take minutes to build.
#[cfg(not(feature = "kubernetes"))]
#[path = "../source/kubernetes/quantity.rs"]
mod quantities;
#[cfg(test)]
mod tests;

use std::io::{self, Cursor, Read};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::invariants::{Checker, shown};
use crate::cluster::link;
use crate::config::jobs::JobsFile;
use crate::config::scenario::Scenario;
use crate::config::space::Space;
use crate::config::{Config, preset};
use crate::linux::{Quota, parse};
use crate::mesos::{self, Form, Resources, json};
use crate::model::{Cpus, Glob, Sample};
use crate::playback::Player;
use crate::sink::enforce::cgroups::StoredJournal;
use crate::source::figure::Reducer;
#[cfg(feature = "kubernetes")]
use crate::source::kubernetes as quantities;
use crate::source::{Replay, Source};
use crate::trace::{ConfigText, ReadOptions};

/// A few bytes of compressed input can stand for any number of samples.
const MOST_SAMPLES: usize = 200;

/// Snapshots, captures of an agent, and recordings.
pub fn trace(data: &[u8]) {
    play(data, options());
}

/// The output of `perf stat`. Only its seeds set it apart, since a format is told by its content.
pub fn perf(data: &[u8]) {
    play(data, options());
}

/// A table, after any lines of the form `--column ARGUMENT` or `--decimal ARGUMENT`.
pub fn csv(mut data: &[u8]) {
    let mut options = options();
    while let Some(end) = memchr::memchr(b'\n', data).filter(|_| data.starts_with(b"--")) {
        match String::from_utf8_lossy(&data[..end]).split_once(' ') {
            Some(("--column", mapping)) => options.columns.extend(mapping.parse()),
            Some(("--decimal", mark)) => options.decimal_mark = mark.parse().ok(),
            _ => break,
        }
        data = &data[end + 1..];
    }
    play(data, options);
}

fn options() -> ReadOptions {
    let revocable = Vec::from_iter("batch/*".parse());
    ReadOptions { revocable, cpus: Some(Cpus(4.0)), ..ReadOptions::default() }
}

fn play(data: &[u8], options: ReadOptions) {
    let open = |piece| {
        let source = Replay::from_reader("input", ShortReads(Cursor::new(data.to_vec()), piece));
        Some(source.ok()?.with_options(options.clone()))
    };
    // The samples up to the first error, and whether there was none.
    let samples = |piece| {
        let (mut source, mut sample, mut all) = (open(piece), Sample::default(), Vec::new());
        loop {
            match source.as_mut().and_then(|source| shown(source.read(&mut sample))) {
                Some(flow) if flow.is_continue() && all.len() < MOST_SAMPLES => {
                    all.push(sample.clone());
                }
                end => return (all, end.is_some()),
            }
        }
    };
    let (whole, is_sound) = samples(usize::MAX);
    // Loading a config takes longer than all the rest, and one sample has no rates to decide on.
    let has_rates = whole.len() > 1;
    if is_sound {
        assert_eq!(samples(7), (whole, true), "a pipe gives other samples than a file");
    }
    let Some(source) = has_rates.then(|| open(usize::MAX)).flatten() else { return };
    let player = match memchr::memmem::find(data, b"slackwater_recording") {
        Some(_) => Player::choose(None, &[]),
        None => Player::of(toml(HASTY_CONFIG.as_bytes())),
    };
    Checker::quoting(data).play(player.expect("a valid config"), source, MOST_SAMPLES);
}

/// Acts within the few samples that an input has.
const HASTY_CONFIG: &str = "
detector = [{name='busy', type='too_high_cpu', threshold=0.1}, {name='slow', type='rolling_fractional', input='ipc', window=2}]
strategy = [{name='evict', type='cpu_contention'}]
[estimator]";

/// Gives at most so many bytes at a time.
struct ShortReads(Cursor<Vec<u8>>, usize);

impl Read for ShortReads {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = into.len().min(self.1);
        self.0.read(&mut into[..length])
    }
}

/// A config, in which a line of the form `#--set ARGUMENT` is also an override.
pub fn config(data: &[u8]) {
    let mut text = toml(data);
    let overrides = text.toml.lines().filter_map(|line| line.strip_prefix("#--set "));
    text.overrides = overrides.map(Into::into).collect();
    let Some(config) = shown(Config::from_text(text)) else { return };
    config.values();
    shown(config.to_file());
    let mut source = Replay::from_reader("sample", RECORDING.as_bytes()).expect("a recording");
    let (mut pipeline, mut sample) = (config.into_pipeline(), Sample::default());
    let mut checker = Checker::quoting(data);
    while source.read(&mut sample).expect("a recording").is_continue() {
        checker.check(&sample, &pipeline.step(&sample).expect("a sound sample"));
    }
}

const RECORDING: &str = include_str!("../../fixtures/recording-v1.jsonl");

fn toml(data: &[u8]) -> ConfigText {
    let toml = String::from_utf8_lossy(data).into();
    ConfigText { name: "input".into(), toml, overrides: Vec::new() }
}

/// A scenario of the simulator.
pub fn scenario(data: &[u8]) {
    shown(Scenario::parse("input", &toml(data).toml));
}

/// The jobs of `submit`.
pub fn jobs(data: &[u8]) {
    shown(JobsFile::parse("input", &toml(data).toml));
}

/// A search space for the preset `serenity`.
pub fn space(data: &[u8]) {
    // The scenarios that it names are opened, and with these it could name any file.
    if data.contains(&b'/') || data.contains(&b'\\') {
        return;
    }
    let start = preset("serenity").expect("a preset");
    let Some(space) = shown(Space::from_text(toml(data), Path::new("/dev/null"), &start)) else {
        return;
    };
    for parameter in &space.parameters {
        for value in [0.0, 0.5, 1.0].map(|position| parameter.value_at(position)) {
            let position = parameter.position_of(&value);
            assert!(position.is_none_or(f64::is_finite), "{}", parameter.assignment(&value));
        }
    }
}

/// A stream of RecordIO. Its records are the same however it is cut up.
pub fn recordio(data: &[u8]) {
    let records = |piece: usize| {
        let (mut decoder, mut records) = (mesos::recordio::Decoder::new(1000), Vec::new());
        for bytes in data.chunks(piece) {
            decoder.push(bytes);
            while let Some(record) = decoder.next_record().transpose() {
                match record {
                    Ok(record) => records.push(record.to_vec()),
                    Err(error) => return (records, Some(error)),
                }
            }
        }
        (records, None)
    };
    let whole = records(usize::MAX);
    assert_eq!((&records(1), &records(7)), (&whole, &whole));
}

/// A call or an event of any of the cluster's APIs.
pub fn messages(data: &[u8]) {
    fn decode<T: DeserializeOwned + Serialize>(value: &serde_json::Value) {
        if let Ok(message) = json::from_value::<T>(value) {
            let bytes = json::encode(&message);
            assert!(bytes.is_ascii() && json::parse(&bytes).is_ok());
        }
    }
    let Ok(value) = &json::parse(data) else { return };
    decode::<mesos::scheduler::Call>(value);
    decode::<mesos::scheduler::Event>(value);
    decode::<mesos::executor::Call>(value);
    decode::<mesos::operator::MasterCall>(value);
    decode::<mesos::operator::AgentCall>(value);
    decode::<link::ToMaster>(value);
    decode::<link::ToAgent>(value);
}

/// The same in protobuf, as each of the APIs' messages. What is taken is the same when sent on.
pub fn protobuf(data: &[u8]) {
    for kind in mesos::protobuf::schema::ALL {
        let Some(tree) = shown(mesos::protobuf::parse(kind, data)) else { continue };
        let sent = mesos::protobuf::encode(kind, &tree);
        let again = mesos::protobuf::parse(kind, &sent).expect("our own bytes");
        assert_eq!(mesos::protobuf::encode(kind, &again), sent);
        messages(&json::encode(&tree));
    }
}

/// Resources as text or JSON. What is taken can be sent or stored, and read back.
pub fn resources(data: &[u8]) {
    let Some(resources) = shown(String::from_utf8_lossy(data).parse::<Resources>()) else { return };
    for form in [Form::Legacy, Form::Refined, Form::Both] {
        let sent = json::encode(&resources.to_wire(form));
        assert_eq!(json::decode(&sent).as_ref(), Ok(&resources), "{form:?}");
    }
    assert!(resources.contains(&resources) && (resources.clone() - &resources).is_empty());
    assert_eq!(resources.to_string().is_empty(), resources.is_empty());
}

/// The text of any cgroup file, or a glob on one line and a cgroup's path on the next.
pub fn cgroup(data: &[u8]) {
    let text = &*String::from_utf8_lossy(data);
    parse::field(text, "usage_usec");
    parse::pressure(text);
    drop(text.parse::<crate::model::CpuSet>());
    assert!(Quota::parse(text).and_then(Quota::cpus).is_none_or(f64::is_finite));
    let Some((Ok(glob), id)) = text.split_once('\n').map(|(it, id)| (it.parse::<Glob>(), id))
    else {
        return;
    };
    // The search for cgroups goes only where there may be a match.
    let parent = id.rsplit_once('/').filter(|(_, name)| !name.is_empty() && glob.matches(id));
    assert!(parent.is_none_or(|(parent, _)| glob.may_match_below(parent)));
}

/// The undo journal. It is only parsed, and nothing in it is undone.
pub fn journal(data: &[u8]) {
    let Some(journal) = shown(StoredJournal::parse(data)) else { return };
    let written = serde_json::to_vec(&journal).expect("a journal that can be written");
    assert_eq!(StoredJournal::parse(&written).ok(), Some(journal));
}

/// Replies in Prometheus's text format, with a form feed between them, for the metric `m`.
pub fn prometheus(data: &[u8]) {
    let figure = |statistic| {
        format!(
            "[[figure]]\nname='{statistic}'\nexecutor='web'\nfile='m'\nmetric='m'\nstatistic='{statistic}'\n"
        )
    };
    let figures = ["value", "rate", "mean", "quantile"].map(figure).concat();
    for (_, settings) in Config::parse("figures", &figures).expect("a config").settings.figures {
        let mut reducer = Reducer::default();
        for (second, reply) in String::from_utf8_lossy(data).split('\u{c}').enumerate() {
            shown(reducer.reduce(reply, "m", &settings, second as f64));
        }
    }
}

/// A quantity of Kubernetes's.
pub fn quantity(data: &[u8]) {
    let amount = quantities::quantity(&String::from_utf8_lossy(data));
    assert!(amount.is_none_or(|amount| (0.0..f64::INFINITY).contains(&amount)));
}
