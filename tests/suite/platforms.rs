//! The flags of the platforms.
