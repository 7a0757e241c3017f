//! The shortcut against the long way, on sound text and on damaged text.

use std::io::{self, BufRead, Read};

use serde::de::IgnoredAny;

use super::Skimmer;
use crate::trace::framer::{FromJson, Piece, Trickle};
use crate::trace::messages::{Amount, Listing};
use crate::trace::{Framer, Problem};

const SNAPSHOT: &str = concat!(
    r#"{"total":[{"name":"cpus","scalar":{"value":8}}],"executors":[{"executorInfo":{"#,
    r#""executor_id":{"value":"a\/b"},"framework_id":{"value":"é"},"command":{"shell":true,"#,
    r#""uris":[],"x":[null,false,-0.5e+3,"\u00e9\"\\"]}},"allocated":[{"name":"cpus","#,
    r#""scalar":{"value":0.25},"revocable":{"K9":1}}],"container_id":null,"statistics":{"#,
    r#""timestamp":1472647303.04742,"cpus_user_time_secs":"2.5","cpus_system_time_secs":1E2,"#,
    r#""mem_rss_bytes":612605952,"cpus_nr_periods":0}}]}"#
);

fn framer(input: Box<dyn BufRead>) -> Framer {
    let mut framer = Framer::new(input);
    framer.fold_keys();
    framer
}

type Next = Result<Piece<Option<Listing>>, Problem>;

fn long_way(framer: &mut Framer) -> Next {
    Ok(match framer.next_piece()? {
        Piece::Object(()) => Piece::Object(FromJson::from_json(&mut &*framer)?),
        Piece::ListEnd { is_empty } => Piece::ListEnd { is_empty },
        Piece::End => Piece::End,
    })
}

/// Every piece with its place, up to the end or an error.
fn pieces(text: &[u8], step: usize, next: fn(&mut Framer) -> Next) -> Vec<String> {
    let (mut framer, mut pieces) = (framer(Trickle::boxed(text, step)), Vec::new());
    loop {
        let piece = next(&mut framer);
        // A message quotes as much of what is no object as has been read.
        let shown = format!("{:?} {:?} {piece:?}", framer.start(), framer.position());
        pieces.push(shown.split(", and found").next().unwrap().to_owned());
        if matches!(piece, Ok(Piece::End) | Err(_)) {
            return pieces;
        }
    }
}

fn assert_same(text: &[u8], step: usize) {
    let (short, long) = (pieces(text, step, Framer::next_as), pieces(text, step, long_way));
    assert_eq!(short, long, "{}", String::from_utf8_lossy(text));
}

#[test]
fn it_takes_a_snapshot_and_knows_every_start_of_one_to_be_cut_short() {
    let pretty = format!("{:#}", SNAPSHOT.parse::<serde_json::Value>().unwrap());
    for text in [SNAPSHOT.as_bytes(), pretty.as_bytes()] {
        let followed = [text, b"{"].concat();
        let mut skimmer = Skimmer::new(&followed);
        let listing = Option::<Listing>::from_json(&mut skimmer).unwrap().unwrap();
        assert_eq!(listing.census.sightings[0].id.executor_id(), "a/b");
        assert_eq!(skimmer.passed(), text);
        for end in 1..text.len() {
            let mut skimmer = Skimmer::new(&text[..end]);
            assert!(Option::<Listing>::from_json(&mut skimmer).is_err());
            assert!(skimmer.is_cut_short(), "at {end}");
        }
    }
}

#[test]
fn damage_anywhere_gives_the_same_values_and_the_same_errors() {
    const BYTES: &[u8] = b"\"\\{}[],:0 9-+.eEnuA\n\r\x0c\0\x1f\x7f\xff";
    let layouts = [("", "\n", "\n"), ("[", ",\n", "]"), ("{\"resource_usage\":[", ",", "]}")];
    let mut dice = fastrand::Rng::with_seed(1);
    for place in 0..SNAPSHOT.len() {
        for (open, between, close) in layouts.repeat(2) {
            let mut damaged = SNAPSHOT.as_bytes().to_vec();
            let added = (0..dice.usize(..3)).map(|_| BYTES[dice.usize(..BYTES.len())]);
            let added: Vec<_> = added.collect();
            damaged.splice(place..place + dice.usize(..2), added);
            let (head, tail) = (format!("{open}{{}}{between}"), format!("{between}{{}}{close}"));
            assert_same(
                &[head.as_bytes(), &damaged, tail.as_bytes()].concat(),
                100 << dice.u8(..4),
            );
        }
    }
}

#[test]
fn limits_wrappers_and_repeated_keys_are_left_to_the_framer() {
    let deep = format!(r#"{{"total":[],"x":{}{}}}"#, "[".repeat(200), "]".repeat(200));
    for second in [
        &deep,
        r#"{"total":[],"Resource_Usage" : [{"total":[]},{}]}"#,
        r#"{"total":[],"Total":[]}"#,
        r#"{"tot\u0061l":[{"name":"cpus","scalar":{"value":1e999}}]}"#,
        "{\"total\":\n[]}",
        r#"{"note":1}"#,
    ] {
        assert_same(format!("{{}}\n{second}\n").as_bytes(), usize::MAX);
    }
}

#[test]
fn numbers_come_out_to_the_bit() {
    let mut dice = fastrand::Rng::with_seed(2);
    for _ in 0..20_000 {
        let mut digits = |most| (0..dice.usize(..most)).map(|_| dice.digit(10)).collect::<String>();
        let (whole, fraction) = (digits(22), digits(14));
        for text in [format!("[{whole}]"), format!("[{whole}.{fraction}]")] {
            let ours = Skimmer::new(text.as_bytes()).parse::<Vec<Amount>>().ok();
            let theirs = serde_json::from_str::<Vec<Amount>>(&text).ok();
            assert_eq!(format!("{ours:?}"), format!("{theirs:?}"), "{text}");
            let is_skipped = Skimmer::new(text.as_bytes()).parse::<IgnoredAny>().is_ok();
            assert_eq!(is_skipped, theirs.is_some(), "{text}");
        }
    }
}

/// A writer that has stopped to wait for an answer.
struct Waiting;

impl Read for Waiting {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        panic!("it reads on, and would wait for ever");
    }
}

#[test]
fn what_can_be_answered_is_answered_without_reading_on() {
    for second in ["{}", "{}\r", "{}\n", "{}\n{\"tot", "{\"total\":\n", SNAPSHOT] {
        for step in [1, 7, usize::MAX] {
            let text = Trickle::boxed(format!("{SNAPSHOT}\n{second}").as_bytes(), step);
            let mut framer = framer(Box::new(io::BufReader::new(text.chain(Waiting))));
            let answers = [(); 2].map(|()| framer.next_as::<Option<Listing>>().is_ok());
            assert_eq!(answers, [true, second != "{\"total\":\n"], "{second}");
        }
    }
}
