//! The ladder's keys.

use std::time::Duration;

use crate::model::Glob;
use crate::pipeline::{
    Count, Fraction, NonNegative, Positive, PositiveCount, Raw, Share, SignalName, Value, choice,
    settings,
};

choice! {
    /// How the ladder decides whom to act on.
    #[non_exhaustive]
    pub enum Blame {
        /// Every revocable executor that is busy.
        Busy = "busy",
        /// Those whom probes show to be guilty.
        Experiment = "experiment",
    }
}

settings! {
    /// With `blame = "experiment"` it [measures what revocable work costs production](attribution.md), finds
    /// the jobs at fault and gives them the loosest limit that keeps `budget`.
    /// With `blame = "busy"`, and for contentions of the whole node, it throttles every busy revocable
    /// executor, and freezes them if the harm remains. Once production is well it releases them in steps,
    /// and kills one whose release keeps bringing the harm back. Harm that goes on while they are frozen
    /// is not theirs. A limit that fails convicts nobody. Where nothing is applied it goes no further than
    /// the throttle. Memory contentions are ignored.
    pub struct Ladder() {
        /// How it decides whom to act on.
        blame: Blame = Blame::Busy,
        /// The share of its speed that a production executor may lose to revocable work. This key and the
        /// next nine are for `experiment`.
        budget: Share = Share(0.05),
        /// The same for the executors that match a glob. Of several matches the least counts. It overrules a pod's annotation.
        budget_for: Option<BudgetsByGlob> = None,
        /// The `cpu_stall` that a guilty job's limit leaves to production. It is far
        /// below the budget, since a little waiting does much to a tail latency.
        max_wait: Share = Share(0.0025),
        /// The share of revocable work that may go on audits, and on searches that convict nobody.
        probe_budget: Share = Share(0.01),
        /// A guilty job whose limit has stayed below this share of its demand is killed. 0 never kills.
        kill_below: Fraction = Fraction(0.05),
        /// For how long it must have stayed there.
        kill_after: Duration = Duration::from_secs(600),
        /// Moves jobs off a victim's cores, and then off its L3 caches, [before their CPU time is limited](limits.md).
        steer: bool = true,
        /// Caps their traffic on a disk for which production waits.
        cap_disk: bool = true,
        /// Takes page cache from them when production loses its own.
        cap_memory: bool = true,
        /// Tries fewer cache ways and less memory bandwidth in place of a throttle, through resctrl.
        cap_cache: bool = false,
        /// The tightest throttle, in CPUs.
        throttle: Positive = Positive(0.01),
        /// An executor that uses no CPU, or fewer CPUs than this, is left alone.
        min_usage: NonNegative = NonNegative(0.05),
        /// The CPU use to go by.
        usage: SignalName = SignalName::from("cpu_usage"),
        /// How long harm must go on under a throttle before a freeze, and under a freeze before a
        /// release. An experiment allows for harm that takes about this long to fade. Make it longer than the lag of the slowest signal.
        patience: Duration = Duration::from_secs(2),
        /// A freeze becomes a throttle again on the first sample after this long.
        max_freeze: Duration = Duration::from_secs(10),
        /// How long production must be well before the first step of a release. An experiment loosens a limit
        /// no more often than this.
        hold: Duration = Duration::from_secs(5),
        /// The longest that relapses make the hold.
        max_hold: Duration = Duration::from_secs(300),
        /// Throttles between the first one and full release, at most 16. The last is half of what the
        /// executor used, the one before a quarter, and so on.
        steps: Count = Count(2),
        /// The time between two steps.
        step_every: Duration = Duration::from_secs(2),
        /// Harm this soon after a step is a relapse of those who took it.
        relapse_within: Duration = Duration::from_secs(30),
        /// The relapse on which a `busy` executor is killed. Beyond the first, a relapse counts only if the
        /// executor was let go alone, and holding it down again was seen to end the harm.
        kill_on_relapse: PositiveCount = PositiveCount(4),
        /// An executor that has been free this long has its relapses forgotten. Harm that a freeze did
        /// not cure is tested again after this long, or as soon as it doubles.
        forget_after: Duration = Duration::from_secs(600),
    }
}

/// A budget for each of some production executors.
#[derive(Clone, Debug, PartialEq)]
pub struct BudgetsByGlob(pub(super) Vec<(Glob, Share)>);

impl Value for BudgetsByGlob {
    fn expected() -> String {
        "a table of globs and shares above 0 and at most 1, such as { \"prod/db\" = 0.02 }".into()
    }

    fn parse(raw: &Raw) -> Option<Self> {
        let Raw::Table(pairs) = raw else { return None };
        let budgets =
            pairs.iter().map(|(glob, budget)| Some((glob.parse().ok()?, Share::parse(budget)?)));
        budgets.collect::<Option<_>>().map(Self)
    }

    fn to_raw(&self) -> Option<Raw> {
        let pairs = self.0.iter().map(|(glob, budget)| (glob.text.clone(), Raw::Number(budget.0)));
        Some(Raw::Table(pairs.collect()))
    }
}
