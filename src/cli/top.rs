//! `slackwater top`

#[derive(clap::Args)]
pub(super) struct Arguments {}

pub(super) fn top(_: &Arguments, _: &mut impl std::io::Write) -> anyhow::Result<()> {
    anyhow::bail!("this command is not built yet")
}
