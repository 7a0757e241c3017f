//! The master's endpoints.

use std::net::SocketAddr;

use hyper::StatusCode;
use hyper::header::{self, HeaderValue};
use serde_json::Value;

use super::driver::MasterDriver;
use crate::cluster::access::{Access, Permission};
use crate::cluster::master::{Input, Master, TaskPage};
use crate::cluster::view::version;
use crate::cluster::{Rejection, StreamId};
use crate::mesos::operator::MasterCall;
use crate::mesos::{json, scheduler};
use crate::model::Time;
use crate::serve::actor::Mailbox;
use crate::serve::credentials::Credentials;
use crate::serve::http::{
    self, LARGEST_BODY, LINK_PATH, Refusal, Reply, Request, Routes, SCHEDULER_PATH, Stream,
};
use crate::serve::system::with_system_metrics;

const CHALLENGE: &str = "Basic realm=\"mesos-master\"";
/// A registration describes every task of its agent.
const LARGEST_LINK_BODY: usize = 64 << 20;
/// Longer paths come before those that they start with.
const PATHS: &[&str] = &[
    SCHEDULER_PATH,
    "/api/v1",
    LINK_PATH,
    "/health",
    "/version",
    "/redirect",
    "/state",
    "/slaves",
    "/frameworks",
    "/tasks",
    "/metrics/snapshot",
];

pub(super) struct MasterRoutes {
    pub(super) mailbox: Mailbox<MasterDriver>,
    pub(super) credentials: Credentials,
    pub(super) address: SocketAddr,
}

impl Routes for MasterRoutes {
    async fn answer(&self, mut request: Request) -> Result<Reply, Refusal> {
        let path = request.route(&["/master"], PATHS)?;
        if let Some(reply) = self.open_to_all(path, &request) {
            return request.expect_get().map(|()| reply);
        }
        let access = request.authenticate(&self.credentials, CHALLENGE)?;
        match path {
            SCHEDULER_PATH => self.scheduler(&mut request, access).await,
            "/api/v1" => self.operator(&mut request, access).await,
            LINK_PATH => self.link(&mut request, access).await,
            _ => {
                request.expect_get()?;
                access.check(Permission::Read)?;
                let view = view(path, &request)?;
                Ok(http::json(&self.mailbox.ask(|driver, now| view(&driver.master, now)).await?))
            }
        }
    }
}

type View = Box<dyn FnOnce(&Master, Time) -> Value + Send>;

fn view(path: &str, request: &Request) -> Result<View, Refusal> {
    let (slave, framework) = (request.query("slave_id"), request.query("framework_id"));
    // As in Mesos, a negative number is a very large one.
    let number = |name, default| match request.query(name).map(|text| text.parse::<i64>()) {
        None => Ok(default),
        Some(Ok(number)) => Ok(usize::try_from(number).unwrap_or(usize::MAX)),
        Some(Err(_)) => Err(Refusal::bad_request(format!("'{name}' must be a whole number"))),
    };
    Ok(match path {
        "/slaves" => Box::new(move |master, _| master.slaves(slave.as_deref())),
        "/frameworks" => Box::new(move |master, _| master.frameworks(framework.as_deref())),
        "/tasks" => {
            let page = TaskPage {
                offset: number("offset", 0)?,
                limit: number("limit", 100)?,
                is_oldest_first: request.query("order").is_some_and(|order| order == "asc"),
                framework,
                task: request.query("task_id"),
            };
            Box::new(move |master, _| master.tasks(&page))
        }
        "/state" => Box::new(|master, _| master.state()),
        _ => Box::new(|master, now| with_system_metrics(master.metrics(now))),
    })
}

impl MasterRoutes {
    fn open_to_all(&self, path: &str, request: &Request) -> Option<Reply> {
        match path {
            "/health" => Some(http::status(StatusCode::OK)),
            "/version" => Some(http::json(&version())),
            "/redirect" => {
                let asked =
                    request.header(header::HOST).filter(|_| self.address.ip().is_unspecified());
                let leader = asked
                    .and_then(|host| host.to_str().ok())
                    .map_or(self.address.to_string(), Into::into);
                let mut reply = http::status(StatusCode::TEMPORARY_REDIRECT);
                reply
                    .headers_mut()
                    .insert(header::LOCATION, HeaderValue::try_from(format!("//{leader}")).ok()?);
                Some(reply)
            }
            _ => None,
        }
    }

    async fn handle(&self, input: Input, success: StatusCode) -> Result<Reply, Refusal> {
        self.mailbox.ask(|driver, now| driver.master.handle(now, input)).await??;
        Ok(http::status(success))
    }

    async fn open(
        &self,
        request: &mut Request,
        input: impl FnOnce(StreamId) -> Input,
    ) -> Result<Reply, Refusal> {
        let mailbox = self.mailbox.clone();
        let (stream, outlet) = Stream::open(request, move |id| {
            mailbox.tell(move |driver, now| driver.closed(now, id))
        });
        let input = input(stream.id);
        let opened = self.mailbox.ask(|driver, now| {
            driver.outlets.add(outlet);
            driver.master.handle(now, input)
        });
        opened.await??;
        Ok(stream.into_reply())
    }

    async fn scheduler(&self, request: &mut Request, access: Access) -> Result<Reply, Refusal> {
        let parsed = scheduler::Request::from_value(&request.json(LARGEST_BODY).await?);
        let scheduler::Request { framework_id, call } = parsed.map_err(Refusal::bad_request)?;
        let success = match call {
            scheduler::Call::Subscribe(subscribe) => {
                request.expect_to_accept_json()?;
                if request.has_stream_id() {
                    return Err(Refusal::bad_request(
                        "SUBSCRIBE must not have a 'Mesos-Stream-Id' header",
                    ));
                }
                let [outer, inner] = [&framework_id, &subscribe.framework_info.id]
                    .map(|id| id.as_ref().map_or("", |id| id.as_str()));
                if outer != inner {
                    return Err(Refusal::bad_request(
                        "'framework_id' differs from 'subscribe.framework_info.id'",
                    ));
                }
                return self
                    .open(request, |stream| Input::Subscribe {
                        stream,
                        access,
                        subscribe: Box::new(subscribe),
                    })
                    .await;
            }
            scheduler::Call::Unknown => {
                return Err(Rejection::Unsupported("this call is not supported".into()).into());
            }
            scheduler::Call::UpdateFramework(_) => StatusCode::OK,
            _ => StatusCode::ACCEPTED,
        };
        let framework =
            framework_id.ok_or_else(|| Refusal::bad_request("'framework_id' must be present"))?;
        self.handle(
            Input::Call { framework, stream: request.stream_id(), access, call: Box::new(call) },
            success,
        )
        .await
    }

    async fn operator(&self, request: &mut Request, access: Access) -> Result<Reply, Refusal> {
        let call: MasterCall =
            json::from_value(&request.json(LARGEST_BODY).await?).map_err(Refusal::bad_request)?;
        request.expect_to_accept_json()?;
        match call {
            MasterCall::Subscribe => {
                self.open(request, |stream| Input::Watch { stream, access }).await
            }
            MasterCall::ReserveResources(_) | MasterCall::UnreserveResources(_) => {
                access.check(Permission::Reserve)?;
                self.handle(Input::Operate { access, call }, StatusCode::ACCEPTED).await
            }
            call if call.is_read() => {
                access.check(Permission::Read)?;
                Ok(http::json(
                    &self.mailbox.ask(move |driver, now| driver.master.read(now, &call)).await?,
                ))
            }
            call => self.handle(Input::Operate { access, call }, StatusCode::OK).await,
        }
    }

    async fn link(&self, request: &mut Request, access: Access) -> Result<Reply, Refusal> {
        access.check(Permission::Agent)?;
        let body = request.json(LARGEST_LINK_BODY).await?;
        match request.stream_id() {
            Some(stream) => {
                let message = json::from_value(&body).map_err(Refusal::bad_request)?;
                self.handle(Input::FromAgent { stream, message }, StatusCode::ACCEPTED).await
            }
            None => {
                request.expect_to_accept_json()?;
                let register = json::from_value(&body).map_err(Refusal::bad_request)?;
                self.open(request, |stream| Input::Register { stream, access, register }).await
            }
        }
    }
}
