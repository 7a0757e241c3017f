use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use reqwest::StatusCode;
use tempfile::NamedTempFile;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::*;

/// Answers one request with `reply`, and gives back the request.
async fn server(path: &str, reply: &'static str) -> (Url, JoinHandle<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}{path}", listener.local_addr().unwrap()).parse().unwrap();
    let received = tokio::spawn(async move {
        let (mut socket, _) = listener.accept().await.unwrap();
        let mut request = Vec::new();
        socket.read_buf(&mut request).await.unwrap();
        socket.write_all(reply.as_bytes()).await.unwrap();
        socket.shutdown().await.unwrap();
        let _ = socket.read_to_end(&mut request).await;
        String::from_utf8_lossy(&request).into_owned()
    });
    (url, received)
}

fn patient() -> ClientOptions {
    ClientOptions { timeout: Duration::from_secs(60), ..ClientOptions::default() }
}

fn file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

fn secret(text: &str) -> Result<Secret, SetupError> {
    Secret::from_file(file(text).path())
}

#[tokio::test]
async fn a_post_goes_below_the_base_with_its_login() {
    let (url, received) = server("/agent/", "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok").await;
    let login = Login::basic_pair(secret("\u{feff}ops:a:b\r\n").unwrap()).ok();
    let client = Client::new(url, ClientOptions { login, ..patient() }).unwrap();
    assert_eq!(client.post("/api?x=1", "text/plain", "hello").await.unwrap(), "ok");
    let request = received.await.unwrap();
    assert!(request.starts_with("POST /agent/api?x=1 HTTP/1.1\r\n"), "{request}");
    assert!(request.contains("authorization: Basic b3BzOmE6Yg==\r\n"), "{request}");
    assert!(request.ends_with("\r\n\r\nhello"), "{request}");
}

#[tokio::test]
async fn a_refusal_is_quoted_without_the_secret() {
    let (url, received) =
        server("?a=b", "HTTP/1.1 401 No\r\n\r\nbad token hunter2\x1b\nmore").await;
    let login = Login::bearer(secret("hunter2\n").unwrap()).ok();
    let client = Client::new(url, ClientOptions { login, ..patient() }).unwrap();
    let error = client.get("", "*/*").await.unwrap_err();
    assert_eq!(error.to_string(), "it answers 401 Unauthorized: bad token ***\\u{1b}");
    let request = received.await.unwrap();
    assert!(request.starts_with("GET /?a=b ") && request.contains("Bearer hunter2\r\n"));
}

#[tokio::test]
async fn each_failure_has_its_type() {
    let get = async |reply| {
        let options = ClientOptions { largest_body: 4, ..patient() };
        Client::new(server("", reply).await.0, options).unwrap().get("", "*/*").await.unwrap_err()
    };
    let redirect = get("HTTP/1.1 307 Go\r\nlocation: /elsewhere\r\n\r\n").await;
    assert!(matches!(redirect, HttpError::Status { code: StatusCode::TEMPORARY_REDIRECT, .. }));
    assert!(matches!(get("HTTP/1.1 200 OK\r\n\r\n12345").await, HttpError::TooLarge(_)));
    for broken in ["", "SSH-2.0\r\n", "HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\n12"] {
        assert!(matches!(get(broken).await, HttpError::Connection(_)), "{broken}");
    }

    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap()).parse().unwrap();
    let options = ClientOptions { timeout: Duration::from_millis(20), ..patient() };
    let late = Client::new(url, options).unwrap().get("", "*/*").await.unwrap_err();
    assert_eq!(late.to_string(), "no answer in 20ms");
}

#[test]
fn a_bad_address_is_refused_without_being_quoted() {
    for bad in ["http://u:hunter2@h", "https://u:hunter2/x@h", "http://h:hunter2", "ftp://hunter2"]
    {
        assert!(!bad.parse::<Url>().unwrap_err().contains("hunter2"), "{bad}");
    }
    for bad in ["", "host:80", "/path", "http://", "http://:80", "http://h:70000", "http:///a"] {
        assert!(bad.parse::<Url>().is_err(), "{bad}");
    }
    let url: Url = "https://[::1]/a/?q".parse().unwrap();
    assert_eq!([url.join(""), url.join("/b")], ["https://[::1]/a/?q", "https://[::1]/a/b"]);
}

#[test]
fn a_secret_that_cannot_be_used_is_named_by_its_origin() {
    let cause = |result: Result<Secret, SetupError>| result.err().unwrap().to_string();
    assert!(cause(secret("\n")).ends_with("it is empty"));
    assert!(cause(secret("hunter2\nmore")).ends_with("it must hold one line of text"));
    let unset = cause(Secret::from_variable("SLACKWATER_UNSET"));
    assert_eq!(unset, "the environment variable SLACKWATER_UNSET: it is not set");
    let open = file("hunter2");
    fs::set_permissions(&open, Permissions::from_mode(0o644)).unwrap();
    assert!(cause(Secret::from_file(open.path())).contains("chmod 600"));
    assert!(Login::basic_pair(secret("no colon").unwrap()).is_err());
}

#[test]
fn a_ca_file_must_hold_certificates_and_go_with_https() {
    let cause = |url: &str, text| {
        let ca = file(text);
        let options = ClientOptions { ca_file: Some(ca.path().into()), ..patient() };
        Client::new(url.parse().unwrap(), options).err().unwrap().to_string()
    };
    assert!(cause("https://localhost", "hello").ends_with("it holds no PEM certificate"));
    assert!(cause("https://localhost", "-----BEGIN CERTIFICATE-----\n").ends_with("not PEM"));
    assert!(cause("http://localhost", "").ends_with("write https://"));
}
