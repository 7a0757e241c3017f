//! Whether the API server answers, and how old the list of pods is.

use std::time::SystemTime;

use tokio::sync::watch;

use crate::model::ApiHealth;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Freshness {
    #[default]
    Unlisted,
    /// The watch is open, so each change is heard of.
    Current,
    StaleSince(SystemTime),
}

pub(crate) type Freshnesses = watch::Receiver<Freshness>;

impl Freshness {
    /// After a failure at `now`. Further failures make the list no younger.
    pub(super) fn missed(self, now: SystemTime) -> Self {
        if self == Self::Current { Self::StaleSince(now) } else { self }
    }

    pub(crate) fn health(self, now: SystemTime) -> ApiHealth {
        let list_age = match self {
            Self::Unlisted => None,
            Self::Current => Some(Default::default()),
            Self::StaleSince(since) => Some(now.duration_since(since).unwrap_or_default()),
        };
        ApiHealth { is_up: self == Self::Current, list_age }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_list_ages_from_the_first_failure_and_no_list_has_no_age() {
        let at = |secs| SystemTime::UNIX_EPOCH + Duration::from_secs(secs);
        let seen = |it: Freshness| {
            let ApiHealth { is_up, list_age } = it.health(at(100));
            (is_up, list_age.map(|age| age.as_secs()))
        };
        assert_eq!(seen(Freshness::Current), (true, Some(0)));
        assert_eq!(seen(Freshness::Current.missed(at(10)).missed(at(90))), (false, Some(90)));
        assert_eq!(seen(Freshness::Unlisted.missed(at(10))), (false, None));
    }
}
