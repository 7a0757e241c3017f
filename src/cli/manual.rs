//! `slackwater completions` and `slackwater man`

#[derive(clap::Args)]
pub(super) struct CompletionArguments {}

pub(super) fn completions(
    _: &CompletionArguments,
    _: &mut impl std::io::Write,
) -> anyhow::Result<()> {
    anyhow::bail!("this command is not built yet")
}

#[derive(clap::Args)]
pub(super) struct ManArguments {}

pub(super) fn man(_: &ManArguments, _: &mut impl std::io::Write) -> anyhow::Result<()> {
    anyhow::bail!("this command is not built yet")
}
