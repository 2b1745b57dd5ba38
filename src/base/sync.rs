//! Locks and tasks that stay safe when an actor panics.

use std::sync::{LazyLock, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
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

/// How many threads of the blocking pool work at once. Each thread that is kept pins an allocator
/// cache, so a larger pool would keep freed memory from going back to the system.
const POOL_THREADS: usize = 8;

/// Starts blocking work off the runtime's threads, inside the current span.
///
/// If the pool is full, the work gets a temporary thread of its own. It must not queue, because the
/// pool's threads may all be waiting for one user's lock or disk, or for this very work.
pub fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    static POOL: Semaphore = Semaphore::const_new(POOL_THREADS);
    static OVERFLOW: LazyLock<Runtime> = LazyLock::new(|| {
        let runtime = Builder::new_current_thread().thread_keep_alive(Duration::ZERO).build();
        runtime.expect("a runtime without drivers needs nothing of the system")
    });
    let (permit, runtime, span) = (POOL.try_acquire(), Handle::current(), tracing::Span::current());
    let pool = if permit.is_ok() { runtime.clone() } else { OVERFLOW.handle().clone() };
    pool.spawn_blocking(move || {
        let _held = (permit, runtime.enter());
        span.in_scope(work)
    })
}

/// Runs blocking work with [`spawn_blocking`], and waits for its result.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    spawn_blocking(work).await.map_err(|_| Problem::internal("background work"))
}

/// Runs blocking work for a caller that cannot await, such as a library's callback. Under `serve`,
/// the thread's other tasks move to another thread first. On a single thread, they have to wait.
pub fn block_in_place<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}
