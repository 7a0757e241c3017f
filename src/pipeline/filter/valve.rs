//! The operator's switch on one signal.

use crate::pipeline::{Blueprint, Filter, SignalName, Wiring, filter_fn, settings};

settings! {
    /// Passes a signal while it is open. `slackwater pause --valve NAME` closes it and `resume
    /// --valve NAME` opens it, however often either is said. A plain `pause` closes every valve for
    /// as long as it lasts.
    pub struct Valve(
        /// The signal to pass.
        input: SignalName,
    ) {
        /// Whether it is open until the operator says otherwise.
        open: bool = true,
    }
}

impl Blueprint<dyn Filter> for Valve {
    fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn Filter> {
        let input = wiring.signal("input", self.input);
        let name = wiring.valve(self.open);
        filter_fn(move |frame, out| {
            let open = frame.switches.is_open(&name, self.open);
            frame.gate(input, open && !frame.is_paused(), out);
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Command;
    use crate::pipeline::testing::Node;

    fn passes(valve: Valve, commands: &[&[Command]]) -> Vec<bool> {
        let (mut node, web) = Node::with_filter(valve);
        let pass = |commands: &&[Command]| {
            node.sample.commands.extend_from_slice(commands);
            node.set(web, 1.0).step().value(web, "out").is_some()
        };
        commands.iter().map(pass).collect()
    }

    fn turn(open: bool) -> Command {
        Command::Valve { name: "out".into(), open }
    }

    #[test]
    fn open_disable_enable_is_pass_stop_pass() {
        let commands: [&[Command]; 3] = [&[], &[turn(false)], &[turn(true)]];
        assert_eq!(passes(Valve::new("x"), &commands), [true, false, true]);
    }

    #[test]
    fn it_is_a_switch_and_not_a_counter() {
        let commands: [&[Command]; 3] = [&[], &[turn(true), turn(true)], &[turn(false)]];
        assert_eq!(passes(Valve::new("x").open(false), &commands), [false, true, false]);
    }

    #[test]
    fn resuming_does_not_open_a_valve_that_was_closed_by_name() {
        use Command::{Pause, Resume};
        let commands: [&[Command]; 4] = [&[Pause], &[Resume], &[turn(false), Pause], &[Resume]];
        assert_eq!(passes(Valve::new("x"), &commands), [false, true, false, false]);
    }
}
