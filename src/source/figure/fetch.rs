//! Gets a figure's text from an endpoint or a file.

use std::error::Error;
use std::fs::OpenOptions;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use http_body_util::{BodyExt, Empty, Limited};
use humantime::format_duration;
use hyper::body::Bytes;
use hyper::{Request, Uri, header};
use hyper_util::rt::TokioIo;
use rustix::fs::OFlags;
use tokio::net::TcpStream;

use super::FigureSettings;

const MAX_BYTES: usize = 16 << 20;

type Fetched = Result<Vec<u8>, Box<dyn Error + Send + Sync>>;

pub(super) async fn text(settings: &FigureSettings) -> Result<String, String> {
    let bytes = match (&settings.url, settings.file.clone()) {
        (Some(url), _) => {
            let late =
                |_| Err(format!("no answer in {}", format_duration(settings.timeout)).into());
            tokio::time::timeout(settings.timeout, get(&url.0)).await.unwrap_or_else(late)
        }
        (None, path) => {
            let max_age = settings.max_age;
            let read =
                tokio::task::spawn_blocking(move || read(&path.unwrap_or_default(), max_age));
            read.await.unwrap_or_else(|error| Err(error.into()))
        }
    };
    bytes
        .map(|bytes| encoding_rs::UTF_8.decode(&bytes).0.into_owned())
        .map_err(|error| error.to_string())
}

/// An empty file is one that its writer has only just truncated.
pub(super) fn lone_number(text: &str) -> Result<Option<f64>, String> {
    let text = text.trim();
    // The text itself stays out of the log, in case the path names a file that is secret.
    let number = (!text.is_empty())
        .then(|| text.parse().map_err(|_| "it does not hold one number, such as 0.25".to_owned()));
    number.transpose()
}

/// One connection for each read. Redirects are not followed, and no proxy is used.
async fn get(url: &Uri) -> Fetched {
    let authority = url.authority().ok_or("the address has no host")?;
    let host = authority.host().trim_matches(['[', ']']);
    let stream = TcpStream::connect((host, authority.port_u16().unwrap_or(80))).await?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let request = Request::get(url.path_and_query().map_or("/", |path| path.as_str()))
        .header(header::HOST, authority.as_str())
        .header(header::ACCEPT, "text/plain;version=0.0.4")
        .body(Empty::<Bytes>::new())?;
    let exchange = async move {
        let response = sender.send_request(request).await?;
        if !response.status().is_success() {
            return Err(format!("it answers {}", response.status()).into());
        }
        Ok(Limited::new(response.into_body(), MAX_BYTES).collect().await?.to_bytes().into())
    };
    // The connection ends once the exchange has dropped its sender.
    tokio::join!(exchange, connection).0
}

fn read(path: &Path, max_age: Duration) -> Fetched {
    // Without this flag, opening a named pipe would wait for a writer for ever.
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(OFlags::NONBLOCK.bits().cast_signed())
        .open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.len() > MAX_BYTES as u64 {
        return Err(format!("it is not a regular file of at most {} MiB", MAX_BYTES >> 20).into());
    }
    if metadata.modified()?.elapsed().is_ok_and(|age| age > max_age) {
        return Err(format!("it has not been written for {}", format_duration(max_age)).into());
    }
    let mut bytes = Vec::new();
    file.take(MAX_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
