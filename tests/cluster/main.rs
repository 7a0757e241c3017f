//! The embedded cluster over real HTTP, with real processes and real Mesos clients.
//!
//! As root, after `.ci/install`: `cargo test --test cluster -- --test-threads 6`.

mod rig;

mod quota_consumption;
