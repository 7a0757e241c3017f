//! Static Arm builds of the sidecar and of this suite.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

pub(super) struct Binaries {
    pub(super) sidecar: PathBuf,
    pub(super) suite: PathBuf,
}

pub(super) fn build() -> Binaries {
    let target_dir = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().expect("a target directory");
    let output = Command::new("bash")
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join(".ci/cross"))
        .args(["--message-format", "json-render-diagnostics", "--target-dir"])
        .arg(target_dir)
        .stderr(Stdio::inherit())
        .output()
        .expect("bash");
    assert!(output.status.success(), "the build for Arm failed; has .ci/install run?");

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
