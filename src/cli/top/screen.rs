//! The terminal, for as long as `top` has it.

use std::io;

use ratatui::{DefaultTerminal, Frame};

/// Dropping it gives the terminal back as it was, and so does a panic.
pub(super) struct Screen(Option<DefaultTerminal>);

impl Screen {
    pub(super) fn enter() -> io::Result<Self> {
        // It exists first, so that a start that fails half way is undone too.
        let mut screen = Self(None);
        screen.0 = Some(ratatui::try_init()?);
        Ok(screen)
    }

    pub(super) fn draw(&mut self, draw: impl FnOnce(&mut Frame<'_>)) -> io::Result<()> {
        self.0.as_mut().map_or(Ok(()), |terminal| terminal.draw(draw).map(drop))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        if let Some(mut terminal) = self.0.take() {
            let _ = terminal.show_cursor();
            // Its own drop would panic on a terminal that has gone, trying to say so there.
            std::mem::forget(terminal);
        }
        let _ = ratatui::try_restore();
    }
}
