//! What people look at: the report in a real browser, and `top` on a real terminal.

mod chromium;
mod page;
#[cfg(feature = "top")]
mod terminal;

use self::page::*;
#[cfg(feature = "top")]
use self::terminal::*;
use crate::case::cases;

#[cfg(feature = "top")]
cases![
    Host: the_page_is_read_and_explored,
    Host: top_plays_a_trace_and_gives_the_terminal_back,
    Host: top_follows_a_sidecar_and_ends_with_its_terminal,
    Host: a_report_shows_its_progress_on_a_terminal,
];
#[cfg(not(feature = "top"))]
cases![Host: the_page_is_read_and_explored];
