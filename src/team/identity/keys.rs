//! An OpenID provider's endpoints and signing keys, fetched again when a token needs a new key.

use std::sync::Arc;
use std::time::Duration;

use jsonwebtoken::DecodingKey;
use jsonwebtoken::jwk::Jwk;
use reqwest::{Client, RequestBuilder, Response, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::base::limits::MIB;
use crate::base::problem::{During, Problem, Result};
use crate::base::settings::team::is_private_in_transit;
use crate::base::sync::Lock;
use crate::base::text;

/// How long fetched keys are cached, and so how long a key that was withdrawn is still accepted.
const LIFETIME: Duration = Duration::from_secs(300);
/// The least time between fetches of the keys, since anyone can trigger one with a token that names
/// an unknown key.
const BETWEEN_FETCHES: Duration = Duration::from_secs(1);
/// The largest response accepted from the provider, measured after decompression.
const LONGEST_ANSWER: usize = 4 * MIB;
pub const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
pub struct Metadata {
    issuer: String,
    jwks_uri: String,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct KeySet {
    /// The keys are parsed later, one by one, so that one of an unknown kind does not spoil the
    /// rest.
    keys: Vec<Value>,
}

pub struct Published {
    pub metadata: Metadata,
    keys: Vec<(Option<String>, DecodingKey)>,
    fetched_at: Instant,
}

impl Published {
    pub fn keys_named(&self, id: Option<&str>) -> impl Iterator<Item = &DecodingKey> {
        let keys = self.keys.iter().filter(move |(own, _)| id.is_none() || own.as_deref() == id);
        keys.map(|(_, key)| key)
    }
}

pub struct Keys {
    issuer: String,
    http: Client,
    latest: Lock<Option<Arc<Published>>>,
    /// When the last fetch began, and its result. The lock is held during the next fetch.
    last_fetch: Mutex<Option<(Instant, Result<Arc<Published>>)>>,
}

async fn json_from<T: DeserializeOwned>(request: RequestBuilder) -> Result<T> {
    let response = request.timeout(DEADLINE).send().await.and_then(|it| it.error_for_status());
    let body = body_of(response.during("it did not answer")?).await?;
    serde_json::from_slice(&body).during("its answer is not as expected")
}

pub async fn body_of(mut response: Response) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.during("it did not answer")? {
        body.extend_from_slice(&chunk);
        if body.len() > LONGEST_ANSWER {
            let limit = text::byte_size(LONGEST_ANSWER as u64);
            return Err(Problem::new(format!("its answer is over the limit of {limit}")));
        }
    }
    Ok(body)
}

impl Keys {
    pub fn new(issuer: String, http: Client) -> Self {
        Self { issuer, http, latest: Lock::default(), last_fetch: Mutex::default() }
    }

    /// Returns the provider's keys, fetching them again if they are old or lack the key with this
    /// `id`.
    pub async fn including(self: &Arc<Self>, id: Option<&str>) -> Result<Arc<Published>> {
        let known = self.latest.lock().clone().filter(|it| it.keys_named(id).next().is_some());
        match known {
            Some(known) if known.fetched_at.elapsed() < LIFETIME => Ok(known),
            // If renewing fails or is slow, use the old keys, so that an outage of the provider
            // does not lock out users whose tokens are still valid.
            Some(known) => {
                let keys = self.clone();
                let renewing = tokio::spawn(async move { keys.renew().await });
                let renewed = tokio::time::timeout(BETWEEN_FETCHES, renewing).await;
                Ok(renewed.ok().and_then(|it| it.ok()?.ok()).unwrap_or(known))
            }
            None => self.renew().await,
        }
    }

    /// Fetches the keys again. Concurrent callers share one fetch, provided that it began after
    /// they called.
    async fn renew(&self) -> Result<Arc<Published>> {
        let came = Instant::now();
        let mut last = self.last_fetch.lock().await;
        match &*last {
            Some((began, result)) if *began >= came => return result.clone(),
            Some((began, _)) => sleep_until(*began + BETWEEN_FETCHES).await,
            None => {}
        }
        let began = Instant::now();
        let fetched = self.fetch().await.map(Arc::new);
        let fetched = fetched.map_err(|it| it.during(format_args!("the provider {}", self.issuer)));
        match &fetched {
            Ok(published) => *self.latest.lock() = Some(published.clone()),
            Err(problem) => tracing::warn!("Cannot get the keys of {}", problem.cause),
        }
        last.insert((began, fetched)).1.clone()
    }

    async fn fetch(&self) -> Result<Published> {
        let base = self.issuer.trim_end_matches('/');
        let metadata: Metadata =
            json_from(self.http.get(format!("{base}/.well-known/openid-configuration"))).await?;
        if metadata.issuer != self.issuer {
            return Err(Problem::new(format!(
                "it calls itself {}, so MCP_BRIDGE_OIDC_ISSUER must too",
                metadata.issuer
            )));
        }
        let address = Url::parse(&metadata.jwks_uri).ok().filter(is_private_in_transit);
        let address =
            address.ok_or_else(|| Problem::new("its jwks_uri is not an https:// address"))?;
        let KeySet { keys } = json_from(self.http.get(address)).await?;
        let usable = |key: Value| {
            // Skip encryption keys and symmetric keys: anyone could sign with a secret that is
            // published.
            let signs = key["use"] != "enc" && key["kty"] != "oct";
            let key: Jwk = serde_json::from_value(key).ok().filter(|_| signs)?;
            Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok()?))
        };
        let keys = keys.into_iter().filter_map(usable).collect();
        Ok(Published { metadata, keys, fetched_at: Instant::now() })
    }
}
