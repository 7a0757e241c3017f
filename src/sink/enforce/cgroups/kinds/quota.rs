//! A throttle: the cgroup runs for only so long in each period.

use super::super::kind::{Key, Kind, Knob, Owners, Placed, cpu_dir, require_cpu_file};
use super::super::subtrees::DemotedSubtrees;
use crate::linux::survey::{Finding, Survey};
use crate::linux::{self, Cgroup, Controller, Dir, FileError, Host, parse};
use crate::model::{Action, Cpus};

const MAX: &str = "cpu.max";
const MAX_BURST: &str = "cpu.max.burst";
const CFS_QUOTA: &str = "cpu.cfs_quota_us";
const CFS_PERIOD: &str = "cpu.cfs_period_us";
const CFS_BURST: &str = "cpu.cfs_burst_us";

/// The kernel's bounds, in microseconds.
const LEAST_RUNTIME: u64 = 1000;
const LONGEST_PERIOD: u64 = 1_000_000;

pub(super) struct Quota;

fn knob(file: &'static str) -> Knob {
    Knob { kind: &Quota, file }
}

impl Kind for Quota {
    fn name(&self) -> &'static str {
        Action::Throttle { cpus: Cpus::default() }.verb()
    }

    fn rank(&self) -> u8 {
        1
    }

    /// A burst is lowered before the quota that must not be smaller than it, and no step of a throttle
    /// or of its undoing allows more than the owner did.
    fn files(&self) -> &'static [&'static str] {
        &[MAX, CFS_QUOTA, CFS_PERIOD, MAX_BURST, CFS_BURST]
    }

    fn probe(&self, survey: &Survey<'_>) -> Finding {
        let how = survey.cpu_controller(CFS_QUOTA, MAX)?;
        if survey.root(survey.host.v1(Controller::Cpu)).is_some_and(|root| !root.has(CFS_QUOTA)) {
            let remedy = "use a kernel with CONFIG_CFS_BANDWIDTH";
            return Err(("the kernel has no CPU quotas".into(), remedy));
        }
        survey.writable(survey.host.holding(Controller::Cpu), Ok(how))
    }

    fn place(
        &self,
        action: Action,
        cgroup: &Cgroup,
        host: &Host,
        _: &mut DemotedSubtrees<'_>,
    ) -> Placed {
        let (dir, is_v2) = cpu_dir(host, cgroup)?;
        require_cpu_file(dir, if is_v2 { MAX } else { CFS_QUOTA })?;
        let cap = action.cpus().unwrap_or_default();
        let (holders, cpus) = match is_v2 {
            true => (vec![dir.clone()], cap),
            false => v1_holders(dir, cap).map_err(|error| error.to_string())?,
        };
        let files = holders.iter().flat_map(|dir| {
            let present = self.files().iter().filter(|file| dir.has(file));
            present.map(|file| ((dir.clone(), knob(file)), Action::Throttle { cpus }))
        });
        Ok(files.collect())
    }

    fn value(
        &self,
        (dir, own): &Key,
        action: Action,
        owners: Owners<'_>,
    ) -> Result<Option<String>, FileError> {
        let original = owners(*own)?;
        let text = match own.file {
            MAX_BURST | CFS_BURST => return Ok((original != "0").then(|| "0".into())),
            MAX => original.clone(),
            _ => format!("{} {}", owners(knob(CFS_QUOTA))?, owners(knob(CFS_PERIOD))?),
        };
        let theirs = linux::Quota::parse(&text).ok_or_else(|| {
            FileError::new("understand", dir.path.join(own.file), std::io::ErrorKind::InvalidData)
        })?;
        // In a short period even the least quota is more than the cap.
        let cap = action.cpus().unwrap_or_default().0;
        let needed = (LEAST_RUNTIME as f64 / cap).round() as u64;
        let period = theirs.period.max(needed.min(LONGEST_PERIOD));
        let runtime = ((cap * period as f64).round() as u64).max(LEAST_RUNTIME);
        let ours = match own.file {
            MAX => format!("{runtime} {period}"),
            CFS_QUOTA => runtime.to_string(),
            _ => period.to_string(),
        };
        let is_lower = theirs.cpus().is_none_or(|cpus| cpus > runtime as f64 / period as f64);
        Ok((is_lower && ours != original).then_some(ours))
    }

    fn allowance(&self, file: &str, value: &str) -> Option<f64> {
        match file {
            MAX => linux::Quota::parse(value)?.cpus(),
            CFS_QUOTA => Some(parse::number(value)? as f64),
            CFS_PERIOD => Some(1.0 / parse::number(value)? as f64),
            _ => None,
        }
    }

    fn nearest(&self, dir: &Dir, file: &str, original: &str) -> Option<String> {
        let (own, original) = (dir.quota(file == MAX_BURST)?, parse::number(original)?);
        let nearest = match file {
            CFS_QUOTA => original.min((tightest_above(dir)? * own.period as f64) as u64),
            CFS_PERIOD => original.max((own.runtime? as f64 / tightest_above(dir)?).ceil() as u64),
            _ => original.min(own.runtime?),
        };
        (nearest != original).then(|| nearest.to_string())
    }
}

/// v1 refuses a child a larger quota than its parent's, so a quota on a pod would keep its next
/// container from starting. The cap is therefore split among the topmost cgroups that hold
/// processes themselves. Any quota below those has to be lowered with them.
fn v1_holders(dir: &Dir, cap: Cpus) -> Result<(Vec<Dir>, Cpus), FileError> {
    let (mut tops, mut below) = (Vec::<Dir>::new(), Vec::new());
    for member in dir.subtree()? {
        if tops.iter().any(|top| member.path.starts_with(&top.path)) {
            below.extend(member.quota(false).and_then(|quota| quota.runtime).map(|_| member));
        } else if !member.processes()?.is_empty() {
            tops.push(member);
        }
    }
    let share = Cpus(cap.0 / tops.len().max(1) as f64);
    // Under an owner's tighter quota ours is needless, and v1 would refuse it.
    tops.retain(|top| tightest_above(top).is_none_or(|owners| owners > share.0));
    Ok(([tops, below].concat(), share))
}

/// The lowest v1 quota above `dir`, in CPUs.
fn tightest_above(dir: &Dir) -> Option<f64> {
    let quotas = dir.ancestors("/".as_ref()).map_while(|ancestor| ancestor.quota(false));
    quotas.filter_map(linux::Quota::cpus).reduce(f64::min)
}
