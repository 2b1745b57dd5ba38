//! HTTP to a remote server: its headers and login, and Streamable HTTP on rmcp's transport.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Url, redirect};
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError,
    StreamableHttpPostResponse, StreamableHttpResponseLimits,
};
use tokio::process::Command;
use tokio::sync::watch;

use super::oauth::{self, Login};
use crate::discovery::{self, Remote};
use crate::limits::{CALLS_IN_FLIGHT, MESSAGE_BYTES};
use crate::problem::{During, Problem, Result};
use crate::settings::Settings;
use crate::telemetry::secrets;
use crate::{process, wire};

pub type HttpError = StreamableHttpError<reqwest::Error>;
type Headers = HashMap<HeaderName, HeaderValue>;

const CONNECT_DEADLINE: Duration = Duration::from_secs(15);
const MOST_REDIRECTS: usize = 5;

#[derive(Clone)]
pub struct HttpClient {
    pub client: reqwest::Client,
    pub url: Url,
    login: Option<Arc<Login>>,
    /// What to tell the user when the server answers 401.
    unauthorized: Problem,
    /// Why the server's end of the session is gone, once it is.
    pub lost: watch::Sender<Option<Problem>>,
}

impl HttpClient {
    pub async fn new(server: &str, remote: &Remote, settings: &Settings) -> Result<Self> {
        let headers = headers(remote).await?;
        let has_own_authorization =
            headers.contains_key(header::AUTHORIZATION) || remote.oauth.is_none();
        // Our headers are credentials, so they follow no redirect to another origin.
        let redirects = redirect::Policy::custom(|attempt| {
            let is_safe = attempt.previous().len() <= MOST_REDIRECTS
                && attempt
                    .previous()
                    .iter()
                    .all(|earlier| earlier.origin() == attempt.url().origin())
                && matches!(attempt.status().as_u16(), 307 | 308);
            if is_safe { attempt.follow() } else { attempt.stop() }
        });
        // A connection is not reused: if a stale one failed, nobody could tell whether it was sent.
        let builder = reqwest::Client::builder()
            .default_headers(headers)
            .redirect(redirects)
            .pool_max_idle_per_host(0);
        Ok(Self {
            client: builder
                .connect_timeout(CONNECT_DEADLINE)
                .build()
                .during("cannot set up HTTP")?,
            url: Url::parse(&remote.url).during("its URL is invalid")?,
            login: if has_own_authorization {
                None
            } else {
                Login::resume(remote, settings).await?.map(Arc::new)
            },
            unauthorized: if has_own_authorization {
                Problem::new("it refused the credentials (HTTP 401)")
                    .hint("check the headers in its definition")
            } else {
                oauth::login_needed(server)
            },
            lost: watch::Sender::default(),
        })
    }

    pub fn into_transport(self) -> StreamableHttpClientTransport<Self> {
        let mut config = StreamableHttpClientTransportConfig::with_uri(self.url.as_str());
        config.max_concurrent_requests = 4 * CALLS_IN_FLIGHT;
        // A restarted server may have other tools, so it gets a whole new connection.
        config.reinit_on_expired_session = false;
        StreamableHttpClientTransport::with_client(self, config)
    }

    /// Sends with the current token, and once more with a new one if that is refused.
    pub async fn authorized<T, F>(&self, send: impl Fn(Option<String>) -> F) -> Result<T, HttpError>
    where
        F: Future<Output = Result<T, HttpError>>,
    {
        let Some(login) = &self.login else { return send(None).await };
        let token = login.token(None).await?;
        match send(Some(token.clone())).await {
            Err(error) if is_unauthorized(&error) => {
                send(Some(login.token(Some(token)).await?)).await
            }
            result => result,
        }
    }

    /// Words without the URL, whose path or query may be a credential.
    pub fn describe(&self, error: &HttpError) -> Problem {
        let problem = match error {
            error if is_unauthorized(error) => return self.unauthorized.clone(),
            HttpError::Client(error) => Problem::from_error(error),
            HttpError::ResponseBodyTooLarge { .. } => Problem::new(wire::too_large("the result")),
            error => Problem::from_error(error),
        };
        Problem::new(crate::text::shorten(
            &problem.cause.replace(self.url.as_str(), &self.url.origin().ascii_serialization()),
            500,
        ))
    }

    /// Ends the connection after an error that a new one may not have.
    fn note_loss<T>(&self, result: Result<T, HttpError>) -> Result<T, HttpError> {
        if let Some(error) = result.as_ref().err().filter(|error| never_arrived(error)) {
            self.lost.send_replace(Some(self.describe(error)));
        }
        result
    }
}

fn is_unauthorized(error: &HttpError) -> bool {
    match error {
        HttpError::AuthRequired(_)
        | HttpError::Auth(rmcp::transport::AuthError::AuthorizationRequired) => true,
        HttpError::UnexpectedServerResponse(response) => response.starts_with("HTTP 401"),
        _ => false,
    }
}

/// Whether the error proves that the server did not act on the request.
pub fn never_arrived(error: &HttpError) -> bool {
    match error {
        HttpError::Client(error) => error.is_connect(),
        HttpError::SessionExpired | HttpError::Auth(_) => true,
        error => is_unauthorized(error),
    }
}

async fn headers(remote: &Remote) -> Result<HeaderMap> {
    let mut given = remote.headers.clone();
    if let Some(helper) = &remote.headers_helper {
        let printed = process::output_of(
            Command::new("/bin/sh").args(["-c", helper]),
            Duration::from_secs(10),
        )
        .await;
        let printed = printed.map_err(|problem| problem.during("its headersHelper failed"))?;
        given.extend(
            serde_json::from_slice::<HashMap<String, String>>(&printed).map_err(|_| {
                Problem::new("its headersHelper must print a JSON object of strings")
            })?,
        );
        secrets::register(discovery::header_secrets(&given));
    }
    let mut headers = HeaderMap::new();
    for (name, value) in given {
        let parsed = HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(value.trim()).ok());
        let (name, mut value) = parsed.ok_or_else(|| {
            Problem::new(format!("its header {name:?} has a character that HTTP forbids"))
        })?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}

impl StreamableHttpClient for HttpClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, HttpError> {
        let mut limits = StreamableHttpResponseLimits::default();
        (limits.max_json_response_size, limits.max_sse_event_size) = (MESSAGE_BYTES, MESSAGE_BYTES);
        let post = |token| {
            self.client.post_message_with_response_limits(
                uri.clone(),
                message.clone(),
                session.clone(),
                token,
                headers.clone(),
                limits,
            )
        };
        let mut response = self.authorized(post).await;
        // An error without an ID is the HTTP layer's, and would leave the request unanswered.
        if let (Ok(StreamableHttpPostResponse::Json(JsonRpcMessage::Error(refusal), _)), JsonRpcMessage::Request(request)) = (&mut response, &message)
            && refusal.id.replace(request.id.clone()).is_none_or(|id| id != request.id)
            // The official examples answer a forgotten session this way, not with 404.
            && session.is_some()
            && refusal.error.message.to_lowercase().contains("session")
        {
            response = Err(HttpError::SessionExpired);
        }
        self.note_loss(response)
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<(), HttpError> {
        self.authorized(|token| {
            self.client.delete_session(uri.clone(), session.clone(), token, headers.clone())
        })
        .await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<BoxStream<'static, Result<sse_stream::Sse, SseError>>, HttpError> {
        let get = |token| {
            self.client.get_stream_with_max_sse_event_size(
                uri.clone(),
                session.clone(),
                last_event.clone(),
                token,
                headers.clone(),
                MESSAGE_BYTES,
            )
        };
        match self.authorized(get).await {
            // Many servers have no such stream, and say so in any way they like.
            Err(error)
                if last_event.is_none()
                    && !matches!(&error, HttpError::Client(error) if error.is_connect()) =>
            {
                Err(error)
            }
            Err(HttpError::Client(error)) if error.status().is_some() => {
                self.note_loss(Err(HttpError::SessionExpired))
            }
            result => self.note_loss(result),
        }
    }
}
