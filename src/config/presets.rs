//! The files of `config/`, built in.

macro_rules! presets {
    ($($name:literal),+) => {
        /// Each preset's name and text.
        pub(crate) const PRESETS: &[(&str, &str)] = &[$(($name, include_str!(concat!("../../config/", $name, ".toml")))),+];
    };
}

presets!(
    "default",
    "serenity",
    "serenity-rolling",
    "serenity-assurance",
    "serenity-ips",
    "serenity-overload",
    "mesos-load",
    "koordlet",
    "cpi2",
    "kernel-only"
);
