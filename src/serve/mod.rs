//! The embedded cluster over HTTP, with real processes.

mod node;
