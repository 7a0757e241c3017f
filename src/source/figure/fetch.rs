//! Gets a figure's text from an endpoint or a file.

use std::error::Error;
use std::fs::OpenOptions;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Instant, SystemTime};

use bytes::Bytes;
use humantime::format_duration;
use reqwest::StatusCode;
use rustix::fs::OFlags;
use tokio::task::spawn_blocking;

use super::FigureSettings;
use super::age::FileAge;
use crate::http::{Client, ClientOptions, HttpError, Login, Secret, SetupError, Url};
use crate::model::encoding;

const MAX_BYTES: usize = 16 << 20;

type Fetched<T = Bytes> = Result<T, Box<dyn Error + Send + Sync>>;

/// The client is made at the first read that can, so a CA file may appear after the start.
pub(super) struct Fetcher {
    client: Option<Client>,
    age: FileAge,
    largest_body: usize,
}

impl Default for Fetcher {
    fn default() -> Self {
        Self::up_to(MAX_BYTES)
    }
}

impl Fetcher {
    pub(super) fn up_to(largest_body: usize) -> Self {
        Self { client: None, age: FileAge::default(), largest_body }
    }

    /// The text, and when it was made, in seconds from `origin`.
    pub(super) async fn text(
        &mut self,
        settings: &FigureSettings,
        origin: Instant,
    ) -> Result<(String, f64), String> {
        let fetched = match settings.endpoint() {
            Some(url) => {
                self.get(url, settings).await.map(|bytes| (bytes, origin.elapsed().as_secs_f64()))
            }
            None => self.load(settings, origin).await,
        };
        fetched
            .map(|(bytes, made)| (encoding::decode(&bytes).unwrap_or_else(|it| it.lossy), made))
            .map_err(|error| error.to_string())
    }

    async fn load(&mut self, settings: &FigureSettings, origin: Instant) -> Fetched<(Bytes, f64)> {
        let (path, max_age) = (settings.file.clone().unwrap_or_default(), settings.max_age);
        let (bytes, modified) = spawn_blocking(move || read(&path)).await??;
        let (age, written) = self.age.given(modified, origin);
        if age > max_age {
            return Err(format!("it has not been written for {}", format_duration(max_age)).into());
        }
        Ok((bytes, written))
    }

    async fn get(&mut self, url: &Url, settings: &FigureSettings) -> Fetched {
        let client = match &mut self.client {
            Some(client) => client,
            absent => {
                let (url, settings, largest) = (url.clone(), settings.clone(), self.largest_body);
                absent.insert(spawn_blocking(move || client(url, settings, largest)).await??)
            }
        };
        let answer = client.get("", "text/plain;version=0.0.4").await;
        if matches!(answer, Err(HttpError::Status { code: StatusCode::UNAUTHORIZED, .. })) {
            // The token may have been replaced.
            self.client = None;
        }
        Ok(answer?)
    }
}

fn client(url: Url, settings: FigureSettings, largest_body: usize) -> Result<Client, SetupError> {
    let login = settings.token_file.map(|path| Login::bearer(Secret::from_file(&path)?));
    let options = ClientOptions {
        ca_file: settings.ca_file,
        login: login.transpose()?,
        timeout: settings.timeout,
        largest_body,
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

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::time::Duration;

    use super::super::Reducer;
    use super::*;
    use crate::config::Config;

    #[tokio::test]
    async fn a_rate_from_a_file_goes_by_when_the_file_was_written() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("orders.prom");
        let toml = format!(
            "figure = [{{ name = 'sold', executor = 'web', file = '{}', metric = 'm', statistic = 'rate', max_age = '30days' }}]",
            path.display()
        );
        let (_, settings) = Config::parse("test", &toml).unwrap().settings.figures.remove(0);
        let (mut fetcher, mut reducer) = (Fetcher::default(), Reducer::default());
        let (origin, now, mut rates) = (Instant::now(), SystemTime::now(), Vec::new());
        for (count, days_ago) in [(0, 2), (0, 2), (7 * 86_400, 1), (7 * 86_400, 1)] {
            std::fs::write(&path, format!("m {count}")).unwrap();
            let written = now - Duration::from_secs(days_ago * 86_400);
            File::options().write(true).open(&path).unwrap().set_modified(written).unwrap();
            let (text, made) = fetcher.text(&settings, origin).await.unwrap();
            rates.push(reducer.reduce(&text, "m", &settings, made).unwrap().map(f64::round));
        }
        assert_eq!(rates, [None, None, Some(7.0), None]);
    }
}
