//! The cgroup files that are written, and the kernel's rules for each.

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::linux::{Dir, FileError, Quota, parse};
use crate::model::Cpus;

/// The kernel's shortest quota, in microseconds.
const LEAST_RUNTIME: u64 = 1000;
const LONGEST_PERIOD: u64 = 1_000_000;

/// Declared in the order of undoing within one cgroup. Limits go on in the opposite order, so a
/// burst is lowered before the quota that must not be smaller than it, and no step of a throttle or
/// of its undoing allows more than the owner did.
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
    #[serde(rename = "cpu.cfs_period_us")]
    CfsPeriod,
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
            Knob::CfsPeriod => "cpu.cfs_period_us",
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

    /// The value that restrains a cgroup. `None` if the owner's is as strict already.
    pub(super) fn restraint(
        self,
        dir: &Dir,
        cap: Cpus,
        owners: impl Fn(Knob) -> Result<String, FileError>,
    ) -> Result<Option<String>, FileError> {
        let lowered = |text: String| {
            let quota = Quota::parse(&text).ok_or_else(|| {
                let path = dir.path.join(self.file());
                FileError::new("understand", path, std::io::ErrorKind::InvalidData)
            })?;
            // In a short period even the least quota is more than the cap.
            let needed = (LEAST_RUNTIME as f64 / cap.0).round() as u64;
            let period = quota.period.max(needed.min(LONGEST_PERIOD));
            let runtime = ((cap.0 * period as f64).round() as u64).max(LEAST_RUNTIME);
            let is_lower = quota.cpus().is_none_or(|it| it > runtime as f64 / period as f64);
            Ok::<_, FileError>(is_lower.then_some((runtime, period)))
        };
        let original = owners(self)?;
        let fixed = match self {
            Knob::Max => {
                return Ok(
                    lowered(original)?.map(|(runtime, period)| format!("{runtime} {period}"))
                );
            }
            Knob::CfsQuota | Knob::CfsPeriod => {
                let both = format!("{} {}", owners(Knob::CfsQuota)?, owners(Knob::CfsPeriod)?);
                let ours =
                    |(runtime, period)| if self == Knob::CfsQuota { runtime } else { period };
                let value = lowered(both)?.map(|quota| ours(quota).to_string());
                return Ok(value.filter(|value| *value != original));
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
        let allowed = |value: &str| match self {
            Knob::Max => Quota::parse(value)?.cpus(),
            Knob::CfsQuota => Some(parse::number(value)? as f64),
            Knob::CfsPeriod => Some(1.0 / parse::number(value)? as f64),
            _ => None,
        };
        allowed(from).is_some_and(|from| allowed(to).is_none_or(|to| to > from))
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
            Knob::CfsPeriod => tightest_above(dir)
                .zip(dir.quota(false).and_then(|own| own.runtime))
                .map(|(cpus, runtime)| (runtime as f64 / cpus).ceil() as u64),
            _ => None,
        };
        let is_stricter = |bound: &u64| {
            parse::number(original)
                .is_some_and(|it| if self == Knob::CfsPeriod { *bound > it } else { *bound < it })
        };
        match bound.filter(is_stricter) {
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
