//! The command and the library as a user meets them. Nothing here needs root or cgroups.

mod checking;
mod closed_loop;
mod command;
mod formats;
mod properties;
mod recordings;
mod scenarios;
mod simulating;
