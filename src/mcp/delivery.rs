//! Detects replies that a client will never read, so that the next reply can report their writes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::request::Parts;
use axum::response::Response;
use futures::StreamExt;
use rmcp::RoleServer;
use rmcp::model::RequestId;
use rmcp::service::RequestContext;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::base::sync::Lock;
use crate::tenant::Report;

/// A cancellation that arrives this soon after a reply was sent before the client saw the reply, so
/// the client discards it. Later ones are ignored, since some clients cancel long-ended requests.
const CROSSING_TIME: Duration = Duration::from_secs(2);

/// An extension of an HTTP request, whose token is cancelled once the response's stream is gone.
#[derive(Clone)]
struct StreamEnded(CancellationToken);

/// Lets the handler of an HTTP request see whether anybody still reads the response.
pub struct StreamWatch(DropGuard);

impl StreamWatch {
    pub fn begin(request: &mut Parts) -> Self {
        let ended = CancellationToken::new();
        request.extensions.insert(StreamEnded(ended.clone()));
        Self(ended.drop_guard())
    }

    pub fn follow(self, response: Response) -> Response {
        let keep_guard = move |_: &_| {
            let _guard = &self.0;
        };
        response.map(|body| Body::from_stream(body.into_data_stream().inspect(keep_guard)))
    }
}

/// Whether a reply to `request` would be lost, because it was cancelled or its stream has closed.
pub fn is_unreachable(request: &RequestContext<RoleServer>) -> bool {
    let stream =
        request.extensions.get::<Parts>().and_then(|it| it.extensions.get::<StreamEnded>());
    request.ct.is_cancelled() || stream.is_some_and(|ended| ended.0.is_cancelled())
}

/// The writes that one client's latest replies reported. They are kept for [`CROSSING_TIME`], in
/// case a cancellation shows that a reply was discarded.
#[derive(Default)]
pub struct RecentReplies(Arc<Lock<HashMap<RequestId, Report>>>);

impl RecentReplies {
    pub fn add(&self, request: RequestId, report: Report) {
        self.0.lock().insert(request.clone(), report);
        let replies = self.0.clone();
        tokio::spawn(async move {
            tokio::time::sleep(CROSSING_TIME).await;
            replies.lock().remove(&request);
        });
    }

    pub fn take(&self, request: &RequestId) -> Option<Report> {
        self.0.lock().remove(request)
    }
}
