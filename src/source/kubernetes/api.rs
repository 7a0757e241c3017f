//! Talking to the API server: the client, single calls, and watches that start again.

use std::fmt::{self, Debug};
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use kube::config::Kubeconfig;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, Config, Resource};
use rand::SeedableRng;
use rand_pcg::Pcg32;
use serde::de::DeserializeOwned;
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;

use crate::http::root_cause;
use crate::model::{Backoff, Text};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// Each watch is a call, so it lasts nearly as long as the client library allows. Only a
/// longer silence is a dead connection: the server sends no bookmarks while a kind is at rest.
const WATCH_SECS: u32 = 290;
const RELIST: Backoff =
    Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(15) };
/// A right that the account lacks is seldom granted soon.
const RELIST_FORBIDDEN: Backoff = Backoff { longest: Duration::from_secs(300), ..RELIST };

/// A call that did not succeed.
#[derive(Debug)]
pub(crate) struct Failure {
    /// The HTTP status, if the server answered.
    pub(crate) status: Option<u16>,
    /// How long the server asks its client to wait.
    pub(crate) retry_after: Duration,
    message: String,
}

impl Failure {
    fn unanswered(message: String) -> Self {
        Self { status: None, retry_after: Duration::ZERO, message }
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = error else { return Self::unanswered(root_cause(&error)) };
        let (mut message, mut retry_after) = (status.message, Duration::ZERO);
        if let Some(details) = status.details {
            retry_after = Duration::from_secs(details.retry_after_seconds.into());
            // Only these say which disruption budget stands in the way.
            for cause in details.causes.iter().filter(|cause| cause.reason == "DisruptionBudget") {
                message = format!("{message} {}", cause.message);
            }
        }
        Self { status: Some(status.code), retry_after, message }
    }
}

impl From<watcher::Error> for Failure {
    fn from(error: watcher::Error) -> Self {
        match error {
            watcher::Error::InitialListFailed(error)
            | watcher::Error::WatchStartFailed(error)
            | watcher::Error::WatchFailed(error) => error.into(),
            watcher::Error::WatchError(status) => kube::Error::Api(status).into(),
            other => Self::unanswered(other.to_string()),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let message: String = self.message.trim_end_matches('.').chars().take(500).collect();
        match self.status {
            Some(status) => write!(f, "the API server answers {status}: {}", Text(&message)),
            None => write!(f, "the API server is out of reach: {}", Text(&message)),
        }
    }
}

/// A client for the server in `kubeconfig`, or else for that of the pod in which this runs. No
/// other file is looked for: root's own would be an administrator's. Needs a tokio runtime.
pub(crate) fn connect(kubeconfig: Option<&Path>) -> Result<Client, String> {
    let origin =
        kubeconfig.map_or("the pod's service account".into(), |path| path.display().to_string());
    let unusable = |cause: &dyn fmt::Display| format!("cannot use {}: {cause}", Text(&origin));
    let mut config = match kubeconfig {
        Some(path) => {
            let file = Kubeconfig::read_from(path).map_err(|error| match error {
                // The parser's message quotes the file, and so perhaps a token.
                kube::config::KubeconfigError::Parse(error) => {
                    let line = error.location().map(|at| format!(" at line {}", at.line()));
                    unusable(&format_args!(
                        "it is not a valid kubeconfig{}",
                        line.unwrap_or_default()
                    ))
                }
                other => unusable(&root_cause(&other)),
            })?;
            Config::try_from(file).map_err(|error| unusable(&error))?
        }
        None => Config::incluster()
            .map_err(|error| format!("{}; outside a pod, give --kubeconfig", unusable(&error)))?,
    };
    // The client would repeat a refused eviction by itself, when the harm may be over.
    config.default_retry = false;
    config.connect_timeout = Some(CALL_TIMEOUT);
    config.read_timeout = Some(Duration::from_secs(WATCH_SECS.into()) + CALL_TIMEOUT);
    Client::try_from(config).map_err(|error| unusable(&root_cause(&error)))
}

/// The client logs every failed request, and with some the reply. Callers log changes of state.
fn quietly<F: Future>(future: F) -> impl Future<Output = F::Output> {
    future.with_subscriber(Dispatch::none())
}

/// One request, with a bound on its time.
pub(crate) async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    match tokio::time::timeout(CALL_TIMEOUT, quietly(request)).await {
        Ok(result) => Ok(result?),
        Err(_) => Err(Failure::unanswered(format!("no answer in {} s", CALL_TIMEOUT.as_secs()))),
    }
}

/// Follows the objects that `fields` selects, for ever. Any failure leads to a new list.
pub(crate) async fn follow<K>(
    api: Api<K>,
    fields: String,
    mut take: impl FnMut(Result<Event<K>, Failure>),
) where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let mut config = watcher::Config::default().timeout(WATCH_SECS);
    config.field_selector = Some(fields).filter(|fields| !fields.is_empty());
    let (mut failures, mut random) = (0_u32, Pcg32::seed_from_u64(RandomState::new().hash_one(())));
    loop {
        let (mut events, began) = (watcher(api.clone(), config.clone()).boxed(), Instant::now());
        let (mut backoff, mut asked) = (RELIST, Duration::ZERO);
        while let Some(event) = quietly(events.next()).await {
            match event.map_err(Failure::from) {
                Ok(event) => take(Ok(event)),
                // The watch has only fallen behind.
                Err(Failure { status: Some(410), .. }) => break,
                Err(failure) => {
                    backoff = if failure.status == Some(403) { RELIST_FORBIDDEN } else { RELIST };
                    asked = failure.retry_after.min(RELIST_FORBIDDEN.longest);
                    take(Err(failure));
                    break;
                }
            }
        }
        if began.elapsed() > 2 * RELIST.longest {
            failures = 0;
        }
        tokio::time::sleep(asked + backoff.wait(failures, &mut random)).await;
        failures = failures.saturating_add(1);
    }
}
