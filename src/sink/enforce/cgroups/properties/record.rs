//! Sets and undoes one setting of one unit. Undo comes first: the record of the owner's values is
//! written before systemd is called.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use tracing::error;
use zvariant::OwnedValue;

use super::super::journal::Entry;
use super::drop_in::{DropIn, Stamp, stamp};
use super::setting::{IDLE, Setting, Value};
use crate::linux::systemd::{Bus, BusError, Unit};
use crate::linux::{FileError, default_if_gone, stored};

/// Beside the drop-ins, so that a record lasts exactly as long as they do.
const DIRECTORY: &str = "/run/systemd/slackwater-undo";
const FORMAT: &str = "slackwater_properties";
const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) type Id = (Unit, Setting);

#[derive(Serialize, Deserialize)]
struct Saved {
    original: Value,
    ours: Value,
    drop_in: DropIn,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) id: Id,
    /// The sidecar's that made it.
    state_dir: String,
    /// The limit that it goes with.
    pub(super) entry: Entry,
    /// By name on the bus.
    properties: BTreeMap<String, Saved>,
    /// When systemd had last read the unit's own files, and those that had not been edited since.
    loaded: (Option<u64>, Vec<Option<Stamp>>),
}

fn path_of((unit, setting): &Id) -> PathBuf {
    Path::new(DIRECTORY).join(format!("{}.{}", unit.0, setting.properties()[0].1))
}

/// A unit that systemd has loaded.
struct Loaded<'a> {
    bus: Bus,
    unit: &'a Unit,
    object: String,
}

impl<'a> Loaded<'a> {
    fn find(unit: &'a Unit) -> Result<Option<Self>, BusError> {
        let mut bus = Bus::connect(TIMEOUT)?;
        Ok(bus.find(unit)?.map(|object| Self { bus, unit, object: object.to_string() }))
    }

    fn get(&mut self, property: &str) -> Result<Value, BusError> {
        let interface = self.unit.interface().unwrap_or_default();
        let value: OwnedValue = self.bus.get(&self.object, interface, property)?;
        Ok(match *value {
            zvariant::Value::Bool(flag) => Value::Flag(flag),
            zvariant::Value::U64(number) => Value::Number(number),
            _ => Value::Mask(value.try_into()?),
        })
    }

    /// All at once, and until the next boot at most. It returns when the cgroup has them.
    fn set(&mut self, values: &[(String, Value)]) -> Result<(), BusError> {
        let on_the_bus = |value: &Value| match value {
            Value::Flag(flag) => zvariant::Value::from(*flag),
            Value::Number(number) => zvariant::Value::from(*number),
            Value::Mask(mask) => zvariant::Value::from(mask.clone()),
        };
        let values = Vec::from_iter(values.iter().map(|(name, value)| (name, on_the_bus(value))));
        self.bus.call("SetUnitProperties", &(&self.unit.0, true, values))
    }

    fn own_files(&mut self) -> Result<(Option<u64>, Vec<Option<Stamp>>), BusError> {
        let mut paths: Vec<String> = self.bus.get(&self.object, "Unit", "DropInPaths")?;
        paths.push(self.bus.get(&self.object, "Unit", "FragmentPath")?);
        paths.retain(|path| !(path.contains("/system.control/") || path.contains("/transient/")));
        Ok((self.bus.loaded_at(), paths.iter().map(|path| stamp(path.as_ref())).collect()))
    }

    /// The same, without those whose edit is still waiting for a reload.
    fn loaded_files(&mut self) -> Result<(Option<u64>, Vec<Option<Stamp>>), BusError> {
        let (loaded_at, mut files) = self.own_files()?;
        let started: u64 = self.bus.get(&self.object, "Unit", "InactiveExitTimestamp")?;
        let read_at = i128::from(started.max(loaded_at.unwrap_or(0))) * 1000;
        let is_newer = |(_, secs, nanos): Stamp| {
            i128::from(secs) * 1_000_000_000 + i128::from(nanos) > read_at
        };
        files.retain(|file| loaded_at.is_none() || !file.is_some_and(is_newer));
        Ok((loaded_at, files))
    }
}

impl Record {
    pub(super) fn load(id: &Id) -> Result<Option<Self>, FileError> {
        stored::read(&path_of(id), FORMAT)
    }

    pub(super) fn exists(id: &Id) -> bool {
        path_of(id).exists()
    }

    /// Those of every sidecar on the host.
    pub(super) fn all() -> impl Iterator<Item = Result<Self, FileError>> {
        let paths = fs::read_dir(DIRECTORY).into_iter().flatten().flatten().map(|it| it.path());
        // A write that was cut short has not been followed by any call.
        let whole = paths.filter(|path| path.extension().is_none_or(|it| it != "next"));
        whole.filter_map(|path| stored::read(&path, FORMAT).transpose())
    }

    pub(super) fn all_of(state_dir: &str) -> impl Iterator<Item = Self> {
        let complain = |error: &FileError| {
            error!(
                "{error}; to lift the limit that it is named after, remove the unit's drop-in for it in /run/systemd, and reload systemd"
            );
        };
        let records = Self::all().filter_map(move |record| record.inspect_err(complain).ok());
        records.filter(move |record| record.state_dir == state_dir)
    }

    fn store(&self) -> Result<(), FileError> {
        let path = path_of(&self.id);
        if self.properties.is_empty() {
            let removed = fs::remove_file(&path);
            return default_if_gone(removed.map_err(|cause| FileError::new("remove", path, cause)));
        }
        let made = DirBuilder::new().recursive(true).mode(0o700).create(DIRECTORY);
        made.map_err(|cause| FileError::new("create", DIRECTORY, cause))?;
        stored::write(&path, FORMAT, self)
    }

    /// Removes the records' directory, if it is empty.
    pub(super) fn tidy() {
        let _ = fs::remove_dir(DIRECTORY);
    }

    /// Whether the owner has set the limit itself since we did.
    pub(super) fn is_superseded(&self) -> bool {
        let limit = self.properties.get(self.id.1.properties()[0].0);
        self.id.1 != Setting::Io && limit.is_some_and(|it| it.drop_in.is_superseded())
    }

    /// Gives up the properties that the owner has set since we did. Their values are the owner's now.
    pub(super) fn cede(&mut self) -> Result<(), FileError> {
        let superseded = self.properties.extract_if(.., |_, it| it.drop_in.is_superseded());
        let superseded = Vec::from_iter(superseded);
        superseded.iter().try_for_each(|(_, it)| it.drop_in.put_back())?;
        if superseded.is_empty() { Ok(()) } else { self.store() }
    }

    pub(super) fn set(id: &Id, entry: &Entry, state_dir: &str) -> anyhow::Result<()> {
        let values = entry.ours.last().and_then(|text| id.1.values(entry.file.file, text));
        let values = values.context("systemd has no such value")?;
        let Some(mut unit) = Loaded::find(&id.0)? else { return Ok(()) };
        // The name may have passed to a unit that nobody has decided to limit.
        if !entry.dir().exists() {
            return Ok(());
        }
        let mut record = match Self::load(id)? {
            Some(record) => record,
            None => Self {
                id: id.clone(),
                state_dir: state_dir.into(),
                entry: entry.clone(),
                properties: BTreeMap::new(),
                loaded: unit.loaded_files()?,
            },
        };
        record.cede()?;
        let mut wanted = Vec::new();
        for (&(name, key), ours) in id.1.properties().iter().zip(values) {
            let (original, drop_in) = match record.properties.remove(name) {
                Some(saved) => (saved.original, saved.drop_in),
                None => {
                    let is_transient = unit.bus.get(&unit.object, "Unit", "Transient")?;
                    (unit.get(name)?, DropIn::of(&id.0, is_transient, key)?)
                }
            };
            wanted.push((name.to_owned(), ours.clone()));
            record.properties.insert(name.into(), Saved { original, ours, drop_in });
        }
        record.expect_rewrite()?;
        let outcome = match (unit.set(&wanted), &wanted[..]) {
            (Err(BusError::Refused { .. }), [(name, IDLE)]) => {
                unit.set(&[(name.clone(), Value::Number(1))])
            }
            (outcome, _) => outcome,
        };
        // A call that has not been answered may yet be carried out.
        if matches!(outcome, Ok(()) | Err(BusError::Refused { .. })) {
            record.properties.values_mut().for_each(|it| it.drop_in.confirm());
            record.store()?;
        }
        Ok(outcome?)
    }

    fn expect_rewrite(&mut self) -> Result<(), FileError> {
        self.properties.values_mut().for_each(|it| it.drop_in.expect_rewrite());
        self.store()
    }

    pub(super) fn undo(id: &Id) -> anyhow::Result<()> {
        let Some(mut record) = Self::load(id)? else { return Ok(()) };
        let unit = Loaded::find(&id.0)?;
        record.cede()?;
        if let Some(mut unit) = unit {
            record.reset(&mut unit)?;
        }
        record.properties.values().try_for_each(|it| it.drop_in.put_back())?;
        record.properties.clear();
        Ok(record.store()?)
    }

    /// Has systemd go by the owner's values again.
    fn reset(&mut self, unit: &mut Loaded<'_>) -> anyhow::Result<()> {
        let mut originals = Vec::new();
        for (name, saved) in &self.properties {
            // With no drop-in it may be a new unit of the same name, or a reverted one.
            if saved.drop_in.exists() || unit.get(name)? == saved.ours {
                originals.push((name.clone(), saved.original.clone()));
            }
        }
        if originals.is_empty() {
            return Ok(());
        }
        let (loaded_at, files) = unit.own_files()?;
        self.expect_rewrite()?;
        if files != self.loaded.1 && (loaded_at.is_none() || loaded_at != self.loaded.0) {
            // The owner has edited the unit and reloaded, and our drop-in hides what the values are now.
            self.properties.values().try_for_each(|it| it.drop_in.put_back())?;
            unit.bus.call::<()>("Reload", &())?;
            // They are still set, since after a reload systemd 257 does not write them to the cgroup.
            for (name, value) in &mut originals {
                *value = unit.get(name)?;
            }
        }
        Ok(unit.set(&originals)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_version_1_opens_whole() {
        let sample = include_str!("../../../../../fixtures/properties-v1.json");
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("job.service.CPUQuota");
        fs::write(&path, sample).unwrap();
        let record: Record = stored::read(&path, FORMAT).unwrap().unwrap();
        stored::write(&path, FORMAT, &record).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), sample.trim_end());
    }
}
