//! Static Arm builds of the sidecar and of this suite.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use super::installed;

const TARGET: &str = "aarch64-unknown-linux-gnu";
const C_COMPILER: &str = "aarch64-linux-gnu-gcc";

pub(super) struct Binaries {
    pub(super) sidecar: PathBuf,
    pub(super) suite: PathBuf,
}

pub(super) fn build() -> Binaries {
    let target_dir = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().expect("a target directory");
    let output = cargo()
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args(["build", "--quiet", "--locked", "--profile", "guest", "--target", TARGET])
        .args(["--bin", "slackwater", "--test", "system"])
        .args(["--message-format", "json-render-diagnostics", "--target-dir"])
        .arg(target_dir)
        .env("CC_aarch64_unknown_linux_gnu", C_COMPILER)
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", C_COMPILER)
        // This spelling outranks every other source of flags, which are meant for the host.
        .env("CARGO_ENCODED_RUSTFLAGS", "-C\x1ftarget-feature=+crt-static")
        .stderr(Stdio::inherit())
        .output()
        .expect("cargo");
    assert!(output.status.success(), "the build for {TARGET} failed; has .ci/install run?");

    let executable = |name: &str| {
        serde_json::Deserializer::from_slice(&output.stdout)
            .into_iter::<Value>()
            .map_while(Result::ok)
            .filter(|message| message["target"]["name"] == name)
            .find_map(|message| message["executable"].as_str().map(PathBuf::from))
            .unwrap_or_else(|| panic!("cargo built no executable named {name}"))
    };
    Binaries { sidecar: executable("slackwater"), suite: executable("system") }
}

/// The usual cargo if its toolchain has the target, or else the one that `.ci/install` fetched.
fn cargo() -> Command {
    let libraries =
        Command::new("rustc").args(["--print", "target-libdir", "--target", TARGET]).output();
    if libraries
        .is_ok_and(|found| Path::new(String::from_utf8_lossy(&found.stdout).trim()).is_dir())
    {
        return Command::new(env!("CARGO"));
    }
    let tools = installed("rust/bin");
    let mut cargo = Command::new(tools.join("cargo"));
    // That toolchain links build scripts with a C compiler of its own.
    let path = format!("{}:{}", std::env::var("PATH").unwrap_or_default(), tools.display());
    cargo.env("RUSTC", tools.join("rustc")).env("PATH", path).env_remove("LD_LIBRARY_PATH");
    cargo
}
