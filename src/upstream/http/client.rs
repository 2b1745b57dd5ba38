//! Sends HTTP requests to one server with its credentials, and explains why one was refused.

use std::sync::Arc;

use reqwest::header::{ACCEPT, CONTENT_TYPE, COOKIE, WWW_AUTHENTICATE};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use rmcp::transport::auth::WWWAuthenticateParams;

use super::body::{gunzipped, leaving_gzip};
use super::cookies::Cookies;
use super::credentials::{Credentials, RequestAuth};
use super::error::{HttpError, quote};
use crate::base::problem::{During, Result};
use crate::base::settings::Settings;
use crate::config::discovery::Remote;
use crate::upstream::network;

pub const EVENT_STREAM: &str = "text/event-stream";

pub struct HttpClient {
    client: reqwest::Client,
    pub url: Url,
    credentials: Credentials,
    cookies: Arc<Cookies>,
}

impl HttpClient {
    pub async fn new(server: &str, remote: &Remote, settings: &Settings) -> Result<Self> {
        let cookies = Arc::new(Cookies::default());
        let builder =
            network::client_builder(&settings.environment).cookie_provider(cookies.clone());
        Ok(Self {
            client: leaving_gzip(builder).build().during("cannot set up HTTP")?,
            url: Url::parse(&remote.url).during("its URL is invalid")?,
            credentials: Credentials::new(server, remote, settings).await?,
            cookies,
        })
    }

    pub fn get_events(&self) -> RequestBuilder {
        self.client.get(self.url.clone()).header(ACCEPT, EVENT_STREAM)
    }

    pub fn post(&self, url: &Url, message: Vec<u8>) -> RequestBuilder {
        let request = self.client.post(url.clone()).header(CONTENT_TYPE, "application/json");
        request.header(ACCEPT, "application/json, text/event-stream").body(message)
    }

    pub fn delete(&self) -> RequestBuilder {
        self.client.request(Method::DELETE, self.url.clone())
    }

    /// Sends a request, and fails unless the response is a success. After a 401 the request is sent
    /// once more, but only if different credentials can be obtained.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, HttpError> {
        let auth = self.credentials.current().await.map_err(HttpError::not_sent)?;
        let spare = request.try_clone();
        let mut response = self.send_with(request, &auth).await?;
        if let (status @ StatusCode::UNAUTHORIZED, Some(request)) = (response.status(), spare) {
            let refused = |problem| HttpError::refused(status, status.as_u16().into(), problem);
            let renewed = self.credentials.renewed(&auth).await;
            if let Some(auth) = renewed.map_err(refused)? {
                response = self.send_with(request, &auth).await?;
            }
        }
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(self.explain(response).await)
        }
    }

    async fn send_with(
        &self,
        request: RequestBuilder,
        auth: &RequestAuth,
    ) -> reqwest::Result<Response> {
        let mut request = auth.token.iter().fold(request, RequestBuilder::bearer_auth).build()?;
        for (name, value) in &auth.headers {
            request.headers_mut().entry(name).or_insert_with(|| value.clone());
        }
        // reqwest adds the server's cookies only to a request that has none of its own.
        if request.headers().contains_key(COOKIE) {
            let url = request.url().clone();
            self.cookies.add_to(request.headers_mut(), &url);
        }
        self.client.execute(request).await.map(gunzipped)
    }

    /// Returns the `WWW-Authenticate` challenge that the server gives a client with no login. It
    /// sends a POST, since many servers challenge nothing else.
    pub async fn challenge(mut self) -> Result<Option<String>> {
        self.credentials.login = None;
        let ping = self.post(&self.url, br#"{"jsonrpc":"2.0","id":0,"method":"ping"}"#.into());
        let response = self.send_with(ping, &self.credentials.current().await?).await;
        Ok(challenge_in(&response.map_err(|error| HttpError::from(error).problem)?))
    }

    async fn explain(&self, response: Response) -> HttpError {
        let is_redirect = response.status().is_redirection();
        let challenge = challenge_in(&response).unwrap_or_default();
        let challenge = WWWAuthenticateParams::parse(&challenge, &self.url);
        let secrets = &self.credentials.secrets;
        let mut error = HttpError::from_response(response, secrets).await;
        let login = self.credentials.login.as_deref();
        if is_redirect {
            error.problem =
                error.problem.hint("if the server has moved, put that address in its \"url\"");
        } else if challenge.is_insufficient_scope() {
            let scope = challenge.scope.unwrap_or_default();
            let lack = format!("its credentials lack the scope {:?}", quote(&scope, 300, secrets));
            error.problem = error.problem.during(lack);
            if let Some(login) = login {
                error.problem = error.problem.hint(login.ask_next_time_for(&scope).await);
            }
        } else if error.is_refusal_with(StatusCode::UNAUTHORIZED) {
            let refusal = error.problem.during("it refused the credentials");
            error.problem = match login {
                Some(login) => login.needed().of_kind(refusal.kind),
                None => refusal.hint("check the headers in its definition"),
            };
        }
        error
    }
}

fn challenge_in(response: &Response) -> Option<String> {
    let challenges = response.headers().get_all(WWW_AUTHENTICATE).iter();
    let challenges: Vec<_> = challenges.filter_map(|value| value.to_str().ok()).collect();
    (!challenges.is_empty()).then(|| challenges.join(", "))
}

pub fn is_event_stream(response: &Response) -> bool {
    let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    kind.is_some_and(|kind| kind.to_ascii_lowercase().starts_with(EVENT_STREAM))
}
