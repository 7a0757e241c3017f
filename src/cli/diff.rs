//! `slackwater diff`

#[derive(clap::Args)]
pub(super) struct Arguments {}

pub(super) fn diff(_: &Arguments, _: &mut impl std::io::Write) -> anyhow::Result<()> {
    anyhow::bail!("this command is not built yet")
}
