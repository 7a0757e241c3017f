//! Compares configs, and searches for better ones.
