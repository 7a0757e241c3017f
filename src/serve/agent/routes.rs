//! The agent's endpoints.

use hyper::{StatusCode, header};

use super::driver::AgentDriver;
use crate::cluster::Rejection;
use crate::cluster::access::{Access, Permission};
use crate::cluster::agent::Input;
use crate::cluster::view::version;
use crate::mesos::operator::AgentCall;
use crate::mesos::{executor, json};
use crate::serve::actor::Mailbox;
use crate::serve::credentials::{Credentials, credential};
use crate::serve::http::{
    self, EXECUTOR_PATH, LARGEST_BODY, Refusal, Reply, Request, Routes, Stream,
};
use crate::serve::system::with_system_metrics;

const CHALLENGE: &str = "Basic realm=\"mesos-agent\"";
const EXECUTOR_CHALLENGE: &str = "Bearer realm=\"mesos-agent-executor\"";
/// Longer paths come before those that they start with.
const PATHS: &[&str] = &[
    EXECUTOR_PATH,
    "/api/v1",
    "/health",
    "/version",
    "/state",
    "/containers",
    "/monitor/statistics",
    "/metrics/snapshot",
];

pub(super) struct AgentRoutes {
    pub(super) mailbox: Mailbox<AgentDriver>,
    pub(super) credentials: Credentials,
}

impl Routes for AgentRoutes {
    async fn answer(&self, mut request: Request) -> Result<Reply, Refusal> {
        let path = request.route(&["/slave(1)", "/slave%281%29"], PATHS)?;
        match path {
            "/health" => return request.expect_get().map(|()| http::status(StatusCode::OK)),
            "/version" => return request.expect_get().map(|()| http::json(&version())),
            EXECUTOR_PATH => return self.executor(&mut request).await,
            _ => {}
        }
        let access = request.authenticate(&self.credentials, CHALLENGE)?;
        if path == "/api/v1" {
            return self.operator(&mut request, &access).await;
        }
        request.expect_get()?;
        access.check(Permission::Read)?;
        let only = request.query("container_id");
        let view = self.mailbox.ask(move |AgentDriver { agent, node, .. }, now| match path {
            "/state" => agent.state(|container| node.sandbox(container).to_string_lossy().into()),
            "/containers" => agent.containers(&node.usage(), only.as_deref()),
            "/monitor/statistics" => agent.statistics(&node.usage()),
            _ => with_system_metrics(agent.metrics(now)),
        });
        Ok(http::json(&view.await?))
    }
}

impl AgentRoutes {
    async fn operator(&self, request: &mut Request, access: &Access) -> Result<Reply, Refusal> {
        let call =
            json::from_value(&request.json(LARGEST_BODY).await?).map_err(Refusal::bad_request)?;
        request.expect_to_accept_json()?;
        if let AgentCall::KillContainer(kill) = call {
            access.check(Permission::Operate)?;
            self.mailbox
                .ask(|driver, now| driver.agent.handle(now, Input::KillContainer(kill)))
                .await??;
            return Ok(http::status(StatusCode::OK));
        }
        access.check(Permission::Read)?;
        let read = self
            .mailbox
            .ask(move |driver, now| driver.agent.read(now, &call, &driver.node.usage()))
            .await?;
        Ok(http::json(&read.ok_or(Rejection::Unsupported("this call is not supported".into()))?))
    }

    async fn executor(&self, request: &mut Request) -> Result<Reply, Refusal> {
        let mut proof = None;
        if !self.credentials.is_open() {
            let token = request
                .header(header::AUTHORIZATION)
                .and_then(|header| credential(header, "Bearer"));
            let token = token.ok_or(Refusal::unauthorized(EXECUTOR_CHALLENGE))?.to_owned();
            let holder = self.mailbox.ask(move |driver, _| driver.holder_of(&token)).await?;
            proof = Some(holder.ok_or(Refusal::unauthorized(EXECUTOR_CHALLENGE))?);
        }
        let call = executor::Request::from_value(&request.json(LARGEST_BODY).await?)
            .map_err(Refusal::bad_request)?;
        if proof.is_none() && request.expect_user(None).is_err() {
            let (framework, executor) = (call.framework_id.clone(), call.executor_id.clone());
            let user = self.mailbox.ask(move |driver, _| driver.user_of(&framework, &executor));
            request.expect_user(user.await?)?;
        }
        request.trust();
        let (mut stream, mut outlet) = (None, None);
        if matches!(call.call, executor::Call::Subscribe(_)) {
            request.expect_to_accept_json()?;
            let mailbox = self.mailbox.clone();
            let on_close = move |id| {
                mailbox.tell(move |driver, now| {
                    driver.outlets.close(id);
                    driver.feed(now, Input::Closed(id));
                });
            };
            (stream, outlet) = Some(Stream::open(request, on_close)).unzip();
        }
        let input = Input::FromExecutor {
            stream: stream.as_ref().map(|stream| stream.id),
            proof,
            request: Box::new(call),
        };
        let handled = self.mailbox.ask(|driver, now| {
            outlet.into_iter().for_each(|outlet| driver.outlets.add(outlet));
            driver.agent.handle(now, input)
        });
        handled.await??;
        Ok(stream.map_or_else(|| http::status(StatusCode::ACCEPTED), Stream::into_reply))
    }
}
