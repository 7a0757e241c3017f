//! One way to serve HTTP, one to call it, and one login. The routes are with their owners.

mod client;
mod login;
mod runtime;
mod server;
#[cfg(test)]
mod tests;
mod url;

#[cfg(feature = "kubernetes")]
pub(crate) use self::client::root_cause;
pub(crate) use self::client::{Client, ClientOptions, HttpError, client_builder, error_text};
pub(crate) use self::login::{Login, Secret, SetupError};
pub(crate) use self::runtime::Runtime;
pub(crate) use self::server::{Connection, Server, ServerOptions};
pub(crate) use self::url::{Url, UrlSetting};

pub(crate) const JSON: &str = "application/json";
