//! The kinds of limit, one to a file.

mod freeze;
mod quota;
mod weight;

pub(super) use self::freeze::{Freeze, thaw_v1};
use self::quota::Quota;
use self::weight::Weight;
use super::kind::{Kind, Knob};
use crate::model::Action;

pub(super) const KINDS: [&dyn Kind; 3] = [&Weight, &Quota, &Freeze];

pub(super) fn kind_of(action: Action) -> Option<&'static dyn Kind> {
    match action {
        Action::Demote => Some(&Weight),
        Action::Throttle { .. } => Some(&Quota),
        Action::Freeze => Some(&Freeze),
        Action::Release | Action::Kill => None,
    }
}

pub(super) fn knob_named(name: &str) -> Option<Knob> {
    let knobs = |kind: &'static dyn Kind| kind.files().iter().map(move |&file| Knob { kind, file });
    KINDS.into_iter().flat_map(knobs).find(|knob| knob.file == name)
}
