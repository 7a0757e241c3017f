//! `tune`, and the tuning guide.
