//! The demo's directory, and the cluster that runs in it.

use std::fs::{self, DirBuilder, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;

use crate::config::Config;
use crate::model::{Cpus, Text};
use crate::serve::{AgentOptions, Cluster, MasterOptions};
use crate::sink::Sink;

pub(super) const AGENTS: usize = 2;
/// Small, so that the whole story fits on one real core.
pub(super) const AGENT_CPUS: Cpus = Cpus(0.5);
/// The way from a sandbox to the work directory. Tasks may be unable to reach it from the root.
const FROM_SANDBOX: &str = "../../..";
const LOAD_FILE: &str = "load";

/// Dropping it removes all but the recordings.
pub(super) struct Workspace {
    directory: PathBuf,
    work: PathBuf,
    /// This binary, as a task finds it.
    pub(super) program: String,
}

fn is_open_to_all(program: &Path) -> bool {
    program
        .ancestors()
        .all(|path| fs::metadata(path).is_ok_and(|metadata| metadata.mode() & 0o001 != 0))
}

fn write_secret(path: &Path, text: &str) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(text.as_bytes())
}

/// Whatever the umask, tasks must be able to pass through.
fn make_passable(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o711))
}

impl Workspace {
    pub(super) fn build() -> anyhow::Result<Self> {
        let name = uuid::Uuid::new_v4().simple().to_string();
        let directory = std::path::absolute(
            std::env::temp_dir().join(format!("slackwater-demo-{}", &name[..8])),
        )?;
        let describe = || {
            format!("cannot set up {}; TMPDIR chooses where", Text(&directory.to_string_lossy()))
        };
        make_passable(&directory).with_context(describe)?;
        let work = directory.join("work");
        let mut workspace = Self { work, directory: directory.clone(), program: String::new() };
        workspace.populate().with_context(describe)?;
        Ok(workspace)
    }

    fn populate(&mut self) -> io::Result<()> {
        make_passable(&self.work)?;
        (1..=AGENTS)
            .try_for_each(|number| make_passable(&self.work.join(format!("agent-{number}"))))?;
        // The master runs commands, and other users of this host can reach it.
        let secret = uuid::Uuid::new_v4();
        let principal =
            format!("[[principal]]\nname = 'demo'\nsecret = '{secret}'\nmay = ['schedule']\n");
        write_secret(&self.work.join("credentials.toml"), &principal)?;
        write_secret(&self.login(), &format!("demo:{secret}"))?;
        self.set_load(Cpus(0.0))?;
        fs::set_permissions(self.work.join(LOAD_FILE), Permissions::from_mode(0o644))?;

        // Root's tasks run as nobody, who may not get into root's home.
        let own = std::env::current_exe()?;
        match own.to_str().filter(|_| !rustix::process::geteuid().is_root() || is_open_to_all(&own))
        {
            Some(path) => self.program = path.into(),
            None => {
                let copy = self.work.join("slackwater");
                fs::copy(&own, &copy)?;
                fs::set_permissions(&copy, Permissions::from_mode(0o755))?;
                self.program = format!("{FROM_SANDBOX}/slackwater");
            }
        }
        Ok(())
    }

    pub(super) fn login(&self) -> PathBuf {
        self.work.join("login")
    }

    /// A shell command that runs `burn` with these arguments.
    pub(super) fn burn(&self, arguments: std::fmt::Arguments<'_>) -> String {
        format!("exec '{}' burn --lifetime 60 {arguments}", self.program.replace('\'', r"'\''"))
    }

    pub(super) fn service(&self, load: Cpus) -> String {
        self.burn(format_args!("--cpus {} --follow {FROM_SANDBOX}/{LOAD_FILE}", load.0))
    }

    /// In place and at one length, so that a reader never finds the file empty.
    pub(super) fn set_load(&self, load: Cpus) -> io::Result<()> {
        let path = self.work.join(LOAD_FILE);
        let mut file = OpenOptions::new().write(true).create(true).truncate(false).open(path)?;
        file.write_all(format!("{:.3}\n", load.0).as_bytes())
    }

    pub(super) fn start_cluster(
        &self,
        sink: impl FnMut(&str) -> Box<dyn Sink + Send>,
    ) -> anyhow::Result<Cluster> {
        let master = MasterOptions {
            credentials: Some(self.work.join("credentials.toml")),
            allocation_interval: Duration::from_millis(100),
            ..MasterOptions::new(&self.work)
        };
        let mut agent = AgentOptions {
            resources: Some(format!("cpus:{};mem:512", AGENT_CPUS.0).parse()?),
            record: Some(self.directory.join("demo.jsonl")),
            ..AgentOptions::new(&self.work)
        };
        agent.set_config(&Config::parse("the demo's policy", include_str!("policy.toml"))?);
        Cluster::start_reporting(&master, &agent, AGENTS, sink)
    }

    pub(super) fn recordings(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        let mut files: Vec<_> =
            entries.map(|entry| entry.path()).filter(|path| path.is_file()).collect();
        files.sort();
        files
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.work);
        // This fails, as it should, once there are recordings.
        let _ = fs::remove_dir(&self.directory);
    }
}
