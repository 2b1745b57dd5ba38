//! The context that travels with every message about a run: its ID, its span and its progress sink.

use std::fmt;
use std::sync::Arc;

use tracing::Span;

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct RequestId(Arc<str>);

impl RequestId {
    pub fn random() -> Self {
        Self(random_id().into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// Returns 32 hex digits from the operating system's random source.
pub fn random_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// A progress report on a slow step, for whoever is waiting for it.
#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    pub message: String,
    /// For a download, the bytes received so far and the total.
    pub bytes: Option<(u64, u64)>,
    /// Whether the step takes so long that even a reader without a live display should be told of
    /// it.
    pub is_slow: bool,
}

#[derive(Clone)]
pub struct Progress(Arc<dyn Fn(Step) + Send + Sync>);

impl Progress {
    /// Sends progress reports to `listener`, which must not block. It may drop reports when it is
    /// busy.
    pub fn new(listener: impl Fn(Step) + Send + Sync + 'static) -> Self {
        Self(Arc::new(listener))
    }

    pub fn silent() -> Self {
        Self::new(|_| {})
    }

    pub fn report(&self, message: impl Into<String>) {
        self.0(Step { message: message.into(), bytes: None, is_slow: false });
    }

    pub fn report_delay(&self, message: impl Into<String>) {
        self.0(Step { message: message.into(), bytes: None, is_slow: true });
    }

    pub fn report_bytes(&self, message: impl Into<String>, done: u64, total: u64) {
        self.0(Step { message: message.into(), bytes: Some((done, total)), is_slow: true });
    }
}

/// The request and the user on whose behalf a piece of work is done.
#[derive(Clone)]
pub struct Origin {
    pub request_id: RequestId,
    pub span: Span,
    pub progress: Progress,
    /// The user's name, if the request came from a user of `serve`.
    pub user: Option<Arc<str>>,
}

/// Opens a child of an [`Origin`]'s span, with the fields that all of the bridge's spans have.
macro_rules! child_span {
    ($origin:expr, $name:literal $(, $($fields:tt)*)?) => {
        tracing::info_span!(
            parent: &$origin.span,
            $name,
            request_id = $origin.request_id.as_str(),
            user.name = $origin.user.as_deref(),
            otel.status_description = tracing::field::Empty,
            "error.type" = tracing::field::Empty,
            $($($fields)*)?
        )
    };
}
pub(crate) use child_span;

impl Origin {
    /// Creates an origin for work that no request asked for. Its spans start traces of their own.
    pub fn background() -> Self {
        Self {
            request_id: RequestId::random(),
            span: Span::none(),
            progress: Progress::silent(),
            user: None,
        }
    }

    pub fn within(&self, span: Span) -> Self {
        Self { span, ..self.clone() }
    }
}
