//! The bridge's requests to the Kubernetes API server. Pods are plain JSON here, since the typed
//! structs would add much to the binary for the few fields that are read.

mod credentials;

use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use futures::{Sink, SinkExt, Stream, StreamExt, future};
use kube::api::{AttachParams, DeleteParams, GetParams, ListParams, PostParams, Request};
use kube::{Client, Config};
use serde::de::IgnoredAny;
use serde_json::Value;
use tokio::runtime::Handle;

use self::credentials::Credentials;
use crate::base::problem::{Problem, ProblemKind, Result};
use crate::base::{json, sync};

pub const CONTAINER: &str = "sandbox";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// The wait before each repeat of a request that met a passing refusal.
const MILLISECONDS_BEFORE_REPEATS: [u64; 6] = [100, 250, 500, 1000, 2000, 4000];
const UNAUTHORIZED: ProblemKind = ProblemKind::Refused { code: 401 };
const NOT_FOUND: ProblemKind = ProblemKind::Refused { code: 404 };

/// The two directions of a pod's `exec` stream. Each message starts with the number of its channel.
pub struct Exec {
    pub sink: Pin<Box<dyn Sink<Vec<u8>, Error = ()> + Send>>,
    pub stream: Pin<Box<dyn Stream<Item = Bytes> + Send>>,
}

pub struct Api {
    credentials: Credentials,
    pods: Request,
    pub namespace: String,
    pub address: String,
}

impl Api {
    /// Builds a client from the kubeconfig, or else from the service account of the bridge's own
    /// pod.
    pub async fn new(namespace: Option<&str>) -> Result<Self> {
        // kube reads its files with blocking calls, even in its async functions.
        let inferring = sync::blocking(|| Handle::current().block_on(Config::infer()));
        let config = inferring.await?.map_err(|error| {
            Problem::from_error(&error).hint("set KUBECONFIG, or run the bridge in a cluster")
        })?;
        let namespace = namespace.unwrap_or(&config.default_namespace).to_owned();
        let address = config.cluster_url.host().unwrap_or_default().to_owned();
        let pods = Request::new(format!("/api/v1/namespaces/{namespace}/pods"));
        let credentials = Credentials::new(config);
        credentials.client().await?;
        Ok(Self { credentials, pods, namespace, address })
    }

    pub async fn create(&self, pod: &Value) -> Result<()> {
        let creating = |client: Client| async move {
            let body = json::encode(pod).into();
            let mut request = self.pods.create(&PostParams::default(), body).map_err(unbuilt)?;
            // Without strict validation, a misspelt field in the pod template would be dropped
            // silently.
            let strict = format!("{}?fieldValidation=Strict", self.pods.url_path);
            *request.uri_mut() = strict.parse().unwrap_or_default();
            match client.request::<IgnoredAny>(request).await {
                // The name is random, so an earlier attempt made this pod although it seemed to fail.
                Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
                created => created.map(drop),
            }
        };
        self.persist("create a pod", creating).await
    }

    /// Returns the pod named `name`, or `None` if it no longer exists.
    pub async fn get(&self, name: &str) -> Result<Option<Value>> {
        let reading = |client: Client| async move {
            client.request(self.pods.get(name, &GetParams::default()).map_err(unbuilt)?).await
        };
        match self.persist("read the pod", reading).await {
            Err(problem) if problem.kind == NOT_FOUND => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn list(&self, labels: &str, fields: &str) -> Result<Vec<Value>> {
        let selection = ListParams::default().labels(labels).fields(fields).limit(500);
        let request = self.pods.list(&selection).map_err(unbuilt);
        let listing = |client: Client| async move { client.request(request?).await };
        let mut list: Value = self.attempt("list pods", listing).await?;
        Ok(list
            .get_mut("items")
            .and_then(Value::as_array_mut)
            .map(std::mem::take)
            .unwrap_or_default())
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        let request = self.pods.delete(name, &DeleteParams::default()).map_err(unbuilt);
        let deleting = |client: Client| async move { client.request::<IgnoredAny>(request?).await };
        match self.attempt("delete a pod", deleting).await {
            Err(problem) if problem.kind != NOT_FOUND => Err(problem),
            _ => Ok(()),
        }
    }

    /// Runs `command` in a pod and returns its streams. This avoids `kube`'s own `exec`, which
    /// stops reading while a write is blocked.
    pub async fn exec(&self, name: &str, command: &[&str]) -> Result<Exec> {
        let connecting = |client: Client| async move {
            let streams = AttachParams::default().container(CONTAINER).stdin(true);
            let request = self.pods.exec(name, command.iter().copied(), &streams);
            client.connect(request.map_err(unbuilt)?).await
        };
        let (sink, stream) =
            self.persist("exec in the pod", connecting).await?.into_stream().split();
        let sink = sink.sink_map_err(drop).with(|data: Vec<u8>| future::ok(data.into()));
        let stream = stream.take_while(|message| future::ready(message.is_ok())).filter_map(|it| {
            future::ready(it.ok().filter(|message| message.is_binary()).map(|it| it.into_data()))
        });
        Ok(Exec { sink: Box::pin(sink), stream: Box::pin(stream) })
    }

    /// Makes a request, and repeats it after a refusal that may pass, or once with new credentials.
    async fn persist<T, F>(&self, what: &str, request: impl Fn(Client) -> F + Sync) -> Result<T>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let mut has_renewed = false;
        for milliseconds in MILLISECONDS_BEFORE_REPEATS {
            match self.attempt(what, &request).await {
                Err(problem) if problem.kind == UNAUTHORIZED && !has_renewed => has_renewed = true,
                Err(problem) if may_pass(&problem) => tracing::debug!("{}", problem.cause),
                result => return result,
            }
            tokio::time::sleep(Duration::from_millis(milliseconds)).await;
        }
        self.attempt(what, request).await
    }

    async fn attempt<T, F>(&self, what: &str, request: impl FnOnce(Client) -> F) -> Result<T>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let work = request(self.credentials.client().await?);
        let unreachable = |problem: Problem| {
            let hint = "try again once it is back; the user can check it with `kubectl get pods`";
            problem.during("the Kubernetes API server is out of reach").hint(hint)
        };
        let problem = match tokio::time::timeout(REQUEST_TIMEOUT, work).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(kube::Error::Api(status))) => self.refusal(&status),
            Ok(Err(error @ (kube::Error::Service(_) | kube::Error::HyperError(_)))) => {
                unreachable(Problem::from_error(&error))
            }
            Ok(Err(error)) => Problem::from_error(&error),
            Err(_) => {
                unreachable(Problem::new(format!("no answer in {}s", REQUEST_TIMEOUT.as_secs())))
            }
        };
        if problem.kind == UNAUTHORIZED {
            self.credentials.forget().await;
        }
        Err(problem.during(format_args!("cannot {what}")))
    }

    fn refusal(&self, status: &kube::core::Status) -> Problem {
        let (message, namespace) = (&status.message, &self.namespace);
        // Quota, permission and admission failures all have status 403, so the message must tell
        // them apart.
        let hint = match status.code {
            403 if message.contains("exceeded quota") => format!(
                "try again when other sessions have ended, or the user can raise the quota of namespace {namespace}"
            ),
            403 if message.contains("cannot ") && message.contains(" resource ") => format!(
                "the bridge needs permission in namespace {namespace} to create, get, list and delete pods, and to create and get pods/exec"
            ),
            401 => "the user can renew the cluster's credentials".to_owned(),
            409 | 429 => "the cluster is busy; try again".to_owned(),
            400..=499 => {
                "the user can check MCP_BRIDGE_KUBERNETES_NAMESPACE and the pod's other settings"
                    .to_owned()
            }
            _ => "try again".to_owned(),
        };
        Problem::new(message).hint(hint).of_kind(ProblemKind::Refused { code: status.code.into() })
    }
}

/// Whether a refusal may pass by itself. Pods that are created at once under a quota get 409, and
/// an `exec` on a new node gets 500.
fn may_pass(problem: &Problem) -> bool {
    matches!(problem.kind, ProblemKind::Refused { code: 409 | 429 | 500 | 502..=504 })
}

fn unbuilt(error: kube::core::request::Error) -> kube::Error {
    kube::Error::BuildRequest(error)
}
