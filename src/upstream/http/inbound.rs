//! Reads what a remote server sends: responses, and event streams, which are resumed if they break.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use reqwest::{Response, StatusCode};
use rmcp::model::{RequestId, ServerJsonRpcMessage};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::body::{Body, body_of};
use super::client::is_event_stream;
use super::error::HttpError;
use super::session::Session;
use crate::base::backoff::Backoff;
use crate::base::framing::{self, Bookmark, Event, EventReader, Line, Pool};
use crate::base::problem::{During, Problem, Result};
use crate::upstream::codec::Codec;

const BROKE_OFF: &str = "the response broke off";
/// The delay before reconnecting to an event stream whose server gave no `retry` value.
const USUAL_RETRY: Duration = Duration::from_millis(500);
const SHORTEST_RETRY: Duration = Duration::from_millis(50);
/// How many attempts in a row to reopen an event stream may fail before it is given up.
const MOST_REOPENINGS: u32 = 5;

pub type Events = EventReader<Body>;

pub struct Inbound {
    pub session: Arc<Session>,
    pub codec: Codec,
    pub pool: Pool,
    /// The queue of decoded messages for rmcp. `None` marks the end of the stream.
    pub messages: mpsc::Sender<Option<ServerJsonRpcMessage>>,
    pub is_listening: AtomicBool,
    pub closed: CancellationToken,
}

impl Inbound {
    /// Runs `reading` until the transport is closed.
    pub fn spawn<T: Send + 'static>(&self, reading: impl Future<Output = T> + Send + 'static) {
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(reading));
    }

    /// Reads the HTTP response to request `id` and queues its messages for rmcp. If the response
    /// holds no answer, the request fails at once.
    pub async fn read_answer(&self, response: Response, id: RequestId) {
        // Some servers reply 202 to a request, and send the answer on the stream that `listen`
        // reads.
        if response.status() == StatusCode::ACCEPTED && self.is_listening.load(Ordering::Relaxed) {
            return;
        }
        let read = if is_event_stream(&response) {
            self.read_resumable(response, &id).await
        } else {
            self.read_body(response, &id).await
        };
        let cause = read.map_or_else(|it| it.cause, |()| "its response holds no answer".to_owned());
        if let Some(failure) = self.codec.fail(id, cause) {
            let _ = self.messages.send(Some(failure)).await;
        }
    }

    async fn read_body(&self, response: Response, id: &RequestId) -> Result<()> {
        let body = framing::read_body(body_of(response), self.pool.clone()).await;
        if let Some(line) = body.during(BROKE_OFF)? {
            self.pass_on(line, Some(id)).await;
        }
        Ok(())
    }

    /// Reads a response that is an event stream, and resumes it if it breaks. Resuming asks for the
    /// rest of the response, and does not repeat the request.
    async fn read_resumable(&self, response: Response, id: &RequestId) -> Result<()> {
        let mut events = self.events(response, Bookmark::default());
        loop {
            let read = self.read_events(&mut events, Some(id)).await.during(BROKE_OFF);
            let bookmark = into_bookmark(events);
            if !self.codec.is_awaited(id) || bookmark.last_id.is_none() {
                return read;
            }
            tokio::time::sleep(bookmark.retry.unwrap_or(USUAL_RETRY).max(SHORTEST_RETRY)).await;
            events = self.open(bookmark).await.map_err(|error| error.problem.during(BROKE_OFF))?;
        }
    }

    /// Reads the GET stream on which a server sends messages unasked, and reopens it when it ends.
    /// Many servers offer no such stream.
    pub async fn listen(&self) {
        let Ok(mut events) = self.open(Bookmark::default()).await else { return };
        let mut backoff = Backoff::default();
        'reading: loop {
            let opened = Instant::now();
            self.is_listening.store(true, Ordering::Relaxed);
            let _ = self.read_events(&mut events, None).await;
            self.is_listening.store(false, Ordering::Relaxed);
            // The end of this stream is the first sign that the server restarted and forgot the
            // session.
            self.session.set_in_doubt(true);
            let (bookmark, mut uptime) = (into_bookmark(events), opened.elapsed());
            for _ in 0..MOST_REOPENINGS {
                let delay = backoff.fail(std::mem::take(&mut uptime));
                tokio::time::sleep(delay.max(bookmark.retry.unwrap_or(USUAL_RETRY))).await;
                if let Ok(reopened) = self.open(bookmark.clone()).await {
                    events = reopened;
                    continue 'reading;
                }
            }
            return;
        }
    }

    async fn open(&self, bookmark: Bookmark) -> Result<Events, HttpError> {
        let mut request = self.session.http.get_events();
        if let Some(id) = &bookmark.last_id {
            request = request.header("last-event-id", id.as_slice());
        }
        let response = self.session.send(request).await?;
        if !is_event_stream(&response) {
            return Err(HttpError::unknown(Problem::new("it sent no event stream")));
        }
        Ok(self.events(response, bookmark))
    }

    fn events(&self, response: Response, bookmark: Bookmark) -> Events {
        EventReader::new(body_of(response), self.pool.clone(), bookmark)
    }

    /// Queues a stream's messages for rmcp until the stream ends or `request` has its answer.
    pub async fn read_events(
        &self,
        events: &mut Events,
        request: Option<&RequestId>,
    ) -> std::io::Result<()> {
        while request.is_none_or(|id| self.codec.is_awaited(id))
            && let Some(Event { name, data }) = events.next().await?
        {
            if matches!(name.as_str(), "" | "message") {
                self.pass_on(data, request).await;
            }
        }
        Ok(())
    }

    async fn pass_on(&self, line: Line, request: Option<&RequestId>) {
        for message in self.codec.decode(line, request) {
            let _ = self.messages.send(Some(message)).await;
        }
    }
}

/// Returns the position at which to resume a stream. Dropping the stream frees the memory budget
/// that a half-read event holds.
fn into_bookmark(events: Events) -> Bookmark {
    events.bookmark
}
