//! The terminal, for as long as `top` has it.

use std::io;
use std::mem::ManuallyDrop;

use ratatui::DefaultTerminal;

/// Dropping it gives the terminal back as it was, and so does a panic.
/// The terminal's own drop would panic if it has gone, trying to say so there.
pub(super) struct Screen(pub(super) ManuallyDrop<DefaultTerminal>);

impl Screen {
    pub(super) fn enter() -> io::Result<Self> {
        // A start that fails half way is undone too.
        let terminal = ratatui::try_init().inspect_err(|_| _ = ratatui::try_restore())?;
        Ok(Self(ManuallyDrop::new(terminal)))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = self.0.show_cursor();
        let _ = ratatui::try_restore();
    }
}
