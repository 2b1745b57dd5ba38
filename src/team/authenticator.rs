//! Identifies the caller, from a bearer token or from a browser's cookie.

use std::sync::Arc;

use axum::http::header::{AUTHORIZATION, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use indexmap::IndexMap;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::base::problem::Problem;
use crate::base::request::random_id;
use crate::base::sync::{self, Lock};
use crate::base::text;
use crate::consent::policy::{Groups, Policy, Rules};
use crate::team::identity::provider::{Identity, Provider};
use crate::team::identity::{Caller, Credential, Refusal};
use crate::tenant::users::{UserList, tokens};

pub const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";
const LONGEST_VISIT: SignedDuration = SignedDuration::from_hours(12);
const BROWSERS_OF_A_USER: usize = 20;

pub struct Authenticator {
    /// The address at which users reach the bridge.
    url: String,
    users: UserList,
    rules: watch::Receiver<Arc<Rules>>,
    pub provider: Option<Provider>,
    /// The signed-in browsers, oldest first: for the hash of each cookie, the caller and the
    /// expiry.
    visits: Lock<IndexMap<String, (Caller, Timestamp)>>,
}

impl Authenticator {
    pub fn new(
        url: String,
        users: UserList,
        rules: watch::Receiver<Arc<Rules>>,
        provider: Option<Provider>,
    ) -> Self {
        Self { url, users, rules, provider, visits: Lock::default() }
    }

    pub async fn bearer(&self, headers: &HeaderMap) -> Result<Caller, Refusal> {
        let words =
            headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let (_, token) = words
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or(Refusal::Missing)?;
        self.verify(token).await
    }

    pub async fn verify(&self, token: &str) -> Result<Caller, Refusal> {
        match (&self.provider, token.trim()) {
            (Some(provider), token) if !token.starts_with(tokens::PREFIX) => {
                self.accept(provider.verify(token).await?).await
            }
            (_, token) => {
                let (tokens, token) = (self.users.tokens.clone(), token.to_owned());
                let found = sync::blocking(move || tokens.with_secret(&token)).await??;
                found.map(Caller::from).ok_or(Refusal::Invalid("the token is unknown or revoked"))
            }
        }
    }

    /// Lets in a user whom the provider vouches for, unless they are revoked or the policy cannot
    /// be applied to them. Their groups are stored, for what runs without a token of theirs.
    pub async fn accept(&self, identity: Identity) -> Result<Caller, Refusal> {
        let needs_groups = self.rules.borrow().policy().is_some_and(Policy::has_group_sections);
        let Identity { mut caller, are_groups_withheld, is_from_id_token } = identity;
        let users = self.users.clone();
        let accepting = move || {
            let revoked = Problem::new("the bridge's operator has revoked this user");
            let stored = users.current_groups(&caller.user)?.ok_or(Refusal::Forbidden(revoked))?;
            if is_from_id_token && !users.is_enrolled(&caller.user) {
                tracing::warn!(
                    target: "bridge:team",
                    hint = "if they have used a client, set MCP_BRIDGE_OIDC_USER_CLAIM to a claim that is the same in ID tokens and access tokens",
                    "The console signed in {}, whom no client has named", caller.user.name
                );
            }
            if are_groups_withheld {
                caller.groups = Groups::Unknown;
            } else if is_from_id_token && caller.groups == Groups::Unknown {
                // Many providers put the groups in access tokens alone.
                caller.groups = stored.clone();
            }
            if caller.groups != stored {
                users.remember_groups(&caller.user, &caller.groups)?;
            }
            if are_groups_withheld && needs_groups {
                let problem = Problem::new(
                    "the provider left this user's groups out of the token, and the bridge's policy depends on groups",
                );
                return Err(Refusal::Forbidden(problem.hint(
                    "the operator can have the provider send only the groups that are assigned to this application",
                )));
            }
            Ok(caller)
        };
        sync::blocking(accepting).await?
    }

    /// Signs a browser in as `caller`, and returns the value for its cookie.
    pub fn begin_visit(&self, caller: Caller) -> String {
        let (cookie, now) = (random_id(), Timestamp::now());
        let mut end = now + LONGEST_VISIT;
        if let Credential::Provider(expiry) = caller.credential {
            end = end.min(expiry);
        }
        let mut visits = self.visits.lock();
        visits.retain(|_, (_, end)| *end > now);
        let own = visits.values().enumerate().filter(|(_, (other, _))| other.user == caller.user);
        let oldest = own.map(|(position, _)| position).nth_back(BROWSERS_OF_A_USER - 1);
        oldest.map(|position| visits.shift_remove_index(position));
        visits.insert(text::digest(&cookie, 64), (caller, end));
        cookie
    }

    pub async fn visitor(&self, cookie: &str) -> Result<Option<Caller>, Refusal> {
        let visit = self.visits.lock().get(&text::digest(cookie, 64)).cloned();
        let Some((caller, _)) = visit.filter(|(_, end)| *end > Timestamp::now()) else {
            return Ok(None);
        };
        // The user may have been revoked since they signed in, and their groups may have changed.
        let users = self.users.clone();
        let current = sync::blocking(move || match caller.credential.clone() {
            Credential::Token(id) => users.tokens.with_id(&id).map(|token| token.map(Caller::from)),
            Credential::Provider(_) | Credential::Account => {
                let groups = users.current_groups(&caller.user);
                groups.map(|groups| groups.map(|groups| Caller { groups, ..caller }))
            }
        });
        Ok(current.await??)
    }

    pub fn end_visit(&self, cookie: &str) {
        self.visits.lock().shift_remove(&text::digest(cookie, 64));
    }

    /// Returns the OAuth protected-resource metadata, or `None` without an OpenID provider, since
    /// the metadata must name one.
    pub fn metadata(&self) -> Option<Value> {
        let provider = &self.provider.as_ref()?.settings;
        Some(json!({
            "resource": format!("{}/mcp", self.url),
            "resource_name": "mcp-bridge",
            "authorization_servers": [provider.issuer],
            "scopes_supported": provider.scopes,
            "bearer_methods_supported": ["header"],
        }))
    }

    pub fn explain(&self, refusal: &Refusal) -> Problem {
        let way_in = match self.provider {
            Some(_) => "sign in again",
            None => "the operator makes one with `mcp-bridge token add USER`",
        };
        match refusal {
            Refusal::Missing => {
                Problem::new("this needs `Authorization: Bearer TOKEN`").hint(way_in)
            }
            Refusal::Invalid(why) => Problem::new(*why).hint(way_in),
            Refusal::Forbidden(problem) => problem.clone(),
            Refusal::Unverifiable(problem) => {
                tracing::warn!(target: "bridge:team", "Cannot check a token: {}", problem.cause);
                Problem::new("the token cannot be checked now")
                    .hint("try again; the bridge's log has the cause")
            }
        }
    }

    pub fn challenge(&self, error: &str) -> String {
        let metadata = self.provider.as_ref().map(|provider| {
            let (url, scopes) = (&self.url, provider.settings.scopes.join(" "));
            format!(r#", scope="{scopes}", resource_metadata="{url}{METADATA_PATH}/mcp""#)
        });
        let metadata = metadata.unwrap_or_default();
        format!(r#"Bearer realm="mcp-bridge"{error}{metadata}"#)
    }

    pub fn refuse(&self, refusal: &Refusal) -> Response {
        let words = format!("{}\n", self.explain(refusal));
        let error = match refusal {
            Refusal::Unverifiable(_) => {
                return (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, "5")], words)
                    .into_response();
            }
            Refusal::Invalid(why) => {
                format!(r#", error="invalid_token", error_description="{why}""#)
            }
            Refusal::Forbidden(_) => return (StatusCode::FORBIDDEN, words).into_response(),
            Refusal::Missing => String::new(),
        };
        (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, self.challenge(&error))], words)
            .into_response()
    }
}
