//! Reads the public data sets in `../shared/data`. The slack benchmark uses it too.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result};

pub(crate) fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/data").join(name)
}

/// One row of a CSV file, by header.
pub(crate) struct Row(BTreeMap<String, String>);

pub(crate) fn rows(name: &str) -> Result<Vec<Row>> {
    let context = || format!("cannot read {}", path(name).display());
    let mut reader = csv::Reader::from_path(path(name)).with_context(context)?;
    reader.deserialize().map(|row| row.map(Row).with_context(context)).collect()
}

impl Row {
    pub(crate) fn text(&self, column: &str) -> Result<&str> {
        self.0.get(column).map(String::as_str).with_context(|| format!("no column `{column}`"))
    }

    pub(crate) fn number(&self, column: &str) -> Result<f64> {
        self.text(column)?.parse().with_context(|| format!("`{column}` is not a number"))
    }

    pub(crate) fn time(&self, column: &str) -> Result<f64> {
        seconds(self.text(column)?)
    }
}

/// Seconds since the epoch, for a date and time in UTC.
pub(crate) fn seconds(date: &str) -> Result<f64> {
    let time = humantime::parse_rfc3339_weak(date).with_context(|| format!("bad time {date}"))?;
    Ok(time.duration_since(UNIX_EPOCH)?.as_secs_f64())
}
