//! An agent's containers.
