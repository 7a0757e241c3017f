//! The cgroup files that are written, and the kernel's rules for each.

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::linux::{Dir, FileError, Quota, parse};
use crate::model::Cpus;

/// The kernel's shortest quota, in microseconds.
const LEAST_RUNTIME: u64 = 1000;

/// Declared in the order of undoing within one cgroup. Limits go on in the opposite order, so a
/// burst is lowered before the quota that must not be smaller than it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Knob {
    #[serde(rename = "cgroup.freeze")]
    Freeze,
    #[serde(rename = "freezer.state")]
    FreezerState,
    #[serde(rename = "cpu.max")]
    Max,
    #[serde(rename = "cpu.cfs_quota_us")]
    CfsQuota,
    #[serde(rename = "cpu.max.burst")]
    MaxBurst,
    #[serde(rename = "cpu.cfs_burst_us")]
    CfsBurst,
    #[serde(rename = "cpu.idle")]
    Idle,
    #[serde(rename = "cpu.weight")]
    Weight,
    #[serde(rename = "cpu.shares")]
    Shares,
}

impl Knob {
    pub(crate) fn file(self) -> &'static str {
        match self {
            Knob::Freeze => "cgroup.freeze",
            Knob::FreezerState => "freezer.state",
            Knob::Max => "cpu.max",
            Knob::CfsQuota => "cpu.cfs_quota_us",
            Knob::MaxBurst => "cpu.max.burst",
            Knob::CfsBurst => "cpu.cfs_burst_us",
            Knob::Idle => "cpu.idle",
            Knob::Weight => "cpu.weight",
            Knob::Shares => "cpu.shares",
        }
    }

    /// The value that was last written, in the form in which it is written.
    pub(super) fn read(self, dir: &Dir) -> Result<String, FileError> {
        // `freezer.state` also shows an ancestor's freeze, and a freeze that is under way.
        let file = if self == Knob::FreezerState { "freezer.self_freezing" } else { self.file() };
        let text = dir.read(file)?;
        match (self, &*text) {
            (_, "") => {
                Err(FileError::new("read", dir.path.join(file), std::io::ErrorKind::UnexpectedEof))
            }
            (Knob::FreezerState, "0") => Ok("THAWED".into()),
            (Knob::FreezerState, _) => Ok("FROZEN".into()),
            _ => Ok(text),
        }
    }

    /// The value that restrains a cgroup whose owner set `original`. `None` if that is as strict already.
    pub(super) fn restraint(
        self,
        dir: &Dir,
        original: &str,
        cap: Cpus,
    ) -> Result<Option<String>, FileError> {
        let unreadable = || {
            FileError::new(
                "understand",
                dir.path.join(self.file()),
                std::io::ErrorKind::InvalidData,
            )
        };
        let lowered = |quota: Option<Quota>| {
            let quota = quota.ok_or_else(unreadable)?;
            let runtime = ((cap.0 * quota.period as f64).round() as u64).max(LEAST_RUNTIME);
            Ok(quota
                .runtime
                .is_none_or(|owners| owners > runtime)
                .then_some((runtime, quota.period)))
        };
        let fixed = match self {
            Knob::Max => {
                return Ok(lowered(Quota::parse(original))?
                    .map(|(runtime, period)| format!("{runtime} {period}")));
            }
            Knob::CfsQuota => {
                let quota = Quota::parse(&format!("{original} {}", dir.read("cpu.cfs_period_us")?));
                return Ok(lowered(quota)?.map(|(runtime, _)| runtime.to_string()));
            }
            // An idle group has less than any weight, and refuses one.
            Knob::Weight | Knob::Shares if dir.number("cpu.idle") == Some(1) => return Ok(None),
            Knob::Freeze | Knob::Idle | Knob::Weight => "1",
            Knob::Shares => "2",
            Knob::FreezerState => "FROZEN",
            Knob::MaxBurst | Knob::CfsBurst => "0",
        };
        Ok((original != fixed).then(|| fixed.into()))
    }

    /// Whether going from `from` to `to` raises a quota.
    pub(super) fn loosens(self, from: &str, to: &str) -> bool {
        let runtime = |value: &str| parse::number(value.split(' ').next()?);
        matches!(self, Knob::Max | Knob::CfsQuota)
            && runtime(from).is_some_and(|from| runtime(to).is_none_or(|to| to > from))
    }

    /// Writes the owner's value back. If the owner has meanwhile tightened a limit that bounds it,
    /// the kernel refuses that value, and the nearest that it allows is written.
    pub(super) fn put_back(self, dir: &Dir, original: &str) -> Result<(), FileError> {
        let refusal = match dir.write(self.file(), original) {
            Err(error) if error.is(Errno::INVAL) => error,
            written => return written,
        };
        let bound = match self {
            Knob::MaxBurst | Knob::CfsBurst => {
                dir.quota(self == Knob::MaxBurst).and_then(|quota| quota.runtime)
            }
            Knob::CfsQuota => tightest_above(dir)
                .zip(dir.quota(false))
                .map(|(cpus, own)| (cpus * own.period as f64) as u64),
            _ => None,
        };
        match bound.filter(|&bound| Some(bound) < parse::number(original)) {
            Some(bound) => dir.write(self.file(), &bound.to_string()),
            None => Err(refusal),
        }
    }

    /// The weight file of a cgroup, and its value after the kernel has reset it.
    pub(super) fn weight_of(dir: &Dir) -> (Knob, &'static str) {
        if dir.has("cpu.weight") { (Knob::Weight, "100") } else { (Knob::Shares, "1024") }
    }
}

/// The lowest v1 quota above `dir`, in CPUs.
pub(super) fn tightest_above(dir: &Dir) -> Option<f64> {
    let quotas = dir.ancestors("/".as_ref()).map_while(|ancestor| ancestor.quota(false));
    quotas.filter_map(Quota::cpus).reduce(f64::min)
}
