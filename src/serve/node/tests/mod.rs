//! Nodes with real processes, as process groups. They need neither root nor cgroups.

mod correcting;
mod launching;
mod recovering;
mod rig;
