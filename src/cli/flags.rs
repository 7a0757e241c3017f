//! `run --flags`. systemd drops every backslash when it splits a variable into words, that of a name
//! such as `a\x2db.slice` included, so the unit hands its flags over in one piece.

use std::ffi::OsString;

/// Replaces `--flags TEXT` with the words of the text.
pub(super) fn expand(arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let (mut arguments, mut expanded) = (arguments.into_iter().peekable(), Vec::<OsString>::new());
    while let Some(argument) = arguments.next() {
        let is_run = expanded.get(1).is_some_and(|command| command == "run");
        let text = match argument.to_str().filter(|_| is_run) {
            Some("--flags") => {
                arguments.next_if(|it| it.to_str().is_some()).and_then(|it| it.into_string().ok())
            }
            other => other.and_then(|it| it.strip_prefix("--flags=")).map(str::to_owned),
        };
        match text {
            Some(text) => expanded.extend(words(&text).into_iter().map(OsString::from)),
            None => expanded.push(argument),
        }
    }
    expanded
}

/// As systemd splits them, but for a backslash before an `x`, which stays.
fn words(text: &str) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        if quote.is_none() && character.is_ascii_whitespace() {
            words.extend(word.take());
            continue;
        }
        let word = word.get_or_insert_default();
        match character {
            '\\' if characters.peek() != Some(&'x') => word.extend(characters.next()),
            '\'' | '"' if quote.is_none() => quote = Some(character),
            _ if quote == Some(character) => quote = None,
            _ => word.push(character),
        }
    }
    words.extend(word);
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_escaped_name_keeps_its_backslash_however_it_is_written() {
        for text in [r"a\x2db", r"a\\x2db", r"'a\x2db'", r#" "a\x2d"b "#] {
            assert_eq!(words(text), [r"a\x2db"], "{text}");
        }
        assert_eq!(words(r#"--set 'a="b c"' d\ e '' 'f"#), ["--set", "a=\"b c\"", "d e", "", "f"]);
    }

    #[test]
    fn only_run_has_its_flags_expanded() {
        let expanded = |all: &[&str]| expand(all.iter().map(OsString::from));
        assert_eq!(expanded(&["s", "run", "--flags=-a b", "-c"]), ["s", "run", "-a", "b", "-c"]);
        assert_eq!(expanded(&["s", "run", "--flags", "", "--flags"]), ["s", "run", "--flags"]);
        assert_eq!(expanded(&["s", "replay", "--flags=a b"]), ["s", "replay", "--flags=a b"]);
    }
}
