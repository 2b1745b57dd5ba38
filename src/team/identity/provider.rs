//! Uses an OpenID provider: verifies its access tokens for `/mcp`, and signs users in to the
//! console.

use std::sync::Arc;

use jiff::Timestamp;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Validation, decode, decode_header};
use oauth2::{PkceCodeChallenge, PkceCodeVerifier};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Url};
use serde::Deserialize;
use serde_json::Value;

use super::keys::{Keys, json_from};
use super::{Caller, Credential, Refusal, User};
use crate::base::problem::{During, Problem, Result};
use crate::base::settings::team::ProviderSettings;
use crate::base::text;

const CLOCK_SKEW_SECONDS: u64 = 5;

pub struct Provider {
    pub settings: ProviderSettings,
    http: Client,
    keys: Arc<Keys>,
}

/// One browser's sign-in at the provider. Its secret is stored only in that browser's cookie.
pub struct SignIn<'a> {
    pub secret: &'a str,
    pub redirect_uri: String,
}

impl SignIn<'_> {
    /// Returns a hash of the secret, which is sent to the provider as both `state` and `nonce`.
    pub fn mark(&self) -> String {
        text::digest(format!("mark {}", self.secret), 32)
    }
}

#[derive(Deserialize)]
struct Issued {
    id_token: String,
}

fn why(error: &ErrorKind) -> &'static str {
    match error {
        ErrorKind::ExpiredSignature => "the token has expired",
        ErrorKind::ImmatureSignature => "the token is not valid yet",
        ErrorKind::InvalidAudience => {
            "the token is for another audience (MCP_BRIDGE_OIDC_AUDIENCE)"
        }
        ErrorKind::InvalidIssuer => "the token is from another issuer",
        ErrorKind::MissingRequiredClaim(_) => "the token lacks iss, sub, aud or exp",
        _ => "the token is not signed by the provider",
    }
}

impl Provider {
    pub fn new(settings: ProviderSettings, http: Client) -> Self {
        Self { keys: Arc::new(Keys::new(settings.issuer.clone(), http.clone())), settings, http }
    }

    pub async fn verify(&self, token: &str) -> Result<Caller, Refusal> {
        self.caller(&self.claims(token, &self.settings.audiences).await?)
    }

    async fn claims(&self, token: &str, audiences: &[String]) -> Result<Value, Refusal> {
        let header =
            decode_header(token).map_err(|_| Refusal::Invalid("the token is not a signed JWT"))?;
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["iss", "sub", "aud", "exp"]);
        validation.set_issuer(&[&self.settings.issuer]);
        validation.set_audience(audiences);
        (validation.validate_nbf, validation.leeway) = (true, CLOCK_SKEW_SECONDS);
        let published = self.keys.including(header.kid.as_deref()).await?;
        let keys = published.keys_named(header.kid.as_deref());
        let mut error = ErrorKind::InvalidSignature;
        for key in keys.filter(|key| key.family() == header.alg.family()) {
            match decode(token, key, &validation) {
                Ok(token) => return Ok(token.claims),
                Err(other) if *other.kind() != ErrorKind::InvalidSignature => {
                    error = other.into_kind()
                }
                Err(_) => {}
            }
        }
        Err(Refusal::Invalid(why(&error)))
    }

    fn caller(&self, claims: &Value) -> Result<Caller, Refusal> {
        let subject = claims["sub"].as_str().filter(|subject| (1..=255).contains(&subject.len()));
        let subject = subject.ok_or(Refusal::Invalid("the token names no subject"))?;
        // The claim's name may be a JSON pointer, to reach nested claims such as Keycloak's roles.
        let claim = &self.settings.groups_claim;
        let groups = match claims.get(claim).or_else(|| claims.pointer(claim)) {
            Some(Value::Array(groups)) => {
                groups.iter().filter_map(Value::as_str).map(Into::into).collect()
            }
            one => Vec::from_iter(one.and_then(Value::as_str).map(Into::into)),
        };
        let expiry = claims["exp"].as_f64().and_then(|it| Timestamp::from_second(it as i64).ok());
        Ok(Caller {
            user: User {
                name: format!("oidc:{subject}"),
                issuer: Some(self.settings.issuer.clone()),
            },
            groups,
            credential: Credential::Provider(expiry.unwrap_or_default()),
        })
    }

    fn client_id(&self) -> Result<&String> {
        self.settings.client_id.as_ref().ok_or_else(|| {
            Problem::new("the console is not registered with the provider")
                .hint("the operator can set MCP_BRIDGE_OIDC_CLIENT_ID")
        })
    }

    /// Returns the provider's URL to which the browser is sent to sign in.
    pub async fn sign_in_address(&self, sign_in: &SignIn<'_>) -> Result<Url> {
        let challenge = PkceCodeChallenge::from_code_verifier_sha256(&PkceCodeVerifier::new(
            sign_in.secret.into(),
        ));
        let query = [
            ("response_type", "code"),
            ("scope", "openid"),
            ("client_id", self.client_id()?),
            ("redirect_uri", &sign_in.redirect_uri),
            ("state", &sign_in.mark()),
            ("nonce", &sign_in.mark()),
            ("code_challenge", challenge.as_str()),
            ("code_challenge_method", "S256"),
        ];
        let endpoint = self.keys.including(None).await?.metadata.authorization_endpoint.clone();
        Url::parse_with_params(&endpoint.unwrap_or_default(), query)
            .during("the provider has no authorization_endpoint")
    }

    pub async fn redeem(&self, sign_in: &SignIn<'_>, code: &str) -> Result<Caller, Refusal> {
        let client_id = self.client_id()?;
        let form = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("client_id", client_id),
            ("redirect_uri", &sign_in.redirect_uri),
            ("code_verifier", sign_in.secret),
        ];
        let endpoint = self.keys.including(None).await?.metadata.token_endpoint.clone();
        let mut request = self
            .http
            .post(endpoint.unwrap_or_default())
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(serde_urlencoded::to_string(form).unwrap_or_default());
        if let Some(secret) = &self.settings.client_secret {
            request = request.basic_auth(client_id, Some(secret));
        }
        let Issued { id_token } =
            json_from(request).await.map_err(|it| it.during("the provider gave no ID token"))?;
        let claims = self.claims(&id_token, std::slice::from_ref(client_id)).await?;
        if claims["nonce"] != sign_in.mark() {
            return Err(Refusal::Invalid("the ID token is from another sign-in"));
        }
        self.caller(&claims)
    }
}
