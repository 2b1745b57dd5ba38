//! Uses an OpenID provider: verifies its access tokens for `/mcp`, and signs users in to the
//! console.

use std::sync::Arc;

use jiff::Timestamp;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Validation, decode, decode_header};
use oauth2::{PkceCodeChallenge, PkceCodeVerifier};
use reqwest::{Client, Url};
use serde_json::Value;

use super::exchange::Exchange;
use super::keys::Keys;
use super::{Caller, Credential, Refusal, User};
use crate::base::problem::{During, Problem, Result};
use crate::base::settings::team::ProviderSettings;
use crate::base::text;
use crate::consent::policy::Groups;

const CLOCK_SKEW_SECONDS: f64 = 5.0;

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

/// The caller whom the provider vouches for.
pub struct Identity {
    pub caller: Caller,
    /// Whether the token says that it leaves the groups out, as Entra ID's do past 200 groups.
    pub are_groups_withheld: bool,
    /// Whether it comes from an ID token, whose user and groups may differ from a client's.
    pub is_from_id_token: bool,
}

/// Finds a claim by its name, or by a JSON pointer for nested ones such as Keycloak's roles.
fn claim<'a>(claims: &'a Value, name: &str) -> Option<&'a Value> {
    claims.get(name).or_else(|| claims.pointer(name))
}

fn name_in(value: &Value) -> Option<String> {
    match value {
        Value::String(name) => Some(name.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

fn groups_in(claim: Option<&Value>) -> Groups {
    let names = match claim {
        Some(Value::Array(groups)) => groups.iter().map(name_in).collect(),
        // Some providers join several groups with commas, but a comma is also part of an LDAP name.
        Some(Value::String(name)) if name.contains('=') => Some(vec![name.clone()]),
        Some(Value::String(names)) => Some(names.split(',').map(|it| it.trim().into()).collect()),
        _ => None,
    };
    names.map_or(Groups::Unknown, Groups::Listed)
}

/// Checks `exp` and `nbf`. `jsonwebtoken` cannot read a time with a fraction when `serde_json` has
/// arbitrary precision, as it has here.
fn check_times(claims: &Value) -> Result<(), Refusal> {
    let now = Timestamp::now().as_duration().as_secs_f64();
    let expiry = claims["exp"].as_f64().ok_or(Refusal::Invalid("the token lacks exp"))?;
    if now > expiry + CLOCK_SKEW_SECONDS {
        return Err(Refusal::Invalid("the token has expired"));
    }
    let start = claims.get("nbf").map_or(Some(0.0), Value::as_f64);
    let has_started = start.is_some_and(|start| start <= now + CLOCK_SKEW_SECONDS);
    has_started.then_some(()).ok_or(Refusal::Invalid("the token is not valid yet"))
}

fn why(error: &ErrorKind) -> &'static str {
    match error {
        ErrorKind::InvalidAudience => {
            "the token is for another audience (MCP_BRIDGE_OIDC_AUDIENCE, MCP_BRIDGE_OIDC_SCOPES)"
        }
        ErrorKind::InvalidIssuer => "the token is from another issuer",
        ErrorKind::MissingRequiredClaim(_) => "the token lacks iss or aud",
        _ => "the token is not signed by the provider",
    }
}

impl Provider {
    pub fn new(settings: ProviderSettings, http: Client) -> Self {
        Self { keys: Arc::new(Keys::new(settings.issuer.clone(), http.clone())), settings, http }
    }

    pub async fn verify(&self, token: &str) -> Result<Identity, Refusal> {
        self.identity(&self.claims(token, &self.settings.audiences).await?)
    }

    async fn claims(&self, token: &str, audiences: &[String]) -> Result<Value, Refusal> {
        let header =
            decode_header(token).map_err(|_| Refusal::Invalid("the token is not a signed JWT"))?;
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["iss", "aud"]);
        validation.set_issuer(&[&self.settings.issuer]);
        validation.set_audience(audiences);
        (validation.validate_exp, validation.validate_nbf) = (false, false);
        let published = self.keys.including(header.kid.as_deref()).await?;
        let keys = published.keys_named(header.kid.as_deref());
        let mut error = ErrorKind::InvalidSignature;
        for key in keys.filter(|key| key.family() == header.alg.family()) {
            match decode::<Value>(token, key, &validation) {
                Ok(token) => return check_times(&token.claims).map(|()| token.claims),
                Err(other) if *other.kind() != ErrorKind::InvalidSignature => {
                    error = other.into_kind()
                }
                Err(_) => {}
            }
        }
        Err(Refusal::Invalid(why(&error)))
    }

    fn identity(&self, claims: &Value) -> Result<Identity, Refusal> {
        let ProviderSettings { issuer, user_claim, groups_claim, .. } = &self.settings;
        let name = claim(claims, user_claim).and_then(name_in);
        let name = name.filter(|name| (1..=255).contains(&name.len())).ok_or(Refusal::Invalid(
            "the token lacks the claim that names its user (MCP_BRIDGE_OIDC_USER_CLAIM)",
        ))?;
        let is_unverified =
            claims["email_verified"] == false || claims["email_verified"] == "false";
        if user_claim.trim_start_matches('/') == "email" && is_unverified {
            return Err(Refusal::Invalid("the provider has not verified the email address"));
        }
        let groups = groups_in(claim(claims, groups_claim));
        let is_elsewhere =
            claims["_claim_names"].get(groups_claim.trim_start_matches('/')).is_some();
        let expiry = claims["exp"].as_f64().and_then(|it| Timestamp::from_second(it as i64).ok());
        Ok(Identity {
            are_groups_withheld: is_elsewhere
                || groups == Groups::Unknown && claims["hasgroups"] == true,
            is_from_id_token: false,
            caller: Caller {
                user: User { name: format!("oidc:{name}"), issuer: Some(issuer.clone()) },
                groups,
                credential: Credential::Provider(expiry.unwrap_or_default()),
            },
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
        let others = self.settings.scopes.iter().filter(|scope| *scope != "openid");
        let scopes = others.fold("openid".to_owned(), |all, scope| format!("{all} {scope}"));
        let query = [
            ("response_type", "code"),
            ("scope", &scopes),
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

    /// Finishes a browser's sign-in, which then lasts longer than the tokens that it brings.
    pub async fn redeem(&self, sign_in: &SignIn<'_>, code: &str) -> Result<Identity, Refusal> {
        let client_id = self.client_id()?;
        let exchange = Exchange {
            client_id,
            client_secret: self.settings.client_secret.as_deref(),
            redirect_uri: &sign_in.redirect_uri,
            code,
            verifier: sign_in.secret,
        };
        let published = self.keys.including(None).await?;
        let issued = exchange.make(&published.metadata, &self.http).await;
        let issued = issued.map_err(|it| it.during("the provider gave no ID token"))?;
        let claims = self.claims(&issued.id_token, std::slice::from_ref(client_id)).await?;
        if claims["nonce"] != sign_in.mark() {
            return Err(Refusal::Invalid("the ID token is from another sign-in"));
        }
        // An access token for the bridge names the user as their client's token does, whereas
        // Entra ID and Okta put another `sub` in the ID token.
        let mut identity = match self.verify(issued.access_token.secret()).await {
            Ok(identity) => identity,
            Err(_) => Identity { is_from_id_token: true, ..self.identity(&claims)? },
        };
        identity.caller.credential = Credential::Account;
        Ok(identity)
    }
}
