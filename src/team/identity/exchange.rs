//! Exchanges the code from a browser's sign-in for tokens, at the provider's token endpoint.

use std::io;
use std::time::Duration;

use oauth2::basic::{
    BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse,
    BasicTokenType,
};
use oauth2::{
    AccessToken, AuthType, AuthorizationCode, ClientId, ClientSecret, HttpRequest, HttpResponse,
    PkceCodeVerifier, RedirectUrl, RefreshToken, RequestTokenError, Scope, StandardRevocableToken,
    TokenResponse, TokenUrl,
};
use reqwest::Url;
use serde::{Deserialize, Serialize};

use super::keys::{DEADLINE, Metadata, body_of};
use crate::base::problem::{During, Problem, Result};
use crate::base::settings::team::is_private_in_transit;
use crate::base::text;

type OAuthClient = oauth2::Client<
    BasicErrorResponse,
    Issued,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
>;

/// The two members of a token response that the console uses. Providers differ in how they write
/// the others, such as `expires_in`, so those are not read.
#[derive(Debug, Serialize, Deserialize)]
pub struct Issued {
    pub id_token: String,
    pub access_token: AccessToken,
}

impl TokenResponse for Issued {
    type TokenType = BasicTokenType;

    fn access_token(&self) -> &AccessToken {
        &self.access_token
    }

    fn token_type(&self) -> &BasicTokenType {
        &BasicTokenType::Bearer
    }

    fn expires_in(&self) -> Option<Duration> {
        None
    }

    fn refresh_token(&self) -> Option<&RefreshToken> {
        None
    }

    fn scopes(&self) -> Option<&Vec<Scope>> {
        None
    }
}

pub struct Exchange<'a> {
    pub client_id: &'a str,
    pub client_secret: Option<&'a str>,
    pub redirect_uri: &'a str,
    pub code: &'a str,
    pub verifier: &'a str,
}

impl Exchange<'_> {
    pub async fn make(&self, metadata: &Metadata, http: &reqwest::Client) -> Result<Issued> {
        let endpoint = metadata.token_endpoint.as_deref().and_then(|it| Url::parse(it).ok());
        let endpoint = endpoint.filter(is_private_in_transit);
        let endpoint = endpoint
            .ok_or_else(|| Problem::new("its token_endpoint is not an https:// address"))?;
        let redirect =
            RedirectUrl::new(self.redirect_uri.into()).during("the redirect is invalid")?;
        let mut client = OAuthClient::new(ClientId::new(self.client_id.into()))
            .set_token_uri(TokenUrl::from_url(endpoint))
            .set_redirect_uri(redirect)
            .set_auth_type(auth_type(metadata));
        if let Some(secret) = self.client_secret {
            client = client.set_client_secret(ClientSecret::new(secret.into()));
        }
        let request = client
            .exchange_code(AuthorizationCode::new(self.code.into()))
            .set_pkce_verifier(PkceCodeVerifier::new(self.verifier.into()));
        let http = http.clone();
        let send = move |request| send(http.clone(), request);
        request.request_async(&send).await.map_err(|error| match error {
            RequestTokenError::ServerResponse(refusal) => {
                Problem::new(format!("it answered {}", text::shorten(&refusal.to_string(), 500)))
            }
            other => Problem::from_error(&other),
        })
    }
}

/// Chooses Basic authentication, which is the standard's default, unless the provider lacks it.
fn auth_type(metadata: &Metadata) -> AuthType {
    match &metadata.token_endpoint_auth_methods_supported {
        Some(methods) if methods.iter().all(|it| it != "client_secret_basic") => {
            AuthType::RequestBody
        }
        _ => AuthType::BasicAuth,
    }
}

async fn send(http: reqwest::Client, request: HttpRequest) -> io::Result<HttpResponse> {
    let (head, body) = request.into_parts();
    let sending = http.post(head.uri.to_string()).headers(head.headers).body(body);
    let answer = sending.timeout(DEADLINE).send().await.map_err(io::Error::other)?;
    let (status, headers) = (answer.status(), answer.headers().clone());
    let body = body_of(answer).await.map_err(|problem| io::Error::other(problem.cause))?;
    // `oauth2` would leave the status out of its error for a refusal that is not in OAuth's form.
    if !status.is_success() && serde_json::from_slice::<BasicErrorResponse>(&body).is_err() {
        let words = String::from_utf8_lossy(&body);
        return Err(io::Error::other(format!(
            "it answered {status} {}",
            text::shorten(&words, 200)
        )));
    }
    let mut response = HttpResponse::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    Ok(response)
}
