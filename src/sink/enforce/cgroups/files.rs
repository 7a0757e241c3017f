//! Makes cgroup files hold what is wanted, and nothing else of ours. Undo comes first: no value is
//! written before the journal has the one that it replaces.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use tracing::{error, info};

use super::journal::{Entry, Journal};
use super::kind::{FileLimit, Key, Knob, Owners, Wanted};
use super::properties::Properties;
use crate::linux::{Dir, FileError};
use crate::model::Text;

/// How one file stands after a round.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum FileState {
    /// It holds this value of ours.
    Ours(String),
    /// Its owner had written the first value over ours, and now it holds the second.
    Reapplied(String, String),
    /// The owner's own value is as strict.
    OwnersSuffices(String),
    /// systemd has yet to answer.
    Pending,
    Undone(Undone),
    Failed(String),
}

/// What undoing one entry came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Undone {
    Restored,
    /// The file no longer holds our value, so it is left as it is.
    NotOurs,
    /// The cgroup has been removed.
    Gone,
}

pub(crate) type Undo = (Entry, Result<Undone, FileError>);

pub(crate) fn describe_undo((entry, result): &Undo) -> String {
    let path = entry.cgroup.join(entry.file.file);
    let path = Text(&path.to_string_lossy()).to_string();
    match result {
        Ok(Undone::Restored) => format!("restored {path} to {}", Text(&entry.original)),
        Ok(Undone::NotOurs) => format!("left {path} as it is: it does not hold our value"),
        Ok(Undone::Gone) => format!("skipped {path}: its cgroup is gone"),
        Err(error) => format!("not restored: {error}"),
    }
}

pub(crate) fn log_undone(undone: impl IntoIterator<Item = Undo>, context: &str) {
    for undo in undone {
        match undo.1 {
            Ok(_) => info!("{context}: {}", describe_undo(&undo)),
            Err(_) => error!("{context}: {}", describe_undo(&undo)),
        }
    }
}

#[derive(Debug)]
pub(crate) struct LimitFiles {
    journal: Journal,
    held: BTreeMap<Key, Entry>,
    /// The journal differs from what is held.
    is_stale: bool,
    properties: Properties,
    /// Held, but not written, since systemd has to turn their controller on first.
    unwritten: BTreeSet<Key>,
}

/// A value that is to be journalled and then written.
struct Change {
    entry: Entry,
    current: String,
    is_drift: bool,
}

enum Step {
    Stay(FileState),
    Undo,
    Write(Change),
}

impl LimitFiles {
    /// Takes over what an earlier run left in the journal.
    pub(crate) fn open(journal: Journal) -> Result<Self, FileError> {
        let held =
            journal.load()?.into_iter().map(|entry| ((entry.dir(), entry.file), entry)).collect();
        let properties = Properties::new(journal.directory());
        Ok(Self { journal, held, is_stale: true, properties, unwritten: BTreeSet::new() })
    }

    /// The limits that the kernel has.
    pub(super) fn in_force(&self) -> impl Iterator<Item = &Entry> {
        let written = self.held.iter().filter(|(key, _)| !self.unwritten.contains(key));
        written.map(|(_, entry)| entry).filter(|entry| !entry.ours.is_empty())
    }

    /// Whether the journal has yet to be brought in line with what is held.
    pub(super) fn is_stale(&self) -> bool {
        self.is_stale
    }

    /// Undoes everything. An entry that fails stays in the journal.
    pub(crate) fn undo_all(&mut self) -> Vec<Undo> {
        let results = self.lift_all();
        self.drop_stale_entries();
        results
    }

    /// Undoes everything and leaves the journal as it is, for one who does not hold the lock.
    pub(crate) fn lift_all(&mut self) -> Vec<Undo> {
        self.follow_renames(self.held_where(|_| true));
        let mut entries: Vec<_> = self.held.values().cloned().collect();
        entries.sort_by_cached_key(|entry| self.turn(&(entry.dir(), entry.file)));
        let undo = |entry: Entry| (entry.clone(), self.undo(&(entry.dir(), entry.file)));
        let mut undone = Vec::from_iter(entries.into_iter().map(undo));
        for (entry, error) in self.properties.undo_all() {
            undone.retain(|(other, _)| (&other.cgroup, other.file) != (&entry.cgroup, entry.file));
            undone.push((entry, Err(error)));
        }
        undone
    }

    /// Writes the journal again if somebody has removed it.
    pub(crate) fn mend_journal(&mut self) {
        self.is_stale |= !self.held.is_empty() && !self.journal.exists();
        self.drop_stale_entries();
    }

    /// Gives a cgroup's weight and quota back to its owner, who is about to change them. The next
    /// round then journals the new values as the originals.
    pub(crate) fn yield_cpu_settings(&mut self, cgroup: &Dir) -> Result<(), FileError> {
        let is_meant = |(dir, knob): &&Key| dir == cgroup && knob.file.starts_with("cpu.");
        let mut keys: Vec<_> = self.held.keys().filter(is_meant).cloned().collect();
        keys.sort_by_cached_key(|key| self.turn(key));
        let undone = keys.iter().try_for_each(|key| self.undo(key).map(drop));
        self.drop_stale_entries();
        undone
    }

    /// Gives the standing of every file that is wanted or was held.
    pub(super) fn reconcile(&mut self, wanted: &Wanted) -> BTreeMap<Key, FileState> {
        let over = self.held_where(|key| !(wanted.contains_key(key) || is_background(key)));
        self.reconcile_some(wanted, over)
    }

    /// The same for the files that go with a demotion. Only those that are `due` are looked at.
    pub(super) fn reconcile_background(
        &mut self,
        wanted: &Wanted,
        due: &Wanted,
    ) -> BTreeMap<Key, FileState> {
        let held = due.keys().filter_map(|key| self.held.get(key));
        held.for_each(|entry| entry.file.kind.follow_strays(entry));
        let over = self.held_where(|key| is_background(key) && !wanted.contains_key(key));
        self.reconcile_some(due, over)
    }

    /// Lifts those of these files under which a task cannot die. The next round finds any failure.
    pub(super) fn unblock(&mut self, is_meant: impl Fn(&Dir) -> bool) {
        let keys = self.held_where(|(dir, knob)| knob.kind.blocks_tasks() && is_meant(dir));
        keys.iter().for_each(|key| drop(self.undo(key)));
    }

    /// As [`LimitFiles::reconcile`], for these files alone.
    pub(super) fn reconcile_some(
        &mut self,
        wanted: &Wanted,
        over: Vec<Key>,
    ) -> BTreeMap<Key, FileState> {
        let mut undo = self.follow_renames(over);
        undo.retain(|key| !wanted.contains_key(key));
        let mut standings = BTreeMap::new();
        let mut changes = Vec::new();
        for (key, &limit) in wanted {
            let step = self.hear_systemd(key).and_then(|standing| match standing {
                Some(standing) => Ok(Step::Stay(standing)),
                None => self.decide(key, limit),
            });
            match step.unwrap_or_else(|error| Step::Stay(failed_in(key, &error))) {
                Step::Stay(standing) => drop(standings.insert(key.clone(), standing)),
                Step::Undo => undo.push(key.clone()),
                Step::Write(change) => changes.push((key.clone(), change)),
            }
        }
        if let Err(error) = self.journal_ahead(&changes) {
            let refusal =
                FileState::Failed(format!("no limit is set without its undo record: {error}"));
            standings.extend(changes.drain(..).map(|(key, _)| (key, refusal.clone())));
        }

        for key in undo.extract_if(.., |(_, knob)| knob.kind.blocks_tasks()).collect::<Vec<_>>() {
            let undone = self.undo(&key).map_or_else(|error| failed(&error), FileState::Undone);
            standings.insert(key, undone);
        }
        // Tightening goes from the leaves up, and before anything is lifted, so that work is never
        // free between two limits. Loosening goes from the root down.
        let (looser, tighter): (Vec<_>, Vec<_>) = changes
            .into_iter()
            .partition(|(key, change)| key.1.loosens(&key.0, &change.current, change.value()));
        for (key, change) in tighter.into_iter().rev() {
            standings.insert(key.clone(), self.write(&key, change));
        }
        let mut easing: Vec<_> = undo.into_iter().map(|key| (key, None)).collect();
        easing.extend(looser.into_iter().map(|(key, change)| (key, Some(change))));
        easing.sort_by_cached_key(|(key, _)| self.turn(key));
        easing.dedup_by(|a, b| a.0 == b.0);
        for (key, change) in easing {
            let standing = match change {
                // A shorter period is safe only once the quota is lower.
                Some(change) => match failure_beside(&key, &standings) {
                    Some(failure) => self.forgo(&key, &change, failure),
                    None => self.write(&key, change),
                },
                None => self.undo(&key).map_or_else(|error| failed(&error), FileState::Undone),
            };
            standings.insert(key, standing);
        }
        self.drop_stale_entries();
        standings
    }

    /// Sorts files into the order of undoing.
    fn turn(&self, key @ (dir, knob): &Key) -> impl Ord + use<> {
        let original = self.held.get(key).map_or("", |entry| &entry.original);
        (dir.clone(), knob.kind.rank(), knob.kind.turn(knob.file, original))
    }

    fn held_where(&self, is_meant: impl Fn(&Key) -> bool) -> Vec<Key> {
        self.held.keys().filter(|key| is_meant(key)).cloned().collect()
    }

    /// A renamed cgroup takes our values along, where they would pass for its owner's. Gives those of
    /// `keys` that are held, under their present names.
    fn follow_renames(&mut self, mut keys: Vec<Key>) -> Vec<Key> {
        keys.retain(|key| self.held.contains_key(key));
        for key in &mut keys {
            if let Some(dir) = key.0.renamed()
                && let Some(entry) = self.held.remove(key)
            {
                key.0 = dir.clone();
                self.held.insert(key.clone(), Entry { cgroup: dir.path.to_path_buf(), ..entry });
                self.is_stale = true;
            }
        }
        keys
    }

    /// What a file that holds `current` would hold without us.
    fn owners(&self, key: &Key, current: &str) -> String {
        self.beneath_ours(key, current).unwrap_or_else(|| current.into())
    }

    fn beneath_ours(&self, key @ (dir, knob): &Key, current: &str) -> Option<String> {
        knob.kind.beneath_ours(dir, self.held.get(key)?, current)
    }

    /// Gives a file's standing, if that is up to systemd for now.
    fn hear_systemd(&mut self, key @ (dir, knob): &Key) -> Result<Option<FileState>, FileError> {
        if self.properties.is_busy(key) {
            return Ok(Some(FileState::Pending));
        }
        // A unit that has been restarted has our value in its new cgroup, where it would pass for the owner's.
        if !self.held.contains_key(key) && self.properties.is_set(key) {
            self.properties.undo(key);
            return Ok(Some(FileState::Pending));
        }
        self.cede(key)?;
        if !self.unwritten.contains(key) {
            return Ok(None);
        }
        let outstanding = self.properties.outstanding(key);
        if dir.has(knob.file) && outstanding.is_none() {
            self.unwritten.remove(key);
            // systemd writes no rule for a disk, and before version 252 no `cpu.idle`.
            if let Some(ours) = self.held.get(key).and_then(|entry| entry.ours.last())
                && knob.read(dir)? != *ours
            {
                knob.kind.write(dir, knob.file, ours)?;
            }
            return Ok(None);
        }
        Ok(Some(match outstanding {
            _ if !dir.exists() => FileState::Undone(Undone::Gone),
            Some(failure) => failure.map_or(FileState::Pending, FileState::Failed),
            None => FileState::Failed(format!(
                "{} has no {}, though systemd was asked for it; see DisableControllers= of its slices",
                dir.path.display(),
                knob.file
            )),
        }))
    }

    /// Nothing in a file is ours once its owner has set the property, even to the value that we had.
    fn cede(&mut self, key: &Key) -> Result<(), FileError> {
        if let Some(entry) = self.held.get_mut(key)
            && self.properties.cede(key)?
        {
            (entry.ours, entry.weight, self.is_stale) = (Vec::new(), None, true);
            self.unwritten.remove(key);
        }
        Ok(())
    }

    fn decide(&self, key: &Key, limit: FileLimit) -> Result<Step, FileError> {
        let (dir, knob) = key;
        let current = knob.read(dir)?;
        let held = self.held.get(key);
        let still_ours = self.beneath_ours(key, &current);
        let original = still_ours.clone().unwrap_or_else(|| current.clone());
        let is_as_written = held.is_some_and(|entry| entry.ours.contains(&current));
        let owners = |other: Knob| match other == *knob {
            true => Ok(original.clone()),
            false => Ok(self.owners(&(dir.clone(), other), &other.read(dir)?)),
        };
        let Some(value) = knob.kind.value(key, limit, &owners)? else {
            return Ok(if held.is_some() {
                Step::Undo
            } else {
                Step::Stay(FileState::OwnersSuffices(current))
            });
        };
        // The kernel may have changed our value, as when a CPU goes. The journal has to follow.
        if value == current && (is_as_written || still_ours.is_none()) {
            return Ok(Step::Stay(FileState::Ours(value)));
        }
        let weight = knob
            .kind
            .resets(dir, knob.file)
            .map(|reset| owners_weight(dir, reset, held))
            .transpose()?;
        let is_drift = held.is_some() && !is_as_written && value != current;
        let ours = still_ours.map(|_| current.clone()).into_iter().chain([value]).collect();
        let entry = Entry {
            cgroup: dir.path.to_path_buf(),
            inode: dir.inode,
            file: *knob,
            original,
            ours,
            weight,
        };
        Ok(Step::Write(Change { entry, current, is_drift }))
    }

    fn journal_ahead(&mut self, changes: &[(Key, Change)]) -> Result<(), FileError> {
        let is_journalled =
            |(key, change): &(Key, Change)| self.held.get(key) == Some(&change.entry);
        if !changes.iter().all(is_journalled) {
            let mut next = BTreeMap::from_iter(changes.iter().map(|(key, it)| (key, &it.entry)));
            let mut all = BTreeMap::from_iter(&self.held);
            all.append(&mut next);
            self.journal.store(all.into_values().collect())?;
            self.held.extend(changes.iter().map(|(key, it)| (key.clone(), it.entry.clone())));
            self.is_stale = false;
        }
        Ok(())
    }

    fn write(&mut self, key: &Key, change: Change) -> FileState {
        let value = change.value().to_owned();
        match key.1.kind.write(&key.0, key.1.file, &value) {
            Err(error)
                if error.is_gone() && key.0.exists() && self.properties.set(&change.entry) =>
            {
                self.unwritten.insert(key.clone());
                FileState::Pending
            }
            Ok(()) => {
                self.properties.set(&change.entry);
                // The older value is not ours any more, if the owner happens to write the same.
                self.held.entry(key.clone()).and_modify(|entry| entry.ours = vec![value.clone()]);
                if change.is_drift {
                    FileState::Reapplied(change.current, value)
                } else {
                    FileState::Ours(value)
                }
            }
            Err(error) => self.forgo(key, &change, failed_in(key, &error)),
        }
    }

    /// For a change that was journalled and has not been written.
    fn forgo(&mut self, key: &Key, change: &Change, standing: FileState) -> FileState {
        // A value of several parts may have been written in part.
        let is_untouched =
            || key.1.read(&key.0).ok().and_then(|it| self.beneath_ours(key, &it)).is_none();
        if change.entry.ours.len() == 1 && is_untouched() {
            // Nothing of ours is in the file, so the next try must not look like drift.
            self.held.remove(key);
            self.is_stale = true;
        }
        standing
    }

    fn undo(&mut self, key: &Key) -> Result<Undone, FileError> {
        // A record that cannot be read must not keep a limit in the kernel. Its undoing says what is wrong.
        let _ = self.cede(key);
        let owners = |knob: Knob| Ok(self.owners(&(key.0.clone(), knob), &knob.read(&key.0)?));
        let put_back = |entry| put_back(entry, &owners);
        let undone = self.held.get(key).map_or(Ok(Undone::NotOurs), put_back);
        self.properties.undo(key);
        self.unwritten.remove(key);
        let undone = match undone {
            // Where the hierarchy is not mounted at that path, the limit is out of sight and not gone.
            Err(error) if error.is_gone() && key.0.is_in_a_hierarchy() => Undone::Gone,
            other => other?,
        };
        self.held.remove(key);
        // The entry of a cgroup that has gone can wait for the next write, which saves one for each job.
        self.is_stale |= undone != Undone::Gone || self.held.is_empty();
        Ok(undone)
    }

    /// A stale entry does little harm, since a value is put back only over ours. So a failure here
    /// is let pass, and tried again on the next round.
    fn drop_stale_entries(&mut self) {
        self.is_stale = self.is_stale && self.journal.store(self.held.values().collect()).is_err();
    }
}

impl Change {
    fn value(&self) -> &str {
        self.entry.ours.last().map_or("", String::as_str)
    }
}

fn is_background((_, knob): &Key) -> bool {
    knob.kind.is_background(knob.file)
}

fn failed(error: &FileError) -> FileState {
    FileState::Failed(error.to_string())
}

/// The failure of another file of the same limit in the same cgroup.
fn failure_beside((dir, knob): &Key, standings: &BTreeMap<Key, FileState>) -> Option<FileState> {
    let keys = knob.kind.files().iter().map(|&file| (dir.clone(), Knob { file, ..*knob }));
    keys.filter_map(|key| standings.get(&key))
        .find(|it| matches!(it, FileState::Failed(_)))
        .cloned()
}

/// A cgroup that has just been removed needs no limit.
fn failed_in((dir, _): &Key, error: &FileError) -> FileState {
    if error.is_gone() && !dir.exists() { FileState::Undone(Undone::Gone) } else { failed(error) }
}

/// An owner who only turned idle off has had the weight reset, and did not choose that.
fn owners_weight(
    dir: &Dir,
    (knob, reset): (Knob, &str),
    held: Option<&Entry>,
) -> Result<String, FileError> {
    let weight = knob.read(dir)?;
    Ok(held.and_then(|entry| entry.weight.clone()).filter(|_| weight == reset).unwrap_or(weight))
}

fn put_back(entry: &Entry, owners: Owners<'_>) -> Result<Undone, FileError> {
    let dir = entry.dir();
    let mut undone = Undone::NotOurs;
    entry.file.kind.follow_strays(entry);
    if entry.file.kind.beneath_ours(&dir, entry, &entry.file.read(&dir)?).is_some() {
        entry.file.put_back(&dir, owners)?;
        undone = Undone::Restored;
    }
    // Checked on its own, since a crash can come between the two writes.
    if let Some(weight) = &entry.weight
        && let Some((knob, reset)) = entry.file.kind.resets(&dir, entry.file.file)
        && weight != reset
        && knob.read(&dir)? == reset
    {
        dir.write(knob.file, weight)?;
        undone = Undone::Restored;
    }
    Ok(undone)
}
