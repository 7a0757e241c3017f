//! Gets a figure's text from an endpoint or a file.

use std::error::Error;
use std::fs::OpenOptions;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::SystemTime;

use bytes::Bytes;
use humantime::format_duration;
use hyper::StatusCode;
use rustix::fs::OFlags;
use tokio::task::spawn_blocking;

use super::FigureSettings;
use super::age::FileAge;
use crate::source::http::{Client, ClientOptions, HttpError, Login, Secret, SetupError, Url};

const MAX_BYTES: usize = 16 << 20;

type Fetched<T = Bytes> = Result<T, Box<dyn Error + Send + Sync>>;

/// The client is made at the first read that can, so a CA file may appear after the start.
#[derive(Default)]
pub(super) struct Fetcher(Option<Client>, FileAge);

impl Fetcher {
    pub(super) async fn text(&mut self, settings: &FigureSettings) -> Result<String, String> {
        let bytes = match settings.endpoint() {
            Some(url) => self.get(url, settings).await,
            None => self.load(settings).await,
        };
        bytes
            .map(|bytes| encoding_rs::UTF_8.decode(&bytes).0.into_owned())
            .map_err(|error| error.to_string())
    }

    async fn load(&mut self, settings: &FigureSettings) -> Fetched {
        let (path, max_age) = (settings.file.clone().unwrap_or_default(), settings.max_age);
        let (bytes, modified) = spawn_blocking(move || read(&path)).await??;
        if self.1.given(modified) > max_age {
            return Err(format!("it has not been written for {}", format_duration(max_age)).into());
        }
        Ok(bytes)
    }

    async fn get(&mut self, url: &Url, settings: &FigureSettings) -> Fetched {
        let client = match &mut self.0 {
            Some(client) => client,
            absent => {
                let (url, settings) = (url.clone(), settings.clone());
                absent.insert(spawn_blocking(move || client(url, settings)).await??)
            }
        };
        let answer = client.get("", "text/plain;version=0.0.4").await;
        if matches!(answer, Err(HttpError::Status { code: StatusCode::UNAUTHORIZED, .. })) {
            // The token may have been replaced.
            self.0 = None;
        }
        Ok(answer?)
    }
}

fn client(url: Url, settings: FigureSettings) -> Result<Client, SetupError> {
    let login = settings.token_file.map(|path| Login::bearer(Secret::from_file(&path)?));
    let options = ClientOptions {
        ca_file: settings.ca_file,
        login: login.transpose()?,
        timeout: settings.timeout,
        largest_body: MAX_BYTES,
    };
    Client::new(url, options)
}

/// An empty file is one that its writer has only just truncated.
pub(super) fn lone_number(text: &str) -> Result<Option<f64>, String> {
    let text = text.trim();
    // The text itself stays out of the log, in case the path names a file that is secret.
    let number = (!text.is_empty())
        .then(|| text.parse().map_err(|_| "it does not hold one number, such as 0.25".to_owned()));
    number.transpose()
}

fn read(path: &Path) -> Fetched<(Bytes, SystemTime)> {
    // Without this flag, opening a named pipe would wait for a writer for ever.
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(OFlags::NONBLOCK.bits().cast_signed())
        .open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.len() > MAX_BYTES as u64 {
        return Err(format!("it is not a regular file of at most {} MiB", MAX_BYTES >> 20).into());
    }
    let mut bytes = Vec::new();
    file.take(MAX_BYTES as u64).read_to_end(&mut bytes)?;
    Ok((bytes.into(), metadata.modified()?))
}
