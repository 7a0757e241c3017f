//! What a pipeline has to say about a sample.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::{Action, Approx, Class, Cpus, ExecutorId, Slot, Slowdown, Status};

/// One thing that was found, decided or learnt.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Event {
    /// An executor has left.
    Departure(Presence),
    /// An executor is new.
    Arrival(Presence),
    /// A detector found harm.
    Contention(Report),
    /// Who may be behind a contention, or who was found to be.
    Attribution(Attribution),
    /// The wanted state of an executor changed, or its kill is repeated.
    Correction(Correction),
    /// A correction was carried out, or could not be.
    Outcome(Outcome),
    /// Whether a correction helped.
    Verdict(Verdict),
    /// A slowdown is measured anew, or a limit has changed it.
    Slowdown(Slowdown),
    /// CPUs on offer to further revocable work.
    Estimate {
        /// How many.
        cpus: Cpus,
    },
    /// Something else that an operator should know.
    Notice(Notice),
}

impl Event {
    /// The value of `event` in JSON output.
    pub fn name(&self) -> &'static str {
        match self {
            Event::Departure(_) => "departure",
            Event::Arrival(_) => "arrival",
            Event::Contention(_) => "contention",
            Event::Attribution(_) => "attribution",
            Event::Correction(_) => "correction",
            Event::Outcome(_) => "outcome",
            Event::Verdict(_) => "verdict",
            Event::Slowdown(_) => "slowdown",
            Event::Estimate { .. } => "estimate",
            Event::Notice(_) => "notice",
        }
    }
}

/// An executor that comes or goes.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Presence {
    /// Its name.
    pub executor: ExecutorId,
    /// Its class.
    pub class: Class,
}

/// What a contention is about, which fixes the unit of its severity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ContentionKind {
    /// A signal fell. Severity is the fraction lost, times the detector's factor.
    Drop,
    /// A signal fell. Severity is the fall beyond the threshold, in the signal's own unit.
    AbsoluteDrop,
    /// The node is too busy. Severity is the CPUs above the threshold.
    Cpu,
    /// The load average is too high. Severity is the load above the threshold.
    Load,
    /// A signal misses its target. Severity is the miss, in the signal's own unit.
    Target,
    /// Memory is short. Severity is the bytes to free.
    Memory,
}

/// The measurement behind a contention or a correction.
#[derive(Clone, Debug, PartialEq, Serialize, derive_more::Display)]
#[display("{} is {} against {} [{detector}]", self.subject(), Approx(*value), Approx(*baseline))]
#[non_exhaustive]
pub struct Evidence {
    /// The detector that made it.
    pub detector: Arc<str>,
    /// Who is harmed; `None` for the node as a whole.
    pub victim: Option<ExecutorId>,
    /// The signal that shows it.
    pub signal: Arc<str>,
    /// What the signal should be: its earlier level, or its threshold.
    pub baseline: f64,
    /// What it is.
    pub value: f64,
}

impl Evidence {
    /// The signal and whose it is, as in `ipc of web`.
    pub(crate) fn subject(&self) -> impl fmt::Display {
        fmt::from_fn(|f| match &self.victim {
            Some(victim) => write!(f, "{} of {victim}", self.signal),
            None => write!(f, "{} of the node", self.signal),
        })
    }
}

/// A contention, with its names spelled out.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// What was measured.
    #[serde(flatten)]
    pub evidence: Evidence,
    /// How bad it is, in the unit that `kind` gives, if the detector knows.
    pub severity: Option<f64>,
    /// What it is about.
    pub kind: ContentionKind,
}

/// How far the question of who causes a contention has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Finding {
    /// The suspects are ranked, and cannot be tested.
    Unverified,
    /// They are ranked, and probes begin.
    Probing,
    /// Probes have shown that the one suspect named causes it.
    Guilty,
    /// They have shown that no revocable work does.
    Nobody,
    /// They have ended without showing either.
    Inconclusive,
}

/// A revocable executor that may cause a contention.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Suspect {
    /// Its name.
    pub executor: ExecutorId,
    /// Its share of the suspicion, from 0 to 1. It orders the suspects, and is no probability.
    pub suspicion: f64,
    /// What speaks against it.
    pub reason: String,
}

/// A step in finding out who causes a contention.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Attribution {
    /// What is known now.
    pub finding: Finding,
    /// At most ten, the most suspicious first.
    pub suspects: Vec<Suspect>,
    /// Why that is the finding.
    pub reason: String,
    /// The strategy that made it.
    pub strategy: Arc<str>,
    /// The harm in question.
    pub evidence: Evidence,
}

/// A decision about one revocable executor.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Correction {
    /// What to do.
    #[serde(flatten)]
    pub action: Action,
    /// To whom.
    pub target: ExecutorId,
    /// The target's slot.
    #[serde(skip)]
    pub slot: Slot,
    /// Why, in a sentence that includes the evidence.
    pub reason: String,
    /// The strategy that asked for it, if one did.
    pub strategy: Option<Arc<str>>,
    /// The harm that it answers. A precaution or a release has none.
    pub evidence: Option<Evidence>,
    /// It orders again a kill that was ordered before, or a limit that outlasts a release.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub repeat: bool,
    /// It starts or ends a brief pause that only measures, and says nothing against its target.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub probe: bool,
}

/// What became of a correction on the host.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The correction's action.
    #[serde(flatten)]
    pub action: Action,
    /// Its target.
    pub target: ExecutorId,
    /// How it went.
    pub status: Status,
    /// What was written, or why it failed.
    pub detail: String,
    /// The correction was a probe.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub probe: bool,
}

/// Whether the victim was better off after a correction.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// The correction's action.
    #[serde(flatten)]
    pub action: Action,
    /// Its target.
    pub target: ExecutorId,
    /// The index of the sample that made the correction.
    pub correction_index: u64,
    /// Whether the signal came at least half way back. `None` if it was not seen again.
    pub helped: Option<bool>,
    /// The signal afterwards.
    pub value_after: Option<f64>,
    /// The correction's evidence.
    pub evidence: Evidence,
}

/// A change of state that is neither a contention nor a correction.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Notice {
    /// What sort of change.
    pub kind: NoticeKind,
    /// The executor concerned, if there is one.
    pub executor: Option<ExecutorId>,
    /// The change, in a sentence.
    pub message: String,
}

/// Declares an enum with a list of its variants, from which none can be left out.
macro_rules! listed {
    ($(#[$attribute:meta])* pub enum $name:ident { $($(#[$doc:meta])* $variant:ident,)* }) => {
        $(#[$attribute])*
        pub enum $name { $($(#[$doc])* $variant,)* }

        impl $name {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant),*];
        }
    };
}

listed! {
    /// The sorts of [`Notice`].
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
    #[serde(rename_all = "snake_case")]
    #[non_exhaustive]
    pub enum NoticeKind {
        /// A stage accepts a lasting change as the new normal.
        Rebaselined,
        /// A detector has stopped getting values for an executor.
        BlindSpot,
        /// The guard refused a request.
        Refused,
        /// A demotion is lifted.
        Undemoted,
        /// An executor is still there long after its kill was ordered.
        KillLapsed,
        /// A limit could not be put in force, or every limit was lifted after a stall.
        Unprotected,
        /// The host has no limit on the resource in dispute, so CPU time is limited in its place.
        Fallback,
        /// Memory is short, and no kill would free enough to help.
        Unrelieved,
        /// An operator's command or a reload took effect.
        Operator,
    }
}
