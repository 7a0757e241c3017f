//! What an HTTP status from the master means for a session.

/// An error page may be long.
const LONGEST_BODY: usize = 300;

#[derive(Debug, PartialEq)]
pub(super) enum Recovery {
    Redirect(String),
    Retry,
    Fatal,
}

pub(super) fn recovery_for(status: u16, location: Option<&str>, is_subscribed: bool) -> Recovery {
    match status {
        307 | 308 => location.and_then(authority).map_or(Recovery::Retry, Recovery::Redirect),
        // A master that is starting has no routes yet, and then no leader.
        404 | 408 | 429 | 500 | 502..=599 => Recovery::Retry,
        // The master no longer knows the stream, as after its restart.
        400 | 403 if is_subscribed => Recovery::Retry,
        _ => Recovery::Fatal,
    }
}

pub(super) fn describe(status: u16, body: &str) -> String {
    match body.trim().chars().take(LONGEST_BODY).collect::<String>() {
        body if body.is_empty() => format!("status {status}"),
        body => format!("status {status}: {body}"),
    }
}

/// The `host:port` of `//host:port/path`. Mesos gives no scheme, but a proxy may add one.
fn authority(location: &str) -> Option<String> {
    let rest = location.strip_prefix("http:").unwrap_or(location).strip_prefix("//")?;
    let authority = rest.split('/').next()?;
    let (host, port) = authority.rsplit_once(':')?;
    let is_plain = host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:[]".contains(c));
    (is_plain && !host.is_empty() && port.parse::<u16>().is_ok()).then(|| authority.into())
}
