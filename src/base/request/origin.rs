//! What travels with every message about a run: its ID, its span and a way to report progress.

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

/// 32 hex digits from the operating system's random source.
pub fn random_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// A slow step, as told to whoever is waiting for it.
#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    pub message: String,
    /// Bytes done and bytes in all, for a download.
    pub bytes: Option<(u64, u64)>,
    /// Whether it takes so long that a reader without a live display should hear of it too.
    pub is_slow: bool,
}

#[derive(Clone)]
pub struct Progress(Arc<dyn Fn(Step) + Send + Sync>);

impl Progress {
    /// `listener` must not block; progress that nobody has time for may be dropped.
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

/// On whose behalf a piece of work is done.
#[derive(Clone)]
pub struct Origin {
    pub request_id: RequestId,
    pub span: Span,
    pub progress: Progress,
    /// A member's name.
    pub user: Option<Arc<str>>,
}

/// Opens a span under an [`Origin`]'s, with the fields that every span of ours has.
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
    /// For work that no request asked for, whose spans start traces of their own.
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
