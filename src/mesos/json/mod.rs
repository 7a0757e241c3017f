//! Protobuf's JSON, as Mesos reads and writes it.

mod lenient;
#[macro_use]
mod macros;

use std::io;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use serde::de::{DeserializeOwned, Error as _};
use serde::ser::{Error as _, SerializeMap};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use self::lenient::Lenient;
use crate::model::{Text, encoding};

/// An error may quote its input, and should not echo megabytes of it.
const LONGEST_ERROR: usize = 500;

/// Parses a document. It may nest 128 deep.
pub(crate) fn parse(bytes: &[u8]) -> Result<Value, String> {
    let text = encoding::decode(bytes).map_err(|error| format!("not JSON: {error}"))?;
    serde_json::from_str(&text).map_err(|error| format!("not JSON: {error}"))
}

/// The error names the member at fault.
pub(crate) fn from_value<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(Lenient(value)).map_err(|error| {
        let whole = match error.path().to_string().to_ascii_lowercase() {
            root if root == "." => error.inner().to_string(),
            path => format!("{path}: {}", error.inner()),
        };
        Text(&whole.chars().take(LONGEST_ERROR).collect::<String>()).to_string()
    })
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    from_value(&parse(bytes)?)
}

/// Compact and all ASCII, since some clients count a record's length in characters.
pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(256);
    // Only a map whose keys are not text can fail, and no message has one.
    let _ = value.serialize(&mut serde_json::Serializer::with_formatter(&mut bytes, Ascii));
    bytes
}

/// The `type` that a `tagged!` enum has on the wire.
pub(crate) fn type_of(message: &impl Serialize) -> String {
    serde_json::to_value(message).unwrap_or_default()["type"].as_str().unwrap_or_default().into()
}

struct Ascii;

impl serde_json::ser::Formatter for Ascii {
    fn write_string_fragment<W: ?Sized + io::Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        if text.is_ascii() {
            return out.write_all(text.as_bytes());
        }
        text.encode_utf16().try_for_each(|unit| match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => out.write_all(&[byte]),
            _ => write!(out, "\\u{unit:04x}"),
        })
    }
}

/// Turns serde's `{"DO_IT":{...}}` into `{"type":"DO_IT","do_it":{...}}`, for `tagged!`.
pub(crate) fn retag<S: Serializer>(
    variant: serde_json::Result<Value>,
    out: S,
) -> Result<S::Ok, S::Error> {
    let (name, payload) = match variant.map_err(S::Error::custom)? {
        Value::String(name) => (name, Value::Null),
        Value::Object(members) => members.into_iter().next().unwrap_or_default(),
        _ => return Err(S::Error::custom("not an enum")),
    };
    let mut map = out.serialize_map(None)?;
    map.serialize_entry("type", &name)?;
    if !payload.is_null() {
        map.serialize_entry(&name.to_ascii_lowercase(), &payload)?;
    }
    map.end()
}

/// Bytes, which are base64 on the wire.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Blob(pub(crate) Vec<u8>);

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let mut text = String::deserialize(input)?;
        // Python's MIME encoder breaks lines.
        text.retain(|c| !c.is_ascii_whitespace());
        let bytes = STANDARD_PAD_INDIFFERENT.decode(text);
        bytes.map(Self).map_err(|error| D::Error::custom(format!("not base64: {error}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    message! {
        struct Job { size: u64, ratio: Option<f64>, urgent: Option<bool>, tags: Vec<String> }
    }

    tagged! {
        enum Order {
            StandBy,
            RunJob(Job),
            Wake(Option<Job>),
        }
    }

    #[test]
    fn null_is_unset_and_numbers_may_be_quoted() {
        let text = r#"{"type":"RUN_JOB","wake":null,"extra":[1],
            "run_job":{"size":"7","ratio":"Infinity","urgent":"true","tags":null}}"#;
        let job = Job { size: 7, ratio: Some(f64::INFINITY), urgent: Some(true), tags: Vec::new() };
        assert_eq!(decode(text.as_bytes()), Ok(Order::RunJob(job)));
        assert_eq!(decode(br#"{"type":"WAKE"}"#), Ok(Order::Wake(None)));
    }

    #[test]
    fn an_error_names_its_place() {
        let error = |text: &str| decode::<Order>(text.as_bytes()).unwrap_err();
        assert_eq!(error(r#"{"type":"RUN_JOB"}"#), "run_job: this object must be present");
        assert_eq!(error(r#"{"type":"RUN_JOB","run_job":{}}"#), "run_job: missing field `size`");
        assert!(error(r#"{"type":"RUN_JOB","run_job":{"size":-1}}"#).starts_with("run_job.size: "));
        assert_eq!(error(r#"{"type":2}"#), "'type' must be present, as a name");
        assert!(error(&"[".repeat(200)).contains("recursion limit"));
    }

    #[test]
    fn output_is_ascii_and_leaves_out_what_is_unset() {
        let job = Job { size: 1, ratio: None, urgent: None, tags: vec!["é😀\n".into()] };
        let text = String::from_utf8(encode(&Order::RunJob(job))).unwrap();
        assert_eq!(
            text,
            r#"{"type":"RUN_JOB","run_job":{"size":1,"tags":["\u00e9\ud83d\ude00\n"]}}"#
        );
        assert_eq!(encode(&Order::StandBy), br#"{"type":"STAND_BY"}"#);
    }
}
