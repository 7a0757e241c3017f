//! Addresses of servers. None holds a secret, so any may be logged or recorded.

use std::str::FromStr;

use crate::pipeline::{Raw, impl_value};

/// An `http://` or `https://` address with no user or password.
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub(crate) struct Url(reqwest::Url);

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
        // The parser would take `http:///metrics` for a host of that name.
        let (_, rest) = text.split_once("://").ok_or(SHAPE)?;
        let url = reqwest::Url::parse(text).map_err(|_| SHAPE)?;
        let is_sound = matches!(url.scheme(), "http" | "https") && !rest.starts_with(['/', '\\']);
        is_sound.then_some(Self(url)).ok_or(SHAPE)
    }
}

impl Url {
    pub(crate) fn is_tls(&self) -> bool {
        self.0.scheme() == "https"
    }

    pub(crate) fn has_query(&self) -> bool {
        self.0.query().is_some()
    }

    /// With `below` after its path, in place of its query.
    pub(super) fn join(&self, below: &str) -> String {
        let text = self.0.as_str();
        let base = text.split(['?', '#']).next().unwrap_or(text).trim_end_matches('/');
        if below.is_empty() { text.into() } else { format!("{base}{below}") }
    }
}

/// A config's `url`. Any text is taken and judged later, because an error at the key itself would
/// show its line, and a bad address is the very one that may hold a password.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct UrlSetting(Result<Url, &'static str>);

impl UrlSetting {
    /// Stands for the key in an error, which is then shown at the section's header.
    pub(crate) const UNSHOWN_KEY: &str = "";

    pub(crate) fn url(&self) -> Result<&Url, &'static str> {
        self.0.as_ref().map_err(|fault| *fault)
    }
}

impl_value!(
    UrlSetting,
    "an http:// or https:// address with no user or password",
    |raw| String::parse(raw).map(|text| Self(text.parse())),
    |it| it.url().ok().map(|url| Raw::Text(url.to_string()))
);
