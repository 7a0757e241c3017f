//! A real `slackwater cluster`, `master` or `agent`.

use std::net::SocketAddr;
use std::ops::Deref;

use nix::sys::signal::Signal;

use super::{Api, Program, Site};

/// It stands for the API of its master, or of its agent if it has no master.
pub(crate) struct Server<'a> {
    pub(crate) program: Program,
    pub(crate) agents: Vec<Api>,
    api: Api,
    site: &'a Site,
    arguments: Vec<String>,
}

impl<'a> Server<'a> {
    pub(super) fn start(site: &'a Site, arguments: Vec<String>) -> Self {
        Self::listen(site, arguments, (site.ip, 0).into())
    }

    fn listen(site: &'a Site, arguments: Vec<String>, address: SocketAddr) -> Self {
        let listen = ["--listen".into(), address.to_string()];
        let program = site.slackwater(&[&arguments[..], &listen].concat());
        let line = program.event("listening");
        let api = |address: &serde_json::Value| Some(Api::at(address.as_str()?.parse().unwrap()));
        let agents: Vec<_> = line["agents"].as_array().unwrap().iter().flat_map(api).collect();
        let api = api(&line["master"]).unwrap_or_else(|| agents[0].clone());
        Self { program, agents, api, site, arguments }
    }

    /// `kill -9`
    pub(crate) fn crash(&self) {
        self.program.signal(Signal::SIGKILL);
        assert_eq!(self.program.exit_code(), None, "it had ended by itself");
    }

    /// Sends SIGTERM, and expects a clean exit.
    pub(crate) fn stop(&self) {
        self.program.signal(Signal::SIGTERM);
        assert_eq!(self.program.exit_code(), Some(0));
    }

    /// Starts one that has ended again, with the same address and work directory.
    pub(crate) fn restart(&mut self) {
        *self = Self::listen(self.site, self.arguments.clone(), self.api.address);
    }
}

impl Deref for Server<'_> {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}
