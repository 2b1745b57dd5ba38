//! The bridge's error type. It has a kind for code to match on, and a cause and a hint for people
//! and models to read.

use std::fmt::{self, Display};

pub type Result<T, E = Problem> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum ProblemKind {
    /// The server never saw the request.
    NotSent,
    /// The server answered with this JSON-RPC error, or refused with this HTTP status.
    Refused { code: i32 },
    /// The server may have acted on the request.
    OutcomeUnknown,
    /// The policy or the user refused the request.
    Denied,
    /// The call was recorded in a plan as the write with this number, so it has no result yet.
    Deferred { number: usize },
    /// The request comes from a task or thread whose run has ended.
    RunEnded,
    /// A server's entry needs an environment variable that this process does not have.
    UnsetVariable,
    #[default]
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Problem {
    #[serde(skip)]
    pub kind: ProblemKind,
    pub cause: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// A fuller cause that only the user may read, since it quotes a server's definition.
    #[serde(skip)]
    pub private_cause: Option<String>,
}

impl Problem {
    pub fn new(cause: impl Into<String>) -> Self {
        Self { kind: ProblemKind::Other, cause: cause.into(), hint: None, private_cause: None }
    }

    pub fn of_kind(self, kind: ProblemKind) -> Self {
        Self { kind, ..self }
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Puts what was being attempted in front of the cause.
    pub fn during(mut self, attempt: impl Display) -> Self {
        for cause in [&mut self.cause].into_iter().chain(&mut self.private_cause) {
            *cause = format!("{attempt}: {cause}");
        }
        self
    }

    pub fn privately(mut self, cause: impl Into<String>) -> Self {
        self.private_cause = Some(cause.into());
        self
    }

    /// Returns the problem with its private cause. Show it in the terminal or the log, and never
    /// pass it to the sandbox.
    pub fn for_the_user(&self) -> Self {
        let cause = self.private_cause.as_ref().unwrap_or(&self.cause);
        Self { hint: self.hint.clone(), ..Self::new(cause) }
    }

    /// Describes `error` with its sources, which is where libraries keep the real reason.
    pub fn from_error(error: &dyn std::error::Error) -> Self {
        let mut cause = error.to_string();
        for source in std::iter::successors(error.source(), |error| error.source()) {
            let text = source.to_string();
            if !cause.contains(&text) {
                cause = format!("{cause}: {text}");
            }
        }
        Self::new(cause)
    }

    /// Creates the error for a request that was dropped because the actor holding it panicked.
    pub fn internal(part: &str) -> Self {
        Self::new(format!("internal error: the bridge's {part} failed and is being restarted"))
            .hint("try again; `mcp-bridge logs` has the details")
    }
}

impl Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.cause)?;
        match &self.hint {
            Some(hint) => write!(formatter, "\nhint: {hint}"),
            None => Ok(()),
        }
    }
}

/// Turns a library's error into a [`Problem`] that says what was being attempted.
pub trait During<T> {
    fn during(self, attempt: impl Display) -> Result<T>;
}

impl<T, E: std::error::Error> During<T> for Result<T, E> {
    fn during(self, attempt: impl Display) -> Result<T> {
        self.map_err(|error| Problem::from_error(&error).during(attempt))
    }
}
