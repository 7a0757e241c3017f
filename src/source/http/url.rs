//! Addresses of servers. None holds a secret, so any may be logged or recorded.

use std::fmt;
use std::str::FromStr;

use hyper::Uri;

use crate::pipeline::{Raw, Value};

/// An `http://` or `https://` address with no user or password.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Url(Uri);

/// The error never quotes the text. clap's own message would, so parse a flag after clap has.
impl FromStr for Url {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const SHAPE: &str = "the address must be http://HOST[:PORT][/PATH], or the same with https";
        // A password may hold a slash, which would put its `@` in what looks like the path.
        if text.contains('@') {
            return Err(
                "the address must not hold a user or a password, which come from a file or the environment; write any other @ as %40",
            );
        }
        let uri: Uri = text.parse().map_err(|_| SHAPE)?;
        let authority = uri.authority().ok_or(SHAPE)?;
        let has_sound_port = authority.as_str() == authority.host() || authority.port().is_some();
        let is_http = matches!(uri.scheme_str(), Some("http" | "https"));
        (is_http && has_sound_port && !authority.host().is_empty())
            .then_some(Self(uri))
            .ok_or(SHAPE)
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Url {
    pub(crate) fn is_tls(&self) -> bool {
        self.0.scheme_str() == Some("https")
    }

    pub(crate) fn has_query(&self) -> bool {
        self.0.query().is_some()
    }

    /// A name or an IP address, with no brackets.
    pub(super) fn host(&self) -> &str {
        self.0.host().unwrap_or_default().trim_matches(['[', ']'])
    }

    pub(super) fn port(&self) -> u16 {
        self.0.port_u16().unwrap_or(if self.is_tls() { 443 } else { 80 })
    }

    pub(super) fn authority(&self) -> &str {
        self.0.authority().map_or("", |authority| authority.as_str())
    }

    /// What goes in the request line.
    pub(super) fn target(&self, below: &str) -> String {
        match (below, self.0.query()) {
            ("", Some(query)) => format!("{}?{query}", self.0.path()),
            ("", None) => self.0.path().into(),
            _ => format!("{}{below}", self.0.path().trim_end_matches('/')),
        }
    }
}

/// A config's `url`. Any text is taken and judged later, because an error at the key itself would
/// show its line, and a bad address is the very one that may hold a password.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Address(Result<Url, &'static str>);

impl Address {
    /// Stands for the key in an error, which is then shown at the section's header.
    pub(crate) const UNSHOWN_KEY: &str = "";

    pub(crate) fn url(&self) -> Result<&Url, &'static str> {
        self.0.as_ref().map_err(|fault| *fault)
    }
}

impl Value for Address {
    fn expected() -> String {
        "an http:// or https:// address with no user or password".into()
    }

    fn parse(raw: &Raw) -> Option<Self> {
        String::parse(raw).map(|text| Self(text.parse()))
    }

    fn to_raw(&self) -> Option<Raw> {
        self.url().ok().map(|url| Raw::Text(url.to_string()))
    }
}
