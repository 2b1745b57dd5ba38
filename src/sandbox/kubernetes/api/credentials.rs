//! Keeps a client for the API server whose credentials are current.
//!
//! The bridge runs a kubeconfig's `exec` plug-in itself. `kube` would give it the bridge's stdin,
//! which carries MCP, wait for it without a deadline, and never renew a certificate from it.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use jiff::{SignedDuration, Timestamp};
use kube::client::ConfigExt;
use kube::config::{AuthInfo, ExecConfig};
use kube::{Client, Config};
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;
use tokio::sync::Mutex;

use crate::base::problem::{During, Problem, Result};
use crate::base::{process, sync};

const PLUG_IN_DEADLINE: Duration = Duration::from_secs(30);
/// How long before their expiry credentials are renewed.
const MARGIN: SignedDuration = SignedDuration::from_secs(10);

pub struct Credentials {
    config: Config,
    /// The client and when its credentials expire. It is locked during a renewal, so that one run
    /// of the plug-in serves every waiting request.
    current: Mutex<Option<(Client, Timestamp)>>,
}

#[derive(Deserialize)]
struct ExecCredential {
    status: Issued,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Issued {
    expiration_timestamp: Option<Timestamp>,
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
}

impl Credentials {
    pub fn new(config: Config) -> Self {
        Self { config, current: Mutex::default() }
    }

    pub async fn client(&self) -> Result<Client> {
        let mut current = self.current.lock().await;
        match &*current {
            Some((client, expiry)) if Timestamp::now() + MARGIN < *expiry => Ok(client.clone()),
            _ => Ok(current.insert(self.renew().await?).0.clone()),
        }
    }

    /// Makes the next request get new credentials, after the API server has refused these.
    pub async fn forget(&self) {
        self.current.lock().await.take();
    }

    async fn renew(&self) -> Result<(Client, Timestamp)> {
        let (mut config, mut expiry) = (self.config.clone(), None);
        let user = &mut config.auth_info;
        // A token in the kubeconfig takes precedence, as it does for `kubectl`.
        let has_token = user.token.is_some() || user.token_file.is_some();
        if let Some(plug_in) = user.exec.take().filter(|_| !has_token) {
            let issued = run(&plug_in).await.map_err(|problem| {
                let hint =
                    "it cannot ask anything here; the user can sign in with `kubectl get pods`";
                problem.during("the kubeconfig's exec plug-in failed").hint(hint)
            })?;
            expiry = issued.expiration_timestamp;
            issued.put_in(user);
        }
        let client = sync::blocking(move || client(&config)).await?;
        Ok((
            client.during("cannot use the cluster's credentials")?,
            expiry.unwrap_or(Timestamp::MAX),
        ))
    }
}

impl Issued {
    fn put_in(self, user: &mut AuthInfo) {
        user.token = self.token.map(Into::into);
        if let Some((certificate, key)) = self.client_certificate_data.zip(self.client_key_data) {
            user.client_certificate_data = Some(STANDARD.encode(certificate));
            user.client_key_data = Some(STANDARD.encode(key).into());
        }
    }
}

async fn run(plug_in: &ExecConfig) -> Result<Issued> {
    let program = plug_in.command.as_ref().ok_or_else(|| Problem::new("it has no command"))?;
    let variables = plug_in.env.iter().flatten();
    let variables = variables.filter_map(|it| it.get("name").zip(it.get("value")));
    let spec = json!({"interactive": false, "cluster": plug_in.cluster});
    let request =
        json!({"apiVersion": plug_in.api_version, "kind": "ExecCredential", "spec": spec});
    let mut command = Command::new(program);
    command.args(plug_in.args.iter().flatten()).envs(variables);
    command.env("KUBERNETES_EXEC_INFO", request.to_string());
    let printed = process::output_of(&mut command, PLUG_IN_DEADLINE).await?;
    // The parser's own error could quote a credential.
    let credential = serde_saphyr::from_slice::<ExecCredential>(&printed);
    credential.map(|it| it.status).map_err(|_| Problem::new("it printed no ExecCredential"))
}

/// Builds the Kubernetes client with `TCP_NODELAY`. `kube`'s default client leaves Nagle's
/// algorithm on, which would delay consecutive small frames.
fn client(config: &Config) -> kube::Result<Client> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    let transport = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(config.rustls_https_connector_with_connector(connector)?);
    let service = tower::ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(tower::BoxError::from)
        .service(transport);
    Ok(Client::new(service, &config.default_namespace))
}
