//! Passwords and tokens, which come only from files and the environment.

use std::env::{self, VarError};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::{AUTHORIZATION, HeaderName, HeaderValue};

use crate::model::{Text, encoding};

const LARGEST_FILE: u64 = 1 << 20;

/// A secret or a CA file that cannot be used. It names the file or variable, and never its content.
#[derive(Debug, thiserror::Error)]
#[error("{}: {}", Text(origin), Text(cause))]
pub(crate) struct SetupError {
    origin: String,
    cause: String,
}

impl SetupError {
    pub(crate) fn new(origin: impl ToString, cause: impl ToString) -> Self {
        Self { origin: origin.to_string(), cause: cause.to_string() }
    }
}

/// One line of text. It has no `Debug`, `Display` or `Serialize`, so it cannot be printed.
pub(crate) struct Secret {
    text: String,
    /// The file or variable, for errors.
    origin: String,
}

impl Secret {
    pub(crate) fn from_file(path: &Path) -> Result<Self, SetupError> {
        let text = Self::read_file(path).map_err(|cause| SetupError::new(path.display(), cause))?;
        Self::new(&text, path.display().to_string())
    }

    pub(crate) fn from_variable(name: &str) -> Result<Self, SetupError> {
        let origin = format!("the environment variable {name}");
        match env::var(name) {
            Ok(text) => Self::new(&text, origin),
            Err(VarError::NotPresent) => Err(SetupError::new(origin, "it is not set")),
            Err(VarError::NotUnicode(_)) => Err(SetupError::new(origin, "it is not UTF-8")),
        }
    }

    /// The text of a file of secrets. Tasks run on this host as other users, and must not be able
    /// to read it.
    pub(crate) fn read_file(path: &Path) -> Result<String, String> {
        let unreadable = |error| format!("cannot read it: {error}");
        let (file, mut bytes) = (File::open(path).map_err(unreadable)?, Vec::new());
        if file.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.mode() & 0o006 != 0)
        {
            return Err(
                "it holds secrets, and any user can read or write it; run chmod 600 on it".into()
            );
        }
        file.take(LARGEST_FILE + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        if bytes.len() as u64 > LARGEST_FILE {
            return Err(format!("it is larger than {} MiB", LARGEST_FILE >> 20));
        }
        encoding::decode(&bytes).map_err(|error| error.to_string())
    }

    pub(crate) fn new(text: &str, origin: String) -> Result<Self, SetupError> {
        // Only the line's end goes, since a password may start or end with a space.
        match text.trim_end_matches(['\r', '\n']) {
            "" => Err(SetupError::new(origin, "it is empty")),
            text if text.contains(char::is_control) => {
                Err(SetupError::new(origin, "it must hold one line of text"))
            }
            text => Ok(Self { text: text.into(), origin }),
        }
    }
}

/// How a client says who it is. Like a [`Secret`], it cannot be printed.
#[derive(Clone)]
pub(crate) struct Login {
    header: HeaderValue,
    /// Each form in which a server might quote the secret back.
    forms: [String; 2],
}

impl Login {
    /// HTTP Basic.
    pub(crate) fn basic(user: &str, password: Secret) -> Result<Self, SetupError> {
        if user.contains(':') {
            return Err(SetupError::new("the user's name", "it must not hold a colon"));
        }
        Self::new("Basic", STANDARD.encode(format!("{user}:{}", password.text)), password)
    }

    /// HTTP Basic, from a secret that is `NAME:PASSWORD`.
    pub(crate) fn basic_pair(pair: Secret) -> Result<Self, SetupError> {
        match pair.text.split_once(':') {
            Some((user, password)) if !password.is_empty() => {
                Self::basic(user, Secret { text: password.into(), origin: pair.origin })
            }
            _ => Err(SetupError::new(pair.origin, "it must hold one line, NAME:SECRET")),
        }
    }

    pub(crate) fn bearer(token: Secret) -> Result<Self, SetupError> {
        Self::new("Bearer", token.text.trim().into(), token)
    }

    fn new(scheme: &str, credential: String, secret: Secret) -> Result<Self, SetupError> {
        let mut header = HeaderValue::try_from(format!("{scheme} {credential}"))
            .ok()
            .filter(|_| !credential.is_empty())
            .ok_or_else(|| SetupError::new(secret.origin, "it cannot go in an HTTP header"))?;
        header.set_sensitive(true);
        Ok(Self { header, forms: [credential, secret.text] })
    }

    pub(crate) fn header(&self) -> (HeaderName, HeaderValue) {
        (AUTHORIZATION, self.header.clone())
    }

    pub(super) fn redact(&self, text: String) -> String {
        self.forms.iter().fold(text, |text, form| text.replace(form, "***"))
    }
}
