//! Kills everybody.

use super::worst;
use crate::pipeline::{Blueprint, Contention, Strategy, Wiring, settings, strategy_fn};

settings! {
    /// On any contention, kills every revocable executor that the guard's budget reaches to.
    pub struct KillAll() {}
}

impl Blueprint<dyn Strategy> for KillAll {
    fn build(self, _: &mut Wiring<'_>) -> Box<dyn Strategy> {
        strategy_fn(|frame, found, plan| {
            let Some(cause) = worst(found, Contention::share) else { return };
            for target in frame.targets() {
                plan.kill(target, Some(cause), format_args!("all revocable work goes"));
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::{Fixture, UNKNOWN};
    use super::*;
    use crate::model::ContentionKind;

    #[test]
    fn any_contention_kills_every_revocable_executor() {
        let kills = Fixture::new(ContentionKind::Load, KillAll::new()).kills(&[UNKNOWN]);
        assert_eq!(kills, ["old", "middle", "young"]);
    }
}
