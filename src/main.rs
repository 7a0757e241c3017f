//! The `slackwater` command.

fn main() -> std::process::ExitCode {
    slackwater::run_command_line()
}
