//! Who may call a master or an agent, and how a client says who it is.

use std::collections::BTreeSet;
use std::path::Path;

use axum::http::{HeaderMap, header};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use subtle::ConstantTimeEq;
use toml::Spanned;

use crate::cluster::access::{Access, Permission, Principal};
use crate::http::{Login, Secret, SetupError};
use crate::mesos::Role;
use crate::sidecar::Misuse;

/// From a file whose one line is `NAME:SECRET`.
pub(super) fn read_login(path: Option<&Path>) -> Result<Option<Login>, Misuse> {
    let login = path.map(|path| Login::basic_pair(Secret::from_file(path)?));
    login.transpose().map_err(|error| Misuse(error.to_string()))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(default)]
    principal: Vec<Spanned<Entry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    /// Of any type, since the error for a wrong one would quote it.
    secret: toml::Value,
    may: BTreeSet<Permission>,
    roles: Option<Vec<Role>>,
    #[serde(default)]
    users: Vec<String>,
}

/// The principals that a server knows. With none, it is open to root and to its own user.
#[derive(Clone, Default)]
pub(super) struct Credentials(Vec<(String, Principal)>);

impl Credentials {
    pub(super) fn read(path: Option<&Path>) -> Result<Self, Misuse> {
        let Some(path) = path else { return Ok(Self::default()) };
        Secret::read_file(path)
            .and_then(|text| Self::parse(&text))
            .map_err(|fault| Misuse(SetupError::new(path.display(), fault).to_string()))
    }

    /// An error gives its line by number only, since the line may hold a secret.
    fn parse(text: &str) -> Result<Self, String> {
        let at = |offset: usize, fault: &str| {
            let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
            format!("line {line}: {fault}")
        };
        let document: Document = toml::from_str(text)
            .map_err(|error| at(error.span().map_or(0, |span| span.start), error.message()))?;
        let mut credentials = Self::default();
        for entry in document.principal {
            let (start, Entry { name, secret, may, roles, users }) =
                (entry.span().start, entry.into_inner());
            let Some(secret) = secret.as_str().filter(|secret| !secret.is_empty()) else {
                return Err(at(start, "`secret` must be text in quotes, and not empty"));
            };
            if name.is_empty() || name.contains(':') {
                return Err(at(start, "`name` must not be empty, or hold a colon"));
            } else if credentials.0.iter().any(|(_, known)| known.name == name) {
                return Err(at(start, &format!("the principal '{name}' is listed twice")));
            }
            credentials.0.push((format!("{name}:{secret}"), Principal { name, may, roles, users }));
        }
        if credentials.is_open() {
            return Err("it lists no [[principal]]".into());
        }
        Ok(credentials)
    }

    pub(super) fn is_open(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a principal for agents in this process, whose secret nobody else learns.
    pub(super) fn admit_own_agents(&mut self) -> Option<Login> {
        if self.is_open() {
            return None;
        }
        let name = "embedded agents".to_owned();
        let pair = format!("{name}:{}", uuid::Uuid::new_v4());
        let login = Secret::new(&pair, name.clone()).and_then(Login::basic_pair).ok();
        let may = [Permission::Agent].into();
        self.0.push((pair, Principal { name, may, roles: None, users: Vec::new() }));
        login
    }

    /// `None` if the header is missing or wrong.
    pub(super) fn check(&self, headers: &HeaderMap) -> Option<Access> {
        if self.is_open() {
            return Some(Access::Open);
        }
        let pair = STANDARD.decode(credential(headers, "Basic")?).ok()?;
        let found = self.0.iter().find(|(known, _)| known.as_bytes().ct_eq(&pair).into());
        found.map(|(_, principal)| Access::As(principal.clone()))
    }
}

/// What follows `scheme` in an `Authorization` header.
pub(super) fn credential<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (given, credential) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then(|| credential.trim())
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    const OPS: &str = "[[principal]]\nname = 'ops'\nsecret = 'a:b'\nmay = ['read']\n";

    fn basic(pair: &str) -> HeaderMap {
        let value = format!("Basic {}", STANDARD.encode(pair)).parse().unwrap();
        HeaderMap::from_iter([(header::AUTHORIZATION, value)])
    }

    #[test]
    fn only_the_whole_secret_gives_access() {
        let credentials = Credentials::parse(OPS).unwrap();
        let check = |pair| credentials.check(&basic(pair));
        assert_eq!(check("ops:a:b").unwrap().principal(), Some("ops"));
        assert_eq!(["ops:a", "ops:a:bc", "ops:", ":"].map(check), [None, None, None, None]);
        assert_eq!(credentials.check(&HeaderMap::new()), None);
    }

    #[test]
    fn an_error_gives_the_line_and_never_the_secret() {
        for (text, cause) in [
            (OPS.replace("'a:b'", "8675309"), "line 1: `secret` must be text"),
            (OPS.replace("'a:b'", "8675309x"), "line 3: "),
            (OPS.replace("read", "reed"), "line 4: unknown variant `reed`"),
            (OPS.repeat(2), "line 5: the principal 'ops' is listed twice"),
            (String::new(), "no [[principal]]"),
        ] {
            let error = Credentials::parse(&text).err().unwrap();
            assert!(error.contains(cause) && !error.contains("8675309"), "{error}");
        }
    }

    #[test]
    fn a_file_that_anybody_can_read_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "\u{feff}ops:a:b\r\n").unwrap();
        let login = read_login(Some(file.path())).unwrap().unwrap();
        assert_eq!(HeaderMap::from_iter([login.header()]), basic("ops:a:b"));
        fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();
        assert!(read_login(Some(file.path())).err().unwrap().0.contains("chmod 600"));
    }
}
