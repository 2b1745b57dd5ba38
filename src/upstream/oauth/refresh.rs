//! Supplies and refreshes the token of a stored OAuth login. The token file is read for every
//! request, so a new login takes effect at once.

use std::sync::Arc;

use oauth2::TokenResponse;
use rmcp::transport::auth::OAuthClientConfig;
use rmcp::transport::{AuthError, CredentialStore, StoredCredentials};

use super::authority::Authority;
use super::tokens::{Stored, TokenFile};
use crate::base::problem::{During, Problem, Result};
use crate::base::secrets::credentials::Finder;
use crate::base::secrets::{Secrets, Source};
use crate::base::settings::{Environment, Settings};
use crate::config::discovery::Remote;

const MOST_WANTED_SCOPES: usize = 100;
const REFRESHING: &str = "cannot refresh its login";

pub struct Login {
    server: String,
    secrets: Secrets,
    remote: Remote,
    environment: Environment,
    file: TokenFile,
    how_to_log_in: String,
}

impl Login {
    pub fn new(server: &str, remote: &Remote, settings: &Settings) -> Self {
        let command =
            format!("run `mcp-bridge login {}`", shlex::try_quote(server).unwrap_or_default());
        let who = settings.principal.title();
        let way = settings
            .principal
            .server_page(server)
            .map_or(command, |page| format!("sign in at {page}"));
        Self {
            server: server.to_owned(),
            secrets: Secrets::of(settings),
            how_to_log_in: format!("the {who} can {way}"),
            remote: remote.clone(),
            environment: settings.environment.clone(),
            file: TokenFile::of(server, remote, &settings.paths),
        }
    }

    pub fn needed(&self) -> Problem {
        Problem::new("it needs a login").hint(&self.how_to_log_in)
    }

    /// Returns a valid access token other than `refused`, refreshing it if needed. Returns `None`
    /// if nobody has logged in.
    pub async fn token(self: &Arc<Self>, refused: Option<String>) -> Result<Option<String>> {
        let Some(stored) = self.file.load().await? else { return Ok(None) };
        let token = match usable_token(&stored, refused.as_deref()) {
            Some(token) => token,
            None => {
                let login = self.clone();
                // Refresh in a detached task, because cancelling before the new tokens are saved
                // would lose the login.
                let refreshing = tokio::spawn(async move { login.refresh(refused).await });
                refreshing.await.map_err(|_| Problem::internal("login"))??
            }
        };
        let mut finder = Finder::default();
        stored.client_secret.iter().chain([&token]).for_each(|secret| finder.credential(secret));
        self.secrets.remember(Source::Login { server: self.server.clone() }, finder.finish());
        Ok(Some(token))
    }

    async fn refresh(&self, refused: Option<String>) -> Result<String> {
        let turn = self.file.turn().await?;
        let mut stored = self.file.load().await?.ok_or_else(|| self.needed())?;
        // Another call or another bridge may have refreshed the token while this one waited for the
        // lock.
        if let Some(token) = usable_token(&stored, refused.as_deref()) {
            return Ok(token);
        }
        // Test that the file is writable before refreshing, while the old tokens are still valid.
        turn.save(&stored).await?;
        let Authority { manager, store, .. } = self.authority_of(&stored).await?;
        store.save(stored.credentials.clone()).await.during(REFRESHING)?;
        let tokens = match manager.refresh_token().await {
            Err(AuthError::AuthorizationRequired | AuthError::TokenRefreshRejected(_)) => {
                stored.is_refused = true;
                let _ = turn.save(&stored).await;
                return Err(self.needed());
            }
            refreshed => refreshed.during(REFRESHING).map_err(|it| self.may_pass(it))?,
        };
        stored.credentials = store.load().await.during(REFRESHING)?.unwrap_or(stored.credentials);
        stored.is_refused = false;
        turn.save(&stored).await?;
        Ok(tokens.access_token().secret().clone())
    }

    /// Finds the authorization server that issued a login, and configures the client that it was
    /// issued to.
    async fn authority_of(&self, stored: &Stored) -> Result<Authority> {
        let finding = Authority::find(&self.remote, stored.challenge.as_deref(), &self.environment);
        let mut authority = finding.await.map_err(|it| self.may_pass(it.during(REFRESHING)))?;
        let StoredCredentials { client_id, issuer, .. } = &stored.credentials;
        let metadata = &authority.metadata;
        if *issuer != metadata.issuer && issuer.as_ref() != Some(&metadata.token_endpoint) {
            let problem = Problem::new("the authorization server that issued it was not found");
            return Err(self.may_pass(problem.during(REFRESHING)));
        }
        let configured = self.remote.oauth.as_ref().filter(|it| it.id.as_ref() == Some(client_id));
        let mut client = OAuthClientConfig::new(client_id, &self.remote.url);
        client.client_secret =
            configured.and_then(|it| it.secret.clone()).or_else(|| stored.client_secret.clone());
        authority.manager.configure_client(client).during(REFRESHING)?;
        Ok(authority)
    }

    fn may_pass(&self, problem: Problem) -> Problem {
        problem.hint(format!("the login is kept; if this lasts, {}", self.how_to_log_in))
    }

    /// Records a `scope` that the server demands, for the next login to request. Returns a hint for
    /// the model.
    pub async fn ask_next_time_for(&self, scope: &str) -> String {
        let noting = async {
            let turn = self.file.turn().await?;
            let Some(mut stored) = self.file.load().await? else { return Ok(()) };
            let wanted = &mut stored.wanted_scopes;
            for scope in scope.split_whitespace().map(str::to_owned) {
                if wanted.len() < MOST_WANTED_SCOPES && !wanted.contains(&scope) {
                    wanted.push(scope);
                }
            }
            turn.save(&stored).await
        };
        match noting.await {
            Ok(()) => format!("{} again, which will ask for it", self.how_to_log_in),
            Err(Problem { cause, .. }) => {
                format!("a new login could grant it, but the bridge {cause}")
            }
        }
    }
}

fn usable_token(stored: &Stored, refused: Option<&str>) -> Option<String> {
    stored.fresh_token().filter(|token| Some(*token) != refused).map(str::to_owned)
}
