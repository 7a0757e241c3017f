//! The ground truth that a simulated recording carries.

use serde::{Deserialize, Serialize};

use crate::model::Slot;
use crate::source::{Replay, TraceError};
use crate::trace::Line;

/// A second counts as harmed, or as stalled, beyond this share.
pub(crate) const TOLERATED: f64 = 0.1;

/// What no controller is shown.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Truth {
    /// The antagonists whose onset has come.
    pub(crate) guilty: Vec<Slot>,
    services: Vec<Loss>,
}

/// What revocable work has cost one service since the sample before.
#[derive(Serialize, Deserialize)]
struct Loss {
    slot: Slot,
    ipc_lost: f64,
    stall: f64,
}

impl Truth {
    pub(crate) const VERSION: u32 = 1;

    pub(crate) fn add_service(&mut self, slot: Slot, ipc_lost: f64, stall: f64) {
        let [ipc_lost, stall] = [ipc_lost, stall].map(|share| (share * 1e4).round() / 1e4);
        self.services.push(Loss { slot, ipc_lost, stall });
    }

    pub(super) fn harmed(&self) -> impl Iterator<Item = Slot> {
        let is_harm = |loss: &&Loss| loss.ipc_lost.max(loss.stall) > TOLERATED;
        self.services.iter().filter(is_harm).map(|loss| loss.slot)
    }

    /// Whether the checkpoint that `source` gave last starts a labelled trace.
    pub(crate) fn follows(source: &Replay) -> Result<bool, TraceError> {
        #[derive(Deserialize)]
        struct Header {
            slackwater_truth: Option<u64>,
        }
        match source.extras::<Header>()?.and_then(|header| header.slackwater_truth) {
            Some(version) if version != u64::from(Self::VERSION) => Err(source.error(format_args!(
                "its ground truth has format version {version}, and this release reads version {}; upgrade slackwater",
                Self::VERSION
            ))),
            version => Ok(version.is_some()),
        }
    }

    /// That of the sample which `source` gave last.
    pub(crate) fn read(source: &Replay) -> Result<Self, TraceError> {
        #[derive(Deserialize)]
        struct Labelled {
            truth: Truth,
        }
        match source.extras::<Line<Labelled>>()? {
            Some(Line::Sample(labelled)) => Ok(labelled.truth),
            _ => Err(source.error("this sample has no ground truth")),
        }
    }
}
