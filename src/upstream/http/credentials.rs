//! The credentials sent to a remote server: the headers in its entry, those that its
//! `headersHelper` prints, and the OAuth token.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{ACCEPT_ENCODING, AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use tokio::sync::Mutex;

use crate::base::problem::{Problem, Result};
use crate::base::process;
use crate::base::secrets::credentials::Finder;
use crate::base::secrets::{Secrets, Source};
use crate::base::settings::Settings;
use crate::config::discovery::Remote;
use crate::os::process::shell_command;
use crate::upstream::oauth::Login;

const HELPER_DEADLINE: Duration = Duration::from_secs(10);

pub struct Credentials {
    server: String,
    remote: Remote,
    /// The headers from the entry and its `headersHelper`. The lock is held while the helper runs,
    /// so that calls which are refused together run it only once.
    configured: Mutex<HeaderMap>,
    /// The OAuth login, or `None` if OAuth is off or the entry has its own `Authorization` header.
    pub login: Option<Arc<Login>>,
    /// The secrets to redact from the server's messages, which may repeat its credentials.
    pub secrets: Secrets,
}

/// The headers and bearer token that authenticate one request.
#[derive(PartialEq)]
pub struct RequestAuth {
    pub headers: HeaderMap,
    pub token: Option<String>,
}

impl Credentials {
    pub async fn new(server: &str, remote: &Remote, settings: &Settings) -> Result<Self> {
        let secrets = Secrets::of(settings);
        let headers = configured_headers(server, remote, &secrets).await?;
        let uses_oauth = remote.oauth.is_some() && !headers.contains_key(AUTHORIZATION);
        Ok(Self {
            server: server.to_owned(),
            remote: remote.clone(),
            configured: Mutex::new(headers),
            login: uses_oauth.then(|| Arc::new(Login::new(server, remote, settings))),
            secrets,
        })
    }

    pub async fn current(&self) -> Result<RequestAuth> {
        let headers = self.configured.lock().await.clone();
        Ok(RequestAuth { headers, token: self.token(None).await? })
    }

    /// Refreshes the credentials, and returns them if they now differ from the `refused` ones.
    pub async fn renewed(&self, refused: &RequestAuth) -> Result<Option<RequestAuth>> {
        let mut headers = self.configured.lock().await;
        if *headers == refused.headers {
            *headers = configured_headers(&self.server, &self.remote, &self.secrets).await?;
        }
        let token = self.token(refused.token.clone()).await?;
        Ok(Some(RequestAuth { headers: headers.clone(), token }).filter(|auth| auth != refused))
    }

    async fn token(&self, refused: Option<String>) -> Result<Option<String>> {
        let Some(login) = &self.login else { return Ok(None) };
        login.token(refused).await
    }
}

async fn configured_headers(server: &str, remote: &Remote, secrets: &Secrets) -> Result<HeaderMap> {
    let helped = run_helper(server, remote, secrets).await?;
    let mut headers = HeaderMap::new();
    for (name, value) in remote.headers.iter().chain(&helped) {
        let parsed = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.trim()).ok());
        let (name, mut value) = parsed.ok_or_else(|| {
            Problem::new(format!("its header {name:?} has a character that HTTP forbids"))
        })?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    // Drop a configured `Accept-Encoding`: one copied from a browser names compressions that the
    // bridge cannot read.
    if headers.get(ACCEPT_ENCODING).is_some_and(|value| value != "identity") {
        headers.remove(ACCEPT_ENCODING);
    }
    Ok(headers)
}

async fn run_helper(
    server: &str,
    remote: &Remote,
    secrets: &Secrets,
) -> Result<BTreeMap<String, String>> {
    let Some(helper) = &remote.headers_helper else { return Ok(BTreeMap::new()) };
    let mut command = shell_command(helper);
    // These variables are the ones that Claude Code sets, so that one script can serve several
    // servers.
    command
        .env("CLAUDE_CODE_MCP_SERVER_NAME", server)
        .env("CLAUDE_CODE_MCP_SERVER_URL", &remote.url);
    let printed = process::output_of(&mut command, HELPER_DEADLINE).await;
    let printed = printed.map_err(|problem| problem.during("its headersHelper failed"))?;
    let headers: BTreeMap<String, String> = serde_json::from_slice(&printed)
        .map_err(|_| Problem::new("its headersHelper must print a JSON object of strings"))?;
    let mut finder = Finder::default();
    headers.iter().for_each(|(name, value)| finder.header(name, value));
    secrets.remember(Source::HeadersHelper { server: server.to_owned() }, finder.finish());
    Ok(headers)
}
