//! Locks and tasks that stay safe when an actor panics.

use std::sync::{MutexGuard, PoisonError};

use tokio_util::task::AbortOnDropHandle;

use crate::base::problem::{Problem, Result};

/// A mutex that ignores poisoning: a panic costs one request, not everything that shares state.
#[derive(Debug, Default)]
pub struct Lock<T>(std::sync::Mutex<T>);

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A task that is aborted when its owner drops it. This holds even after an actor's panic, when
/// ractor skips `post_stop`.
pub type Task<T = ()> = AbortOnDropHandle<T>;

pub fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Task<T> {
    AbortOnDropHandle::new(tokio::spawn(work))
}

/// Runs blocking work on tokio's blocking pool, inside the current span.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let span = tracing::Span::current();
    let task = tokio::task::spawn_blocking(move || span.in_scope(work));
    task.await.map_err(|_| Problem::internal("background work"))
}
