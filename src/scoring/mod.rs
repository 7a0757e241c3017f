//! What the simulator and the tuner share: the ground truth, alarms held against it, and the means
//! to run and tabulate many configs.

mod alarms;
pub(crate) mod parallel;
mod table;
mod truth;

pub(crate) use self::alarms::{AlarmScorer, Alarms};
pub(crate) use self::table::{row, table};
pub(crate) use self::truth::{TOLERATED, Truth};
