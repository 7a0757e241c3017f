//! The endpoints that a master and an agent have in common.

use std::net::SocketAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::http::Response;
use super::wire::call;
use super::{Events, Request, eventually};

#[derive(Clone)]
pub(crate) struct Api {
    pub(crate) address: SocketAddr,
    authorization: Option<String>,
}

impl Api {
    pub(crate) fn at(address: SocketAddr) -> Self {
        Self { address, authorization: None }
    }

    /// The same server, called with `NAME:SECRET`.
    pub(crate) fn login(&self, pair: &str) -> Self {
        Self { authorization: Some(format!("Basic {}", STANDARD.encode(pair))), ..*self }
    }

    pub(crate) fn request(&self, method: &str, path: &str) -> Request {
        let request = Request::new(self.address, method, path);
        self.authorization.iter().fold(request, |request, it| request.header("Authorization", it))
    }

    pub(crate) fn post(&self, path: &str, body: &Value) -> Request {
        self.request("POST", path).header("Content-Type", "application/json").body(body.to_string())
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Value {
        self.request("GET", path).send().json()
    }

    /// A call of the v1 operator API.
    pub(crate) fn call(&self, kind: &str, payload: Value) -> Response {
        self.post("/api/v1", &call(kind, payload)).send()
    }

    /// The payload of the answer to a `GET_` call.
    #[track_caller]
    pub(crate) fn read(&self, kind: &str) -> Value {
        let mut answer = self.call(kind, json!({})).json();
        assert_eq!(answer["type"], kind);
        answer[kind.to_lowercase()].take()
    }

    /// The master's event stream.
    #[track_caller]
    pub(crate) fn watch(&self) -> Events {
        Events::open(&self.post("/api/v1", &json!({"type": "SUBSCRIBE"})))
    }

    #[track_caller]
    pub(crate) fn metric(&self, name: &str) -> Option<f64> {
        self.get("/metrics/snapshot").get(name).map(|value| value.as_f64().expect("a number"))
    }

    #[track_caller]
    pub(crate) fn await_metric(&self, name: &str, value: f64) {
        eventually(&format!("{name} to be {value}"), || self.metric(name) == Some(value));
    }
}
