//! No config may hold a secret, but the error for one that does must not copy it to a log.

use std::ops::Range;

const SECRET_ENDINGS: [&str; 5] = ["password", "passwd", "pass", "token", "secret"];

/// Stars out the likely secrets of a text that need not be valid TOML. Every byte keeps its place.
pub(super) fn without_secrets(toml: &str) -> String {
    let mut shown = String::with_capacity(toml.len());
    for line in toml.split_inclusive('\n') {
        let start = shown.len();
        shown.push_str(line);
        for secret in [secret_value(line), user_info(line)].into_iter().flatten() {
            let stars = "*".repeat(secret.len());
            shown.replace_range(start + secret.start..start + secret.end, &stars);
        }
    }
    shown
}

/// The rest of the line after the first key that names a secret, in a table or in a URL's query.
fn secret_value(line: &str) -> Option<Range<usize>> {
    let names_a_secret = |before: &str| {
        let key = before.trim_end().trim_end_matches(['"', '\'']);
        SECRET_ENDINGS.iter().any(|ending| {
            let tail = key.len().checked_sub(ending.len()).and_then(|start| key.get(start..));
            tail.is_some_and(|tail| tail.eq_ignore_ascii_case(ending))
        }) || key.ends_with("?p")
            || key.ends_with("&p")
    };
    let (equals, _) = line.match_indices('=').find(|(at, _)| names_a_secret(&line[..*at]))?;
    Some(equals + 1..line.trim_end().len())
}

/// A password may itself hold `@` or `/`, so this runs to the last `@`.
fn user_info(line: &str) -> Option<Range<usize>> {
    let start = line.find("://")? + "://".len();
    Some(start..start + line[start..].rfind('@')?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_go_wherever_they_stand_and_bytes_keep_their_places() {
        for line in [
            "password = hunter2 é\r\n",
            "sink = [{ kind = 'influx', \"Password\" = 'hunter2' }]",
            "sink.influx.api_token=hunter2",
            "url = 'http://mé:a@b/hunter2@localhost/'",
            "url = 'http://localhost/write?u=me&p=hunter2'",
            "url = 'http://é:hunter2@localhost/?pass=é@é'",
        ] {
            let shown = without_secrets(line);
            assert!(!shown.contains("hunter2") && shown.len() == line.len(), "{shown}");
        }
    }

    #[test]
    fn the_keys_that_say_where_a_secret_is_are_shown() {
        let toml = "password_file = 'a'\ntoken_variable = 'B'\nurl = 'http://localhost/'\n";
        assert_eq!(without_secrets(toml), toml);
    }
}
