//! The older HTTP+SSE transport, which rmcp no longer has: messages arrive on one event stream,
//! and ours are posted to the address that its first event names.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{RequestBuilder, Response, Url};
use serde_json::{Value, json};
use sse_stream::{Sse, SseStream};
use tokio::io::DuplexStream;

use super::http::{HttpClient, HttpError};
use super::verbatim::VerbatimTransport;
use crate::limits::{KIB, MESSAGE_BYTES};
use crate::problem::{During, Problem, Result};
use crate::sync::{self, Task};
use crate::wire::rpc::Envelope;
use crate::wire::{self, Line, LineReader, LineWriter, Pool};

const REFUSALS_OF_ONE_MESSAGE: [u16; 3] = [413, 422, 429];

type Events = BoxStream<'static, Result<Sse>>;

/// Turns the two directions into a stream of lines, like a local server's. The task keeps them
/// flowing, and reports their end through `http.lost`.
pub async fn open(server: &str, http: HttpClient, pool: Pool) -> Result<(VerbatimTransport, Task)> {
    let mut events = events(
        send(&http, || http.client.get(http.url.clone()).header(ACCEPT, "text/event-stream"))
            .await?,
    );
    let endpoint = loop {
        let event = events
            .try_next()
            .await?
            .ok_or_else(|| Problem::new("its event stream named no endpoint"))?;
        if event.event.as_deref() == Some("endpoint") {
            break http
                .url
                .join(event.data.unwrap_or_default().trim())
                .during("its endpoint is invalid")?;
        }
    };
    if endpoint.origin() != http.url.origin() {
        return Err(Problem::new(
            "its endpoint is on another host, which must not get its credentials",
        ));
    }
    let ((incoming_sink, incoming), (outgoing_sink, outgoing)) =
        (tokio::io::duplex(64 * KIB), tokio::io::duplex(64 * KIB));
    let (writer, writing) = LineWriter::spawn(outgoing_sink);
    let relaying = sync::spawn(async move {
        let _writing = writing;
        let (incoming, _delivering) = LineWriter::spawn(incoming_sink);
        let ended = tokio::select! {
            ended = receive(events, &incoming) => ended,
            ended = post(&http, endpoint, outgoing, &incoming) => ended,
        };
        http.lost.send_replace(Some(
            ended.err().unwrap_or_else(|| Problem::new("it closed its event stream")),
        ));
    });
    Ok((
        VerbatimTransport::new(server, LineReader::new(Box::new(incoming), pool), writer),
        relaying,
    ))
}

async fn send(http: &HttpClient, request: impl Fn() -> RequestBuilder) -> Result<Response> {
    let attempt = async |token: Option<String>| {
        let response =
            token.into_iter().fold(request(), RequestBuilder::bearer_auth).send().await?;
        match response.status() {
            status if status.is_success() || REFUSALS_OF_ONE_MESSAGE.contains(&status.as_u16()) => {
                Ok(response)
            }
            status => Err(HttpError::UnexpectedServerResponse(format!("HTTP {status}").into())),
        }
    };
    http.authorized(attempt).await.map_err(|error| http.describe(&error))
}

fn events(response: Response) -> Events {
    let unparsed = Arc::new(AtomicUsize::new(0));
    let counted = unparsed.clone();
    let chunks = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(|error| std::io::Error::other(error.without_url()))?;
        // Keep-alive comments come between events, and are no part of one.
        if !chunk.starts_with(b":")
            && counted.fetch_add(chunk.len(), Ordering::Relaxed) > MESSAGE_BYTES
        {
            return Err(std::io::Error::other(wire::too_large("an event")));
        }
        Ok(chunk)
    });
    let events =
        SseStream::from_bytes_stream(chunks).inspect(move |_| unparsed.store(0, Ordering::Relaxed));
    events.map(|event| event.during("its event stream broke")).boxed()
}

async fn receive(mut events: Events, lines: &LineWriter) -> Result<()> {
    while let Some(event) = events.try_next().await? {
        if let (None | Some("message"), Some(data)) = (event.event.as_deref(), event.data) {
            lines
                .send(vec![data.replace('\n', " ").into()])
                .await
                .during("the connection was closed")?;
        }
    }
    Ok(())
}

async fn post(
    http: &HttpClient,
    endpoint: Url,
    lines: DuplexStream,
    incoming: &LineWriter,
) -> Result<()> {
    // These bytes were counted when the sandbox sent them.
    let mut lines = LineReader::new(lines, Pool::default());
    while let Some(line) = lines.next().await {
        let Line::Whole(message) = line else {
            return Err(Problem::new(wire::too_large("the request")));
        };
        let request = || {
            http.client
                .post(endpoint.clone())
                .header(CONTENT_TYPE, "application/json")
                .body(Bytes::clone(&message))
        };
        let status = send(http, request).await?.status();
        if !status.is_success()
            && let Some(envelope) = Envelope::parse(&message)
            && envelope.method.is_some()
            && let Some(id) = envelope.id::<Value>()
        {
            let error = json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32000, "message": format!("HTTP {status}")}});
            let _ = incoming.send(vec![error.to_string().into()]).await;
        }
    }
    Ok(())
}
