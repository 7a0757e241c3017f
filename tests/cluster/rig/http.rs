//! HTTP/1.1 on a bare socket, since cases must see chunks and send what no library would.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use serde_json::Value;

use super::PATIENCE;

#[derive(Clone)]
pub(crate) struct Request {
    address: SocketAddr,
    line: String,
    headers: Vec<(&'static str, String)>,
    body: Vec<u8>,
}

impl Request {
    pub(super) fn new(address: SocketAddr, method: &str, path: &str) -> Self {
        let line = format!("{method} {path} HTTP/1.1\r\n");
        Self { address, line, headers: vec![("Host", address.to_string())], body: Vec::new() }
    }

    /// Replaces any of that name.
    pub(crate) fn header(self, name: &'static str, value: impl ToString) -> Self {
        let mut request = self.without(name);
        request.headers.push((name, value.to_string()));
        request
    }

    pub(crate) fn without(mut self, header: &str) -> Self {
        self.headers.retain(|(name, _)| !name.eq_ignore_ascii_case(header));
        self
    }

    pub(crate) fn body(self, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        Self { body: body.clone(), ..self.header("Content-Length", body.len()) }
    }

    /// The same body, in chunks of `size` bytes.
    pub(crate) fn chunked(mut self, size: usize) -> Self {
        let chunks = self.body.chunks(size).chain([&[][..]]);
        let framed =
            chunks.map(|data| [format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat());
        self.body = framed.collect::<Vec<_>>().concat();
        self.without("Content-Length").header("Transfer-Encoding", "chunked")
    }

    /// On a connection of its own.
    pub(crate) fn send(&self) -> Response {
        Connection::to(self.address).exchange(self)
    }

    /// A chunked body is left to be read from the connection.
    pub(crate) fn open(&self) -> (Response, Connection) {
        let mut connection = Connection::to(self.address);
        (connection.exchange(self), connection)
    }

    pub(crate) fn status(&self) -> u16 {
        self.send().status
    }
}

#[derive(Debug)]
pub(crate) struct Response {
    pub(crate) status: u16,
    headers: Vec<(String, String)>,
    pub(crate) body: String,
}

impl Response {
    pub(crate) fn header(&self, wanted: &str) -> Option<&str> {
        let found = self.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
        found.map(|(_, value)| value.as_str())
    }

    #[track_caller]
    pub(crate) fn expect(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.body);
        self
    }

    /// The body of a success.
    #[track_caller]
    pub(crate) fn json(self) -> Value {
        let success = self.expect(200);
        assert_eq!(success.header("Content-Type"), Some("application/json"));
        serde_json::from_str(&success.body).expect("a body of JSON")
    }
}

pub(crate) struct Connection(BufReader<TcpStream>);

impl Connection {
    pub(crate) fn to(address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).expect("a server that listens");
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(socket))
    }

    pub(crate) fn exchange(&mut self, request: &Request) -> Response {
        let headers = request.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n"));
        let head = format!("{}{}\r\n", request.line, headers.collect::<String>());
        // A server may refuse, and close, before it has read everything.
        let _ = self.0.get_mut().write_all(&[head.as_bytes(), &request.body].concat());
        self.response()
    }

    pub(crate) fn response(&mut self) -> Response {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            let read = self.0.read_line(&mut head).expect("a response");
            assert!(read > 0, "the connection closed after {head:?}");
        }
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut parsed = httparse::Response::new(&mut headers);
        parsed.parse(head.as_bytes()).expect("a well-formed head");
        let headers = (parsed.headers.iter())
            .map(|header| (header.name.into(), String::from_utf8_lossy(header.value).into()));
        let mut response = Response {
            status: parsed.code.unwrap(),
            headers: headers.collect(),
            body: String::new(),
        };
        let length = response.header("Content-Length").map_or(0, |length| length.parse().unwrap());
        (&mut self.0).take(length).read_to_string(&mut response.body).expect("a body");
        response
    }

    /// `None` once the body or the connection has ended.
    pub(crate) fn chunk(&mut self) -> Option<Vec<u8>> {
        let mut read = || {
            let mut line = String::new();
            self.0.read_line(&mut line)?;
            let size = httparse::parse_chunk_size(line.as_bytes()).expect("a chunk's size");
            let httparse::Status::Complete((_, size @ 1..)) = size else { return Ok(None) };
            let mut chunk = vec![0; size as usize + 2];
            self.0.read_exact(&mut chunk)?;
            assert_eq!(chunk.split_off(size as usize), b"\r\n");
            io::Result::Ok(Some(chunk))
        };
        read().unwrap_or_else(|error| match error.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => None,
            _ => panic!("the stream is silent or broken: {error}"),
        })
    }
}
