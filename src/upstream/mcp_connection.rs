//! An open connection to one MCP server, and how it ends.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use rmcp::service::RunningService;
use rmcp::{Peer, RoleClient};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::handler::{ClientSide, Era, Inbox};
use super::http::Session;
use super::local::{FINAL_OUTPUT_WAIT, LocalServer};
use super::requirements::ToolRequirements;
use crate::base::problem::Problem;
use crate::base::sync::{self, Lock, Task};
use crate::config::discovery::Definition;

/// The time allowed for telling a remote server that its session is over.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

/// Publishes why a connection ended. It is dropped once the connection is fully cleaned up.
type EndReporter = watch::Sender<Option<Problem>>;

pub(super) type Service = RunningService<RoleClient, ClientSide>;

/// The parameters of one attempt to connect to a server.
#[derive(Clone, Copy)]
pub(super) struct Attempt<'a> {
    pub definition: &'a Definition,
    pub era: Era,
    pub deadline: Instant,
}

/// A connection to one MCP server. Dropping it kills a local server, whereas
/// [`McpConnection::close`] gives the server time to exit.
pub struct McpConnection {
    pub era: Era,
    /// The HTTP session of a remote server, or `None` for a local one.
    pub(super) session: Option<Arc<Session>>,
    pub(super) peer: Peer<RoleClient>,
    pub(super) inbox: Arc<Inbox>,
    pub(super) call_timeout: Option<Duration>,
    /// The special calling requirements of each tool that has any, from the latest listing.
    pub(super) requirements: Lock<HashMap<String, ToolRequirements>>,
    requests: TaskTracker,
    last_used: Lock<Instant>,
    end: watch::Receiver<Option<Problem>>,
    closing: CancellationToken,
    _tasks: [Task; 2],
}

impl McpConnection {
    pub(super) fn local(attempt: Attempt<'_>, service: Service, mut server: LocalServer) -> Self {
        Self::new(attempt, None, service, |service, end, closing| async move {
            let mut stream_ended = Box::pin(service.waiting());
            let reason = tokio::select! {
                () = closing.cancelled() => Problem::new("the bridge stopped it"),
                _ = &mut stream_ended => server.explain("it closed its stdout").await,
                // Watch the process as well as its stdout, which a grandchild can keep open after
                // it exits.
                () = server.exited() => {
                    let _ = tokio::time::timeout(FINAL_OUTPUT_WAIT, &mut stream_ended).await;
                    server.explain("it exited").await
                }
            };
            end.send_replace(Some(reason));
            server.stop().await;
        })
    }

    pub(super) fn remote(attempt: Attempt<'_>, service: Service, session: Arc<Session>) -> Self {
        let mut lost = session.lost.subscribe();
        Self::new(attempt, Some(session), service, |service, end, closing| async move {
            let stop = service.cancellation_token();
            let service_ended = service.waiting().boxed().map(drop).shared();
            tokio::select! {
                () = closing.cancelled() => {}
                _ = lost.wait_for(Option::is_some) => {}
                () = service_ended.clone() => {}
            }
            let reason = lost.borrow().clone();
            end.send_replace(reason.or_else(|| Some(Problem::new("the connection was closed"))));
            // Keep the service running after the session is lost, since pending responses can still
            // arrive.
            if closing.run_until_cancelled(service_ended.clone()).await.is_none() {
                stop.cancel();
                let _ = tokio::time::timeout(CLOSE_TIMEOUT, service_ended).await;
            }
        })
    }

    fn new<F: Future<Output = ()> + Send + 'static>(
        attempt: Attempt<'_>,
        session: Option<Arc<Session>>,
        service: Service,
        lifecycle: impl FnOnce(Service, EndReporter, CancellationToken) -> F,
    ) -> Self {
        let (reporter, end) = watch::channel(None);
        let (era, closing) = (attempt.era, CancellationToken::new());
        let (peer, inbox) = (service.peer().clone(), service.service().0.clone());
        let changes = (peer.clone(), inbox.clone());
        let tasks = [
            sync::spawn(lifecycle(service, reporter, closing.clone())),
            sync::spawn(async move { changes.1.exchange_changes(changes.0, era).await }),
        ];
        let call_timeout = attempt.definition.launch.call_timeout;
        Self {
            era,
            session,
            requirements: Lock::default(),
            peer,
            inbox,
            call_timeout,
            requests: TaskTracker::new(),
            last_used: Lock::new(Instant::now()),
            end,
            closing,
            _tasks: tasks,
        }
    }

    pub fn is_open(&self) -> bool {
        let is_lost = self.session.as_deref().is_some_and(Session::is_lost);
        self.end.borrow().is_none()
            && !is_lost
            && !self.closing.is_cancelled()
            && !self.peer.is_transport_closed()
    }

    /// Marks the connection as busy for as long as the returned token is held.
    pub(super) fn begin_request(&self) -> TaskTrackerToken {
        *self.last_used.lock() = Instant::now();
        self.requests.token()
    }

    /// Waits until no request has begun for `time`, and none is pending.
    pub async fn idle_for(&self, time: Duration) {
        loop {
            let unused = self.last_used.lock().elapsed();
            match time.checked_sub(unused) {
                None if !self.is_busy() => return,
                remaining => tokio::time::sleep(remaining.unwrap_or(time)).await,
            }
        }
    }

    pub fn is_busy(&self) -> bool {
        !self.requests.is_empty()
    }

    /// Waits until the connection ends, and returns the reason.
    pub async fn ended(&self) -> Problem {
        let reason =
            self.end.clone().wait_for(Option::is_some).await.ok().and_then(|reason| reason.clone());
        reason.unwrap_or_else(|| Problem::new("the connection was lost"))
    }

    pub async fn tools_changed(&self) {
        self.inbox.tools_changed.notified().await;
    }

    pub async fn finish_requests(&self) {
        self.requests.close();
        self.requests.wait().await;
    }

    /// Closes the connection, and returns once a local server's processes are gone.
    pub async fn close(&self) {
        self.closing.cancel();
        let _ = self.end.clone().wait_for(|_| false).await;
    }
}
