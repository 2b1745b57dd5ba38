//! OAuth for remote servers: logging in, and keeping the token fresh.

use std::sync::Arc;
use std::time::Duration;

use rmcp::transport::auth::OAuthClientConfig;
use rmcp::transport::{
    AuthError, AuthorizationManager, AuthorizationRequest, AuthorizationSession,
};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::tokens::TokenFile;
use crate::discovery::Remote;
use crate::problem::{During, Problem, Result};
use crate::settings::Settings;
use crate::telemetry::secrets;

const CALLBACK_PATH: &str = "/callback";

pub fn login_needed(server: &str) -> Problem {
    let name = shlex::try_quote(server).unwrap_or_default();
    Problem::new("it needs a login").hint(format!("the user can run `mcp-bridge login {name}`"))
}

async fn manager(remote: &Remote, tokens: TokenFile) -> Result<AuthorizationManager> {
    let mut manager = AuthorizationManager::new(&remote.url).await.during("cannot set up OAuth")?;
    manager.set_credential_store(tokens);
    Ok(manager)
}

/// A stored login.
pub struct Login(Arc<AuthorizationManager>);

impl Login {
    pub async fn resume(remote: &Remote, settings: &Settings) -> Result<Option<Self>> {
        let tokens = TokenFile::of(remote, settings);
        if !tokens.exists() {
            return Ok(None);
        }
        let mut manager = manager(remote, tokens).await?;
        if !manager.initialize_from_store().await.during("cannot use the stored login")? {
            return Ok(None);
        }
        if let Some((id, secret)) =
            remote.oauth.as_ref().and_then(|client| client.id.as_ref().zip(client.secret.as_ref()))
        {
            let client = OAuthClientConfig::new(id, &remote.url).with_client_secret(secret);
            manager.configure_client(client).during("cannot use the stored login")?;
        }
        Ok(Some(Self(Arc::new(manager))))
    }

    /// A token other than the `refused` one, which another bridge may already have stored.
    pub async fn token(&self, refused: Option<String>) -> Result<String, AuthError> {
        let manager = self.0.clone();
        // Detached, because a refresh that is dropped before it is saved loses the login.
        let fetching = tokio::spawn(async move {
            let token = manager.get_access_token().await?;
            if refused.as_ref() != Some(&token) {
                return Ok(token);
            }
            manager.refresh_token().await.map_err(|_| AuthError::AuthorizationRequired)?;
            manager.get_access_token().await
        });
        let token =
            fetching.await.map_err(|error| AuthError::InternalError(error.to_string()))??;
        secrets::register([token.as_str()]);
        Ok(token)
    }
}

/// Runs the authorization-code flow. `show` gets the address that the user must visit.
pub async fn log_in(remote: &Remote, settings: &Settings, show: impl FnOnce(&str)) -> Result<()> {
    let client =
        remote.oauth.clone().ok_or_else(|| Problem::new("its definition switches OAuth off"))?;
    let listener = TcpListener::bind(("127.0.0.1", client.callback_port))
        .await
        .during("cannot listen for the browser")?;
    let origin =
        format!("http://{}", listener.local_addr().during("cannot listen for the browser")?);
    let mut manager = manager(remote, TokenFile::of(remote, settings)).await?;
    manager.set_metadata(
        manager.resolve_metadata().await.during("cannot find its authorization server")?.metadata,
    );
    let mut request = AuthorizationRequest::new(format!("{origin}{CALLBACK_PATH}"))
        .with_client_name("mcp-bridge");
    (request.client_id, request.client_secret) = (client.id, client.secret);
    request.scopes =
        client.scope.unwrap_or_default().split_whitespace().map(str::to_owned).collect();
    let session = AuthorizationSession::new(manager, request).await.map_err(|(_, error)| {
        Problem::from_error(&error).hint(r#"if the server wants a registered client, add "oauth": {"clientId": "..."} to its definition"#)
    })?;
    let address = reqwest::Url::parse(session.get_authorization_url())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    let address =
        address.ok_or_else(|| Problem::new("its authorization address is not a web address"))?;
    show(address.as_str());
    loop {
        let (mut browser, _) = listener.accept().await.during("cannot listen for the browser")?;
        let callback = requested_path(&mut browser)
            .await
            .and_then(|path| reqwest::Url::parse(&format!("{origin}{path}")).ok());
        // Any page can send the browser here, so only our own `state` ends the wait.
        let Some(callback) = callback
            .filter(|callback| parameter(callback, "state") == parameter(&address, "state"))
        else {
            continue;
        };
        let result = match parameter(&callback, "error") {
            Some(error) => Err(Problem::new(format!(
                "the login was refused: {error} {}",
                parameter(&callback, "error_description").unwrap_or_default()
            ))),
            None => session
                .handle_callback_url(callback.as_str())
                .await
                .map(drop)
                .during("the login failed"),
        };
        let page = if result.is_ok() {
            "You are logged in, and can close this page."
        } else {
            "The login failed; see the terminal."
        };
        let response = format!(
            "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{page}",
            page.len()
        );
        let _ = browser.write_all(response.as_bytes()).await;
        return result;
    }
}

fn parameter(url: &reqwest::Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

/// Browsers open spare connections that never speak, so the wait is short.
async fn requested_path(browser: &mut TcpStream) -> Option<String> {
    let mut lines = BufReader::new(browser.take(64 * 1024)).lines();
    let reading = async {
        let request = lines.next_line().await.ok()??;
        while !lines.next_line().await.ok()??.is_empty() {}
        request.split(' ').nth(1).filter(|path| path.starts_with(CALLBACK_PATH)).map(str::to_owned)
    };
    tokio::time::timeout(Duration::from_secs(2), reading).await.ok()?
}
