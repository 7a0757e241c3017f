//! Small files about processes and cgroups, for the next run to find. What they tell of does not
//! outlive a reboot, so they are not synced, and one that a power cut has emptied counts as absent.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{FileError, atomic, default_if_gone};

const VERSION: u64 = 1;

/// Replaces the file, all or nothing. Its first key is `format`, with the version.
pub(crate) fn write(path: &Path, format: &str, body: &impl Serialize) -> Result<(), FileError> {
    #[derive(Serialize)]
    struct Versioned<'a, T> {
        #[serde(flatten)]
        version: BTreeMap<&'a str, u64>,
        #[serde(flatten)]
        body: T,
    }
    let versioned = Versioned { version: [(format, VERSION)].into(), body };
    let write = |file: &mut File| file.write_all(&serde_json::to_vec_pretty(&versioned)?);
    atomic::replace(path, &path.with_extension("next"), write)
        .map_err(|cause| FileError::new("write", path, cause))
}

pub(crate) fn read<T: DeserializeOwned>(path: &Path, format: &str) -> Result<Option<T>, FileError> {
    read_with(path, format, |cause, advice| format!("{cause}; {advice}"))
}

/// For a file that is replaced if it cannot be used, so that its errors need no advice.
pub(crate) fn read_replaceable<T: DeserializeOwned>(
    path: &Path,
    format: &str,
) -> Result<Option<T>, FileError> {
    read_with(path, format, |cause, _| cause)
}

/// Refuses another user's file, since its writer decides what is signalled or written to a cgroup.
pub(crate) fn read_own(path: &Path) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    if file.metadata()?.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::Error::other("it belongs to another user"));
    }
    file.read_to_end(&mut bytes).map(|_| bytes)
}

fn read_with<T: DeserializeOwned>(
    path: &Path,
    format: &str,
    message: fn(String, &str) -> String,
) -> Result<Option<T>, FileError> {
    let fault = |cause, advice| io::Error::other(message(cause, advice));
    let load = || -> io::Result<Option<T>> {
        let bytes = read_own(path)?;
        if bytes.iter().all(|&byte| byte == 0) {
            return Ok(None);
        }
        let damaged = |error: serde_json::Error| {
            fault(error.to_string(), "deal with what it lists by hand, then remove it")
        };
        let value: Value = serde_json::from_slice(&bytes).map_err(damaged)?;
        match value[format].as_u64() {
            Some(VERSION) => serde_json::from_value(value).map(Some).map_err(damaged),
            Some(version) => Err(fault(
                format!(
                    "it has format version {version}, and this release reads version {VERSION}"
                ),
                "use the release that wrote it",
            )),
            None => Err(fault(format!("it has no `{format}` version"), "move it away")),
        }
    };
    default_if_gone(load().map_err(|cause| FileError::new("read", path, cause)))
}
