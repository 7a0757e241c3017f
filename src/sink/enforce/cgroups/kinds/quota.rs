//! A throttle: the cgroup runs for only so long in each period.

use super::super::kind::{
    FileLimit, Key, Kind, Knob, Owners, Placed, Placing, cpu_dir, require_cpu_file,
};
use crate::linux::survey::{Finding, Survey};
use crate::linux::{self, Cgroup, Controller, Dir, FileError, parse};
use crate::model::{Action, Cpus};

const MAX: &str = "cpu.max";
const MAX_BURST: &str = "cpu.max.burst";
const CFS_QUOTA: &str = "cpu.cfs_quota_us";
const CFS_PERIOD: &str = "cpu.cfs_period_us";
const CFS_BURST: &str = "cpu.cfs_burst_us";

/// The kernel's bounds, in microseconds.
const LEAST_RUNTIME: u64 = 1000;
const LONGEST_PERIOD: u64 = 1_000_000;

pub(in super::super) struct Quota;

impl Quota {
    /// The files for a quota on this very cgroup, which on v1 must be no less than any below it.
    pub(in super::super) fn on(dir: &Dir, cpus: Cpus) -> impl Iterator<Item = (Key, FileLimit)> {
        let present = Quota.files().iter().filter(|file| dir.has(file));
        present.map(move |file| ((dir.clone(), knob(file)), Action::Throttle { cpus }.into()))
    }
}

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

    /// A burst is lowered before the quota that must not be smaller than it. No step of a throttle
    /// or of its undoing allows more than the owner did.
    fn files(&self) -> &'static [&'static str] {
        &[MAX, CFS_QUOTA, CFS_PERIOD, MAX_BURST, CFS_BURST]
    }

    /// A v1 period goes back before a quota does, since the owner's quota in a shorter period would
    /// allow more. Where the owner has no quota that goes first, and then any period is harmless.
    fn turn(&self, file: &str, value: &str) -> Option<usize> {
        match file {
            CFS_QUOTA if parse::number(value).is_none() => Some(0),
            CFS_PERIOD => Some(1),
            MAX | CFS_QUOTA => Some(2),
            _ => self.files().iter().position(|&own| own == file),
        }
    }

    fn probe(&self, survey: &Survey<'_>) -> Finding {
        let how = survey.cpu_controller(CFS_QUOTA, MAX)?;
        if survey.root(survey.host.v1(Controller::Cpu)).is_some_and(|root| !root.has(CFS_QUOTA)) {
            let remedy = "use a kernel with CONFIG_CFS_BANDWIDTH";
            return Err(("the kernel has no CPU quotas".into(), remedy));
        }
        survey.enabled("cpu", survey.writable(survey.host.holding(Controller::Cpu), Ok(how)))
    }

    fn place(&self, action: Action, cgroup: &Cgroup, placing: &mut Placing<'_>) -> Placed {
        let (dir, is_v2) = cpu_dir(placing.host, cgroup)?;
        require_cpu_file(dir, if is_v2 { MAX } else { CFS_QUOTA })?;
        let cap = action.cpus().unwrap_or_default();
        let (families, cpus) = match is_v2 {
            true => (vec![vec![dir.clone()]], cap),
            false => v1_holders(dir, cap).map_err(|error| error.to_string())?,
        };
        let mut files = Vec::new();
        for family in families {
            // On v1 a period changes by way of a far lower quota, which a quota below forbids. So
            // a family stays with the period that it has.
            let period = match &family[..] {
                [top, _, ..] => {
                    placing.in_force.get(&(top.clone(), knob(CFS_QUOTA))).and_then(|it| it.period)
                }
                _ => placing.throttle_period,
            };
            let limit = FileLimit { action: Action::Throttle { cpus }, period, with_writes: false };
            for dir in family {
                let present =
                    self.files().iter().filter(|&&it| dir.has(it) || (is_v2 && it == MAX));
                files.extend(present.map(|file| ((dir.clone(), knob(file)), limit)));
            }
        }
        Ok(files)
    }

    fn value(
        &self,
        (dir, own): &Key,
        limit: FileLimit,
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
        let cap = limit.action.cpus().unwrap_or_default().0;
        let needed = (LEAST_RUNTIME as f64 / cap).round() as u64;
        let wanted = limit.period.map_or(LONGEST_PERIOD, |period| period.as_micros() as u64);
        let period = theirs.period.min(wanted).max(needed.min(LONGEST_PERIOD));
        let runtime = ((cap * period as f64).round() as u64).max(LEAST_RUNTIME);
        let ours = match own.file {
            MAX => format!("{runtime} {period}"),
            CFS_QUOTA => runtime.to_string(),
            _ => period.to_string(),
        };
        let is_lower = theirs.cpus().is_none_or(|cpus| cpus > runtime as f64 / period as f64);
        // A period that grows back to the owner's tightens, so it is written in that order, and not undone.
        let grows_back =
            own.file == CFS_PERIOD && dir.number(CFS_PERIOD).is_some_and(|it| it < period);
        Ok((is_lower && (ours != original || grows_back)).then_some(ours))
    }

    fn allowance(&self, dir: &Dir, file: &str, value: &str) -> Option<f64> {
        match file {
            MAX => linux::Quota::parse(value)?.cpus(),
            CFS_QUOTA => Some(parse::number(value)? as f64),
            CFS_PERIOD => Some(dir.number(CFS_QUOTA)? as f64 / parse::number(value)? as f64),
            _ => None,
        }
    }

    fn approach(&self, (dir, own): &Key, owners: Owners<'_>) -> Option<Result<(), FileError>> {
        let owners = |file| parse::number(&owners(knob(file)).ok()?);
        let (now, original) = (dir.quota(own.file == MAX_BURST)?, owners(own.file)?);
        let nearest = match own.file {
            CFS_QUOTA => original.min((tightest_above(dir)? * now.period as f64) as u64),
            CFS_PERIOD if original > now.period => {
                return lengthen_v1(dir, owners(CFS_QUOTA)?, original);
            }
            CFS_PERIOD => original.max((now.runtime? as f64 / tightest_above(dir)?).ceil() as u64),
            _ => original.min(now.runtime?),
        };
        (nearest != original).then(|| dir.write(own.file, &nearest.to_string()))
    }
}

/// v1 refuses a child a larger quota than its parent's, so a quota on a pod would keep its next
/// container from starting. The cap is therefore split among the topmost cgroups that hold
/// processes themselves. Any quota below one of those has to be lowered with it, and follows it in
/// its family.
fn v1_holders(dir: &Dir, cap: Cpus) -> Result<(Vec<Vec<Dir>>, Cpus), FileError> {
    let mut families = Vec::<Vec<Dir>>::new();
    for member in dir.subtree()? {
        if let Some(family) = families.iter_mut().find(|it| member.path.starts_with(&it[0].path)) {
            family.extend(member.quota(false).and_then(|quota| quota.runtime).map(|_| member));
        } else if !member.processes()?.is_empty() {
            families.push(vec![member]);
        }
    }
    let share = Cpus(cap.0 / families.len().max(1) as f64);
    // Under an owner's tighter quota ours is needless, and v1 would refuse it.
    families.retain(|family| tightest_above(&family[0]).is_none_or(|owners| owners > share.0));
    Ok((families, share))
}

/// Gives a cgroup its owner's longer period and quota, after a child has got a quota during the
/// throttle. Each step stays between what the child has and what the owner allows.
fn lengthen_v1(dir: &Dir, runtime: u64, period: u64) -> Option<Result<(), FileError>> {
    let most = (runtime as f64 / period as f64).min(tightest_above(dir).unwrap_or(f64::INFINITY));
    let below = dir.subtree().ok()?.into_iter().skip(1);
    let least = below.filter_map(|child| child.quota(false)?.cpus()).reduce(f64::max)?;
    let quota_in = |period: u64| (most * period as f64) as u64;
    let longer = |&from: &u64| {
        Some(period.min((quota_in(from) as f64 / least) as u64)).filter(|&next| next > from)
    };
    let periods = Vec::from_iter(std::iter::successors(dir.number(CFS_PERIOD), longer));
    let last = if most < runtime as f64 / period as f64 { quota_in(period) } else { runtime };
    (periods.last() == Some(&period)).then(|| {
        periods.into_iter().try_for_each(|step| {
            dir.write(CFS_PERIOD, &step.to_string())?;
            dir.write(CFS_QUOTA, &if step == period { last } else { quota_in(step) }.to_string())
        })
    })
}

/// The lowest v1 quota above `dir`, in CPUs.
fn tightest_above(dir: &Dir) -> Option<f64> {
    let quotas = dir.ancestors("/".as_ref()).map_while(|ancestor| ancestor.quota(false));
    quotas.filter_map(linux::Quota::cpus).reduce(f64::min)
}
