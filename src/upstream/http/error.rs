//! How an HTTP request failed, and what that says about whether the server acted on it.

use std::fmt::{self, Display};
use std::time::Duration;

use reqwest::header::RETRY_AFTER;
use reqwest::{Response, StatusCode};
use tokio::io::AsyncReadExt;

use super::body::body_of;
use super::redirect;
use crate::base::framing::rpc::Envelope;
use crate::base::limits::KIB;
use crate::base::problem::Problem;
use crate::base::problem::ProblemKind::{NotSent, OutcomeUnknown, Refused};
use crate::base::secrets::Secrets;
use crate::base::text;
use crate::upstream::codec;

const LONGEST_EXPLANATION: u64 = 64 * KIB as u64;
const EXPLANATION_DEADLINE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone)]
pub struct HttpError {
    /// The HTTP status if the server refused the request, and `None` for any other failure.
    pub refusal: Option<StatusCode>,
    pub problem: Problem,
}

impl HttpError {
    /// Builds the error for a request that was never sent, for lack of a connection or of
    /// credentials.
    pub fn not_sent(problem: Problem) -> Self {
        Self { refusal: None, problem: problem.of_kind(NotSent) }
    }

    pub fn unknown(problem: Problem) -> Self {
        Self { refusal: None, problem: problem.of_kind(OutcomeUnknown) }
    }

    pub fn refused(status: StatusCode, code: i32, problem: Problem) -> Self {
        Self { refusal: Some(status), problem: problem.of_kind(Refused { code }) }
    }

    pub fn is_refusal_with(&self, status: StatusCode) -> bool {
        self.refusal == Some(status)
    }

    /// Builds the error for a response whose status is not a success, quoting its body.
    pub async fn from_response(response: Response, secrets: &Secrets) -> Self {
        let status = response.status();
        let mut cause = format!("HTTP {status}");
        if let Some(destination) = redirect::destination(&response) {
            cause = format!("{cause} to {}", quote(&destination, 300, secrets));
        }
        if let Some(delay) = response.headers().get(RETRY_AFTER) {
            let delay = quote(&String::from_utf8_lossy(delay.as_bytes()), 40, secrets);
            let unit = if delay.parse::<u64>().is_ok() { " seconds" } else { "" };
            cause = format!("{cause} (Retry-After: {delay}{unit})");
        }
        let mut body = Vec::new();
        let mut source = body_of(response).take(LONGEST_EXPLANATION);
        // A slow or broken body is ignored, since the status alone is enough for the error.
        let _ = tokio::time::timeout(EXPLANATION_DEADLINE, source.read_to_end(&mut body)).await;
        let envelope = Envelope::parse(&body);
        let error = envelope.as_ref().and_then(|envelope| envelope.error).map(codec::read_error);
        let error = error.filter(|error| error.code.0 != 0);
        let explanation = match &error {
            Some(error) => secrets.redact(&codec::describe_error(error)).into_owned(),
            None => quote(&String::from_utf8_lossy(&body), 300, secrets),
        };
        // An HTML body is left out, since a gateway's error page adds nothing to the status.
        if !explanation.is_empty() && !explanation.starts_with('<') {
            cause = format!("{cause}: {explanation}");
        }
        let has_id = envelope.is_some_and(|envelope| envelope.id::<i64>().is_some());
        let refused = |code| Self::refused(status, code, Problem::new(&cause));
        match (status.as_u16(), error) {
            (number @ (401 | 403 | 429), _) => refused(number.into()),
            (_, Some(error)) if has_id => refused(error.code.0),
            // A 4xx status is a refusal, except 408, which gateways also return when they stop
            // waiting for a server that may have acted.
            (number @ (400..=407 | 409..500), error) => {
                refused(error.map_or(number.into(), |it| it.code.0))
            }
            _ => Self::unknown(Problem::new(&cause)),
        }
    }
}

impl From<reqwest::Error> for HttpError {
    fn from(error: reqwest::Error) -> Self {
        let classify = if error.is_connect() { Self::not_sent } else { Self::unknown };
        // Name only the origin, since the URL's path or query may hold a credential.
        let origin = error.url().map(|url| url.origin().ascii_serialization());
        let problem = Problem::from_error(&error.without_url());
        classify(origin.into_iter().fold(problem, Problem::during))
    }
}

impl Display for HttpError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problem.fmt(formatter)
    }
}

impl std::error::Error for HttpError {}

/// Prepares a server's text for an error message: redacts any credentials that it repeats, escapes
/// control characters and shortens it.
pub fn quote(words: &str, limit: usize, secrets: &Secrets) -> String {
    text::shorten(&text::escape_controls(&secrets.redact(words.trim())), limit).into_owned()
}
