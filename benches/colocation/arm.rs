//! The treatments that are compared.

use std::fmt;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Arm {
    /// No batch job.
    Alone,
    /// A batch job and no sidecar.
    Unmanaged,
    KernelOnly,
    Koordlet {
        threshold: f64,
    },
    Serenity,
    Ours,
}

impl Arm {
    /// The sidecar's config, or `None` if the arm has no sidecar.
    pub(crate) fn preset(self) -> Option<PathBuf> {
        let file = match self {
            Self::Alone | Self::Unmanaged => return None,
            Self::KernelOnly => "kernel-only.toml",
            Self::Koordlet { .. } => "koordlet.toml",
            Self::Serenity => "serenity.toml",
            Self::Ours => "default.toml",
        };
        Some(Path::new(env!("CARGO_MANIFEST_DIR")).join("config").join(file))
    }
}

impl fmt::Display for Arm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Alone => f.write_str("alone"),
            Self::Unmanaged => f.write_str("unmanaged"),
            Self::KernelOnly => f.write_str("kernel-only"),
            Self::Koordlet { threshold } => write!(f, "koordlet-{threshold}"),
            Self::Serenity => f.write_str("serenity"),
            Self::Ours => f.write_str("ours"),
        }
    }
}
