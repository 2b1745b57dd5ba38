//! Logs in to a remote server with OAuth's authorization-code flow, in the user's browser.

use indexmap::IndexSet;
use reqwest::Url;
use rmcp::transport::auth::OAuthClientConfig;
use rmcp::transport::{CredentialStore, StoredCredentials};

use super::callback::{Callback, parameter};
use super::http::HttpClient;
use super::oauth::authority::{Authority, REQUEST_DEADLINE};
use super::oauth::tokens::{Stored, TokenFile};
use crate::base::problem::{During, Problem, Result};
use crate::base::settings::Settings;
use crate::config::discovery::{Discovery, Endpoint, OAuthClient, Remote};

const FAILED: &str = "the login failed";
/// Some authorization servers give a refresh token only for this scope.
const OFFLINE_ACCESS: &str = "offline_access";

/// A login that waits for the browser to come back.
pub struct PendingLogin {
    /// The authorization URL that the user must open.
    pub address: Url,
    authority: Authority,
    file: TokenFile,
    shares_its_url: bool,
    client_secret: Option<String>,
    challenge: Option<String>,
}

fn client_of(remote: &Remote) -> Result<&OAuthClient> {
    remote.oauth.as_ref().ok_or_else(|| Problem::new("its definition switches OAuth off"))
}

/// Logs in through a browser on this machine. `show` is given the URL that the user must open.
pub async fn log_in(
    server: &str,
    remote: &Remote,
    discovery: &Discovery,
    settings: &Settings,
    show: impl FnOnce(&str),
) -> Result<()> {
    let callback = Callback::listen(client_of(remote)?).await?;
    let login =
        PendingLogin::begin(server, remote, discovery, settings, &callback.redirect_uri).await?;
    show(login.address.as_str());
    let visit = callback.wait(parameter(&login.address, "state")).await?;
    let result = login.finish(&visit.address).await;
    let page = match result {
        Ok(()) => "You are logged in, and can close this page.",
        Err(_) => "The login failed; see the terminal.",
    };
    visit.show(page).await;
    result
}

impl PendingLogin {
    pub async fn begin(
        server: &str,
        remote: &Remote,
        discovery: &Discovery,
        settings: &Settings,
        redirect_uri: &str,
    ) -> Result<Self> {
        let (client, file) = (client_of(remote)?, TokenFile::of(server, remote, &settings.paths));
        // Take the token file's lock once, so that an unwritable folder is reported before the user
        // logs in.
        file.turn().await?;
        let asking = HttpClient::new(server, remote, settings).await?.challenge();
        let challenge = tokio::time::timeout(REQUEST_DEADLINE, asking).await.unwrap_or(Ok(None))?;
        let mut authority =
            Authority::find(remote, challenge.as_deref(), &settings.environment).await?;
        let scopes = choose_scopes(&authority, client, file.load().await.ok().flatten()).await;
        let scopes: Vec<_> = scopes.iter().map(String::as_str).collect();
        let client_secret = identify(&mut authority, client, redirect_uri, &scopes).await?;
        let address = authority.manager.get_authorization_url(&scopes).await.during(FAILED)?;
        let address =
            Url::parse(&address).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let address = address
            .ok_or_else(|| Problem::new("its authorization address is not a web address"))?;
        let shares_its_url = shares_its_url(server, remote, discovery);
        Ok(Self { address, authority, file, shares_its_url, client_secret, challenge })
    }

    pub fn is_answered_by(&self, visit: &Url) -> bool {
        parameter(visit, "state") == parameter(&self.address, "state")
    }

    /// Completes the login and stores its tokens. `visit` is the URL to which the browser was
    /// redirected.
    pub async fn finish(self, visit: &Url) -> Result<()> {
        let mut stored = Stored::new(redeem(&self.authority, visit).await?);
        (stored.client_secret, stored.challenge) = (self.client_secret, self.challenge);
        self.file.turn().await?.save_new(stored, self.shares_its_url).await
    }
}

/// Whether another entry has the same URL as the entry named `server`.
fn shares_its_url(server: &str, remote: &Remote, discovery: &Discovery) -> bool {
    let mut others = discovery.servers.iter().filter(|(name, _)| *name != server);
    others
        .any(|(_, it)| matches!(&it.launch.endpoint, Endpoint::Remote(it) if it.url == remote.url))
}

/// Chooses the scopes to request: the entry's, or else the minimum that the server asks for. If the
/// server has since demanded more, those and the scopes already granted are added.
async fn choose_scopes(
    authority: &Authority,
    client: &OAuthClient,
    previous: Option<Stored>,
) -> IndexSet<String> {
    let configured = client.scope.iter().flat_map(|scope| scope.split_whitespace());
    let mut scopes: IndexSet<_> = configured.map(str::to_owned).collect();
    if scopes.is_empty() {
        scopes.extend(authority.manager.select_initial_scopes(&[]).await);
    }
    if let Some(previous) = previous.filter(|previous| !previous.wanted_scopes.is_empty()) {
        scopes.extend(previous.credentials.granted_scopes);
        scopes.extend(previous.wanted_scopes);
    }
    let mut supported = authority.metadata.scopes_supported.iter().flatten();
    if !scopes.is_empty() && supported.any(|scope| scope == OFFLINE_ACCESS) {
        scopes.insert(OFFLINE_ACCESS.to_owned());
    }
    scopes
}

/// Configures the OAuth client from the entry, or else registers a new one. Returns the client
/// secret if a registration gave one.
async fn identify(
    Authority { manager, .. }: &mut Authority,
    client: &OAuthClient,
    redirect_uri: &str,
    scopes: &[&str],
) -> Result<Option<String>> {
    const ADD_ID: &str = r#"add "oauth": {"clientId": "..."} to its definition"#;
    match (&client.id, &client.secret) {
        (Some(id), secret) => {
            let mut config = OAuthClientConfig::new(id, redirect_uri);
            config.client_secret = secret.clone();
            manager.configure_client(config).during(FAILED)?;
            Ok(None)
        }
        (None, Some(_)) => Err(Problem::new("it has a client secret but no ID").hint(ADD_ID)),
        (None, None) => match manager.register_client("mcp-bridge", redirect_uri, scopes).await {
            Ok(registered) => Ok(registered.client_secret),
            Err(error) => Err(Problem::from_error(&error)
                .hint(format!("if the server wants a registered client, {ADD_ID}"))),
        },
    }
}

/// Exchanges the authorization code in the browser's redirect `address` for tokens.
async fn redeem(authority: &Authority, address: &Url) -> Result<StoredCredentials> {
    let given = |name| parameter(address, name).unwrap_or_default();
    if let Some(error) = parameter(address, "error") {
        let description = given("error_description");
        return Err(Problem::new(format!("the login was refused: {error} {description}")));
    }
    let (code, state, issuer) = (given("code"), given("state"), parameter(address, "iss"));
    let manager = &authority.manager;
    let trading = manager.exchange_code_for_token_with_issuer(&code, &state, issuer.as_deref());
    trading.await.during(FAILED)?;
    authority.store.load().await.during(FAILED)?.ok_or_else(|| Problem::internal("login"))
}
