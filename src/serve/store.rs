//! A state machine's durable entries, in a `redb` file.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use redb::{Database, DatabaseError, ReadableDatabase, ReadableTable, TableDefinition};

use crate::cluster::stored::{Change, Contents, Format};
use crate::model::Text;
use crate::sidecar::Misuse;

/// One row: the format's name, and its version.
const FORMAT: TableDefinition<&str, u64> = TableDefinition::new("format");
const ENTRIES: TableDefinition<&str, &[u8]> = TableDefinition::new("entries");
/// Everything is read once, at the start.
const CACHE_BYTES: usize = 4 << 20;

pub(super) struct Store {
    path: PathBuf,
    /// `None` after a failure, from which `redb` recovers only by opening the file again.
    database: Option<Database>,
}

fn open(path: &Path) -> Result<Database, DatabaseError> {
    Database::builder().set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true).open(path)
}

/// The file appears whole or not at all, so an empty one is damage and never a fresh start.
fn create(path: &Path, format: Format) -> anyhow::Result<()> {
    let directory = path.parent().context("it is in no directory")?;
    fs::create_dir_all(directory)?;
    let draft = path.with_extension(format!("{}.new", uuid::Uuid::new_v4()));
    let write = || {
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
        let database = Database::create(&draft)?;
        let transaction = database.begin_write()?;
        transaction.open_table(FORMAT)?.insert(format.name, format.version)?;
        transaction.open_table(ENTRIES)?;
        transaction.commit()?;
        drop(database);
        // Unlike a rename, this fails if another process has made the file meanwhile.
        fs::hard_link(&draft, path)?;
        Ok(File::open(directory)?.sync_all()?)
    };
    let written = write();
    let _ = fs::remove_file(&draft);
    written
}

fn read(database: &Database, format: Format) -> anyhow::Result<Contents> {
    let transaction = database.begin_read()?;
    match transaction.open_table(FORMAT)?.get(format.name)?.map(|version| version.value()) {
        None => bail!("it holds something else"),
        Some(version) if version > format.version => {
            bail!(
                "its format is version {version}, and this slackwater reads up to {}; use a newer one",
                format.version
            )
        }
        Some(_) => {}
    }
    let entries = transaction.open_table(ENTRIES)?;
    let each =
        entries.iter()?.map(|it| it.map(|(key, value)| (key.value().into(), value.value().into())));
    Ok(each.collect::<Result<_, _>>()?)
}

impl Store {
    /// Makes the file if there is none, takes it for this process alone, and gives it to `parse`.
    pub(super) fn open<T>(
        path: PathBuf,
        format: Format,
        parse: fn(&Contents) -> Result<T, String>,
    ) -> anyhow::Result<(Self, T)> {
        let name = format!("the {} {}", format.name, Text(&path.to_string_lossy()));
        if !path.exists() {
            create(&path, format).with_context(|| format!("cannot create {name}"))?;
        }
        let load = || {
            let database = open(&path)?;
            let parsed = parse(&read(&database, format)?).map_err(|fault| anyhow!(fault))?;
            anyhow::Ok((database, parsed))
        };
        // `redb` asserts on some kinds of damage.
        match catch_unwind(AssertUnwindSafe(load)).unwrap_or_else(|_| Err(anyhow!("it is damaged")))
        {
            Ok((database, parsed)) => Ok((Self { path, database: Some(database) }, parsed)),
            Err(error)
                if matches!(error.downcast_ref(), Some(DatabaseError::DatabaseAlreadyOpen)) =>
            {
                bail!(
                    "cannot open {name}: another process has it; stop that one, or give another --work-dir"
                )
            }
            Err(error) => bail!(Misuse(format!("cannot open {name}: {error:#}"))),
        }
    }

    /// All of the changes become durable, or none.
    pub(super) fn commit(&mut self, changes: &[Change]) -> anyhow::Result<()> {
        let mut write = || {
            let database = self.database.take().map_or_else(|| open(&self.path), Ok)?;
            let transaction = database.begin_write()?;
            let mut entries = transaction.open_table(ENTRIES)?;
            for Change { key, value } in changes {
                match value {
                    Some(value) => entries.insert(&**key, &**value)?,
                    None => entries.remove(&**key)?,
                };
            }
            drop(entries);
            transaction.commit()?;
            self.database = Some(database);
            anyhow::Ok(())
        };
        write().with_context(|| format!("cannot write {}", Text(&self.path.to_string_lossy())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OURS: Format = Format { name: "notes", version: 1 };

    fn reopen(path: &Path, format: Format) -> anyhow::Result<(Store, Contents)> {
        Store::open(path.into(), format, |contents| Ok(contents.clone()))
    }

    fn refusal(path: &Path) -> String {
        format!("{:#}", reopen(path, OURS).err().expect("a refusal"))
    }

    fn change(key: &str, value: Option<&str>) -> Change {
        Change { key: key.into(), value: value.map(Into::into) }
    }

    #[test]
    fn what_is_committed_is_there_again_and_one_process_has_it_at_a_time() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("deep/notes.redb");
        let (mut store, _) = reopen(&path, OURS).unwrap();
        store.commit(&[change("a", Some("1")), change("b", Some("2")), change("a", None)]).unwrap();
        assert!(refusal(&path).contains("another process has it"));
        drop(store);
        assert_eq!(reopen(&path, OURS).unwrap().1, Contents::from([("b".into(), b"2".into())]));
    }

    #[test]
    fn a_newer_version_and_another_format_are_refused_by_name() {
        let directory = tempfile::tempdir().unwrap();
        let [newer, other] = ["newer", "other"].map(|name| directory.path().join(name));
        reopen(&newer, Format { version: 2, ..OURS }).unwrap();
        reopen(&other, Format { name: "songs", ..OURS }).unwrap();
        assert!(
            refusal(&newer)
                .contains("newer: its format is version 2, and this slackwater reads up to 1")
        );
        assert!(refusal(&other).contains("it holds something else"));
    }

    #[test]
    fn a_damaged_file_is_refused_and_never_taken_for_a_fresh_start() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("notes.redb");
        reopen(&path, OURS).unwrap().0.commit(&[change("a", Some("a value to look for"))]).unwrap();
        let whole = fs::read(&path).unwrap();
        let mut flipped = whole.clone();
        memchr::memmem::find_iter(&whole, "to look for").for_each(|at| flipped[at] ^= 1);
        for damaged in
            [&[][..], b"not a database", &whole[..whole.len() / 2], &whole[..600], &flipped]
        {
            fs::write(&path, damaged).unwrap();
            let refusal = refusal(&path);
            assert!(refusal.starts_with("cannot open the notes "), "{} bytes", damaged.len());
        }
    }
}
