//! An open connection to one server, and how it ends.

use std::sync::Arc;
use std::time::Duration;

use rmcp::{Peer, RoleClient};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::connect::{Attempt, Era, Service};
use super::handler::Inbox;
use super::http::HttpClient;
use super::local::{LAST_WORDS, LocalServer};
use crate::problem::Problem;
use crate::sync::{self, Task};

/// Time to tell a remote server that its session is over.
const GOODBYE: Duration = Duration::from_millis(500);

/// Says why the connection ended. Dropped once nothing is left of it.
type EndReporter = watch::Sender<Option<Problem>>;

pub(super) enum Carrier {
    Stdio,
    Sse {
        http: HttpClient,
        _relay: Task,
    },
    /// The one carrier on which arguments and results go through rmcp's types.
    StreamableHttp(HttpClient),
}

/// Dropping it kills the server; [`Connection::close`] lets the server exit.
pub struct Connection {
    pub era: Era,
    pub(super) carrier: Carrier,
    pub(super) peer: Peer<RoleClient>,
    pub(super) inbox: Arc<Inbox>,
    pub(super) call_timeout: Option<Duration>,
    pub(super) requests: TaskTracker,
    end: watch::Receiver<Option<Problem>>,
    closing: CancellationToken,
    _tasks: [Task; 2],
}

impl Connection {
    pub(super) fn local(attempt: Attempt<'_>, service: Service, mut server: LocalServer) -> Self {
        Self::new(attempt, Carrier::Stdio, service, |service, end, closing| async move {
            let mut stream_ended = Box::pin(service.waiting());
            let reason = tokio::select! {
                () = closing.cancelled() => "the bridge stopped it".to_owned(),
                _ = &mut stream_ended => server.explain("it closed its stdout").await,
                // A grandchild can keep the stream open.
                () = server.exited() => {
                    let _ = tokio::time::timeout(LAST_WORDS, &mut stream_ended).await;
                    server.explain("it exited").await
                }
            };
            end.send_replace(Some(Problem::new(reason)));
            server.stop().await;
        })
    }

    pub(super) fn remote(
        attempt: Attempt<'_>,
        carrier: Carrier,
        service: Service,
        mut lost: watch::Receiver<Option<Problem>>,
    ) -> Self {
        Self::new(attempt, carrier, service, |service, end, closing| async move {
            let stop = service.cancellation_token();
            let mut stream_ended = Box::pin(service.waiting());
            let is_running = tokio::select! {
                () = closing.cancelled() => true,
                _ = lost.wait_for(Option::is_some) => true,
                _ = &mut stream_ended => false,
            };
            end.send_replace(Some(
                lost.borrow().clone().unwrap_or_else(|| Problem::new("the connection was closed")),
            ));
            if is_running {
                stop.cancel();
                let _ = tokio::time::timeout(GOODBYE, stream_ended).await;
            }
        })
    }

    fn new<F: Future<Output = ()> + Send + 'static>(
        attempt: Attempt<'_>,
        carrier: Carrier,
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
            carrier,
            peer,
            inbox,
            call_timeout,
            requests: TaskTracker::new(),
            end,
            closing,
            _tasks: tasks,
        }
    }

    pub fn is_open(&self) -> bool {
        let is_lost = matches!(&self.carrier, Carrier::Sse { http, .. } | Carrier::StreamableHttp(http) if http.lost.borrow().is_some());
        self.end.borrow().is_none()
            && !is_lost
            && !self.closing.is_cancelled()
            && !self.peer.is_transport_closed()
    }

    pub fn is_busy(&self) -> bool {
        !self.requests.is_empty()
    }

    /// Why the connection ended, once it has.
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

    /// Returns once the server's processes are gone.
    pub async fn close(&self) {
        self.closing.cancel();
        let _ = self.end.clone().wait_for(|_| false).await;
    }
}
