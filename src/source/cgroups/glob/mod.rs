pub(crate) use crate::linux::Glob;
