//! Which mode and policy to run, when those that are asked for may be no good.

use crate::pipeline::Mode;
use crate::source::kubernetes::MODE_LABEL;

pub(super) struct Choice<C> {
    pub(super) mode: Mode,
    pub(super) config: C,
    /// The text of `config`. `None` if the operator has never given a good one.
    pub(super) policy: Option<String>,
    /// Why the policy that was asked for is not in force.
    pub(super) policy_fault: Option<String>,
    /// Why the mode that was asked for is not, where the policy's fault does not say.
    pub(super) mode_fault: Option<String>,
}

impl<C> Choice<C> {
    pub(super) fn is_refused(&self) -> bool {
        self.policy_fault.is_some() || self.mode_fault.is_some()
    }
}

/// What a node's label asks for. `default` is for a node without one.
pub(super) fn mode_of(label: Option<&str>, default: Mode) -> Result<Mode, String> {
    match label {
        None => Ok(default),
        Some("observe") => Ok(Mode::Observing),
        Some("measure") => Ok(Mode::Measuring),
        Some("enforce") => Ok(Mode::Enforcing),
        Some(other) => Err(format!("{MODE_LABEL} is `{other}`, not observe, measure or enforce")),
    }
}

/// Keeps the wanted mode before it takes the new policy. It never acts on a policy that the operator
/// did not give: with no good one it observes, under `fallback`.
pub(super) fn choose<C, E: std::fmt::Display>(
    wanted: Result<Mode, String>,
    new: Result<String, String>,
    kept: Option<&str>,
    load: impl Fn(Mode, &str) -> Result<C, E>,
    fallback: impl FnOnce() -> Result<C, E>,
) -> Result<Choice<C>, E> {
    let checked = |mode, text: &str| load(mode, text).map_err(|error| format!("{error:#}"));
    let in_mode = |mode| {
        let loaded = new.clone().and_then(|text| Ok((checked(mode, &text)?, text)));
        let (config, policy, policy_fault) = match (loaded, kept) {
            (Ok((config, text)), _) => (config, text, None),
            (Err(fault), Some(kept)) => (checked(mode, kept)?, kept.into(), Some(fault)),
            (Err(fault), None) => return Err(fault),
        };
        Ok(Choice { mode, config, policy: Some(policy), policy_fault, mode_fault: None })
    };
    let fault = match wanted.clone().and_then(in_mode) {
        Ok(choice) => return Ok(choice),
        Err(fault) => fault,
    };
    match in_mode(Mode::Observing) {
        Ok(choice) => Ok(Choice { mode_fault: Some(fault), ..choice }),
        Err(fault) => Ok(Choice {
            mode: Mode::Observing,
            config: fallback()?,
            policy: None,
            policy_fault: Some(fault),
            mode_fault: wanted.err(),
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::Mode::{Enforcing, Measuring, Observing};

    /// The mode, the policy, and whether each of the two is refused.
    fn chosen(label: &str, new: &str, kept: Option<&str>) -> (Mode, String, [bool; 2]) {
        let load = |mode, text: &str| match (mode, text) {
            (_, "bad") | (Measuring, "no audits") => Err("no good"),
            _ => Ok(text.to_owned()),
        };
        let it = choose(mode_of(Some(label), Enforcing), Ok(new.into()), kept, load, || {
            Ok(String::new())
        })
        .unwrap();
        (it.mode, it.config, [it.mode_fault.is_some(), it.policy_fault.is_some()])
    }

    #[test]
    fn a_bad_policy_leaves_the_old_one_and_the_mode_in_force() {
        assert_eq!(chosen("enforce", "new", Some("old")), (Enforcing, "new".into(), [false; 2]));
        assert_eq!(chosen("enforce", "bad", Some("old")), (Enforcing, "old".into(), [false, true]));
        let unfit = chosen("measure", "no audits", Some("old"));
        assert_eq!(unfit, (Measuring, "old".into(), [false, true]));
    }

    #[test]
    fn a_node_that_has_no_good_policy_only_observes() {
        for kept in [None, Some("bad")] {
            assert_eq!(chosen("enforce", "bad", kept), (Observing, String::new(), [false, true]));
        }
    }

    #[test]
    fn a_mode_that_is_misspelt_or_cannot_run_falls_back_to_observing() {
        assert_eq!(chosen("Enforce", "new", None), (Observing, "new".into(), [true, false]));
        let unfit = chosen("measure", "no audits", Some("no audits"));
        assert_eq!(unfit, (Observing, "no audits".into(), [true, false]));
        assert_eq!(mode_of(None, Measuring), Ok(Measuring));
    }
}
