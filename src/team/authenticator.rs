//! Identifies the caller, from a bearer token or from a browser's cookie.

use axum::http::header::{AUTHORIZATION, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use indexmap::IndexMap;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::base::problem::Problem;
use crate::base::request::random_id;
use crate::base::sync::{self, Lock};
use crate::base::text;
use crate::team::identity::provider::Provider;
use crate::team::identity::tokens::{self, Tokens};
use crate::team::identity::{Caller, Credential, Refusal};

pub const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";
const LONGEST_VISIT: SignedDuration = SignedDuration::from_hours(12);
const BROWSERS_OF_A_USER: usize = 20;

pub struct Authenticator {
    origin: String,
    tokens: Tokens,
    pub provider: Option<Provider>,
    /// The signed-in browsers, oldest first: for the hash of each cookie, the caller and the
    /// expiry.
    visits: Lock<IndexMap<String, (Caller, Timestamp)>>,
}

impl Authenticator {
    pub fn new(origin: String, tokens: Tokens, provider: Option<Provider>) -> Self {
        Self { origin, tokens, provider, visits: Lock::default() }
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
                provider.verify(token).await
            }
            (_, token) => {
                let (tokens, token) = (self.tokens.clone(), token.to_owned());
                sync::blocking(move || tokens.verify(&token)).await?
            }
        }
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
        let Credential::Token(id) = caller.credential.clone() else { return Ok(Some(caller)) };
        let tokens = self.tokens.clone();
        let is_revoked = sync::blocking(move || tokens.is_revoked(&id)).await??;
        Ok((!is_revoked).then_some(caller))
    }

    pub fn end_visit(&self, cookie: &str) {
        self.visits.lock().shift_remove(&text::digest(cookie, 64));
    }

    /// Returns the OAuth protected-resource metadata, or `None` without an OpenID provider, since
    /// the metadata must name one.
    pub fn metadata(&self) -> Option<Value> {
        Some(json!({
            "resource": format!("{}/mcp", self.origin),
            "resource_name": "mcp-bridge",
            "authorization_servers": [self.provider.as_ref()?.settings.issuer],
            "scopes_supported": ["openid"],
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
            Refusal::Unverifiable(problem) => {
                tracing::warn!(target: "bridge:team", "Cannot check a token: {}", problem.cause);
                Problem::new("the token cannot be checked now")
                    .hint("try again; the bridge's log has the cause")
            }
        }
    }

    pub fn challenge(&self, error: &str) -> String {
        let metadata = format!(r#", resource_metadata="{}{METADATA_PATH}/mcp""#, self.origin);
        let metadata = if self.provider.is_some() { &*metadata } else { "" };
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
            Refusal::Missing => String::new(),
        };
        (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, self.challenge(&error))], words)
            .into_response()
    }
}
