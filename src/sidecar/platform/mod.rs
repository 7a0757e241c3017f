//! Where executors come from, and how they are evicted.

pub(crate) enum Platform {
    Cgroups,
}
