//! A config's errors, each with its place.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::Serialize;

use super::secrets::without_secrets;
use crate::model::Text;
use crate::trace::ConfigText;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// Bytes of the file.
    Span(Range<usize>),
    /// The argument of the nth `--set`.
    Override(usize),
}

/// Gathers errors, so that all can be shown at once.
#[derive(Debug, Default)]
pub(crate) struct Errors(Vec<(Place, Diagnostic)>);

impl Errors {
    pub(crate) fn add(&mut self, place: &Place, message: impl Into<String>, help: Option<String>) {
        self.0.push((
            place.clone(),
            Diagnostic { message: message.into(), help, ..Default::default() },
        ));
    }

    /// Adds an error with lines that show what happened.
    pub(crate) fn add_with_notes(&mut self, place: &Place, message: String, notes: Vec<String>) {
        self.0.push((place.clone(), Diagnostic { message, notes, ..Default::default() }));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn has(&self, place: &Place) -> bool {
        self.0.iter().any(|error| error.0 == *place)
    }

    pub(crate) fn finish(mut self, text: &ConfigText) -> ConfigError {
        self.0.sort_by_key(|(place, ..)| match place {
            Place::Span(span) => (0, span.start),
            Place::Override(index) => (1, *index),
        });
        self.0.dedup();
        // Counted on from the error before, since a file that is not TOML has one on every line.
        let (mut counted, mut line, mut column) = (0, 1, 1);
        let diagnostic = |(place, unplaced)| match place {
            Place::Span(span) => {
                let span = text.toml.floor_char_boundary(span.start)
                    ..text.toml.ceil_char_boundary(span.end);
                for character in text.toml[counted..span.start].chars() {
                    (line, column) =
                        if character == '\n' { (line + 1, 1) } else { (line, column + 1) };
                }
                counted = span.start;
                let (line, column, span) = (Some(line), Some(column), Some(span));
                Diagnostic { file: text.name.clone(), line, column, span, ..unplaced }
            }
            Place::Override(index) => {
                let file = format!("--set {}", without_secrets(&text.overrides[index]));
                Diagnostic { file, ..unplaced }
            }
        };
        let diagnostics = self.0.into_iter().map(diagnostic).collect();
        ConfigError { diagnostics, toml: without_secrets(&text.toml) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Diagnostic {
    file: String,
    pub(super) line: Option<usize>,
    pub(super) column: Option<usize>,
    pub(super) message: String,
    pub(super) help: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
    #[serde(skip)]
    span: Option<Range<usize>>,
}

impl Diagnostic {
    /// On one line, for an error about one file that is told at the line of another.
    pub(super) fn in_short(&self) -> String {
        let line = self.line.map(|line| format!(": line {line}")).unwrap_or_default();
        format!("{}{line}: {}", self.file, self.message)
    }
}

/// Everything that is wrong with a config. It displays each error under its line of the file.
#[derive(Clone, Debug, thiserror::Error)]
pub struct ConfigError {
    pub(crate) diagnostics: Vec<Diagnostic>,
    toml: String,
}

impl ConfigError {
    pub(super) fn about_file(file: &str, message: &str, help: Option<&str>) -> Self {
        let (file, message, help) = (file.into(), message.into(), help.map(Into::into));
        let diagnostics = vec![Diagnostic { file, message, help, ..Diagnostic::default() }];
        Self { diagnostics, toml: String::new() }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// A file that is not TOML at all has an error on every line.
        const MOST_SHOWN: usize = 100;
        for (number, diagnostic) in self.diagnostics.iter().take(MOST_SHOWN).enumerate() {
            let (file, message) = (Text(&diagnostic.file).to_string(), Text(&diagnostic.message));
            let title = match diagnostic.span {
                Some(_) => message.to_string(),
                None => format!("{file}: {message}"),
            };
            let snippet = diagnostic.span.clone().map(|span| {
                Snippet::source(&self.toml)
                    .path(&file)
                    .annotation(AnnotationKind::Primary.span(span))
            });
            let help =
                diagnostic.help.as_ref().map(|help| Level::HELP.message(Text(help).to_string()));
            let notes =
                diagnostic.notes.iter().map(|note| Level::NOTE.message(Text(note).to_string()));
            let title = Level::ERROR.primary_title(title);
            let report = [title.elements(snippet).elements(notes).elements(help)];
            let gap = if number == 0 { "" } else { "\n\n" };
            write!(f, "{gap}{}", Renderer::plain().render(&report))?;
        }
        match self.diagnostics.len().checked_sub(MOST_SHOWN) {
            Some(more @ 1..) => write!(f, "\n\nand {more} more errors"),
            _ => Ok(()),
        }
    }
}
