//! The one place that changes the host. Each sample's wanted states become writes to cgroup files
//! and signals, and what came of them goes into the next sample.

pub(crate) mod cgroups;
mod enforcer;
mod holds;
mod isolation;
mod kill;
mod order;
mod restraint;
mod settings;

pub(crate) use self::enforcer::{Enforce, Enforcement, Enforcer};
pub(crate) use self::holds::{Hold, Holds, Lifted};
pub(crate) use self::isolation::{Isolation, Turnover};
pub(crate) use self::kill::EXIT_TIMEOUT;
pub(crate) use self::order::Progress;
pub(crate) use self::restraint::{Reprieve, Restraint};
pub(crate) use self::settings::{DemoteWith, EnforceSettings};
