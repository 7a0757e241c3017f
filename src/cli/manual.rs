//! `slackwater completions` and `slackwater man`

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use super::Cli;
use crate::linux::FileError;
use crate::model::Text;
use crate::sidecar::Misuse;

const NAME: &str = "slackwater";

#[derive(clap::Args)]
pub(super) struct CompletionArguments {
    /// The shell to complete in
    shell: Shell,
}

#[derive(clap::Args)]
pub(super) struct ManArguments {
    /// The directory for the pages, such as /usr/local/share/man/man1. It is made if need be
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

/// The command line without its hidden commands, which completions would otherwise offer.
fn visible() -> Command {
    let all = Cli::command();
    let mut visible = Command::new(NAME).version(env!("CARGO_PKG_VERSION"));
    if let Some((about, long_about)) = all.get_about().zip(all.get_long_about()) {
        visible = visible.about(about.clone()).long_about(long_about.clone());
    }
    let commands = all.get_subcommands().filter(|command| !command.is_hide_set());
    visible.subcommand_required(true).subcommands(commands.cloned())
}

pub(super) fn completions(
    arguments: &CompletionArguments,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    // The generator panics if a write fails, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut visible(), NAME, &mut script);
    Ok(out.write_all(&script)?)
}

pub(super) fn man(arguments: &ManArguments, out: &mut impl Write) -> anyhow::Result<()> {
    let directory = &arguments.out;
    fs::create_dir_all(directory)
        .map_err(|cause| Misuse(FileError::new("create", directory, cause).to_string()))?;
    let mut root = visible().disable_help_subcommand(true);
    root.build();
    let commands: Vec<_> = std::iter::once(&root).chain(root.get_subcommands()).collect();
    for &command in &commands {
        let source = concat!("slackwater ", env!("CARGO_PKG_VERSION"));
        let page = Man::new(command.clone()).source(source).manual("Slackwater Manual");
        let mut text = Vec::new();
        page.render(&mut text)?;
        if command.get_name() != NAME {
            writeln!(text, ".SH \"SEE ALSO\"\n\\fB{NAME}\\fR(1)")?;
        }
        let path = directory.join(page.get_filename());
        fs::write(&path, text).map_err(|cause| FileError::new("write", path, cause))?;
    }
    Ok(writeln!(out, "wrote {} pages to {}", commands.len(), Text(&directory.to_string_lossy()))?)
}
