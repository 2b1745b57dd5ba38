//! The older HTTP+SSE transport: messages arrive on one event stream, and ours are posted to the
//! address that its first event names.

use reqwest::Url;

use super::body::body_of;
use super::client::HttpClient;
use super::error::HttpError;
use super::inbound::{Events, Inbound};
use crate::base::framing::{Bookmark, Event, EventReader, Line, Pool};
use crate::base::problem::{During, Problem, Result};

const BROKE: &str = "its event stream broke";

/// Opens the event stream, and returns it with the URL to which the bridge posts its messages.
pub async fn open(http: &HttpClient, pool: Pool) -> Result<(Events, Url), HttpError> {
    let response = http.send(http.get_events()).await?;
    let mut events = EventReader::new(body_of(response), pool, Bookmark::default());
    let endpoint = endpoint(&mut events, &http.url).await.map_err(HttpError::unknown)?;
    Ok((events, endpoint))
}

async fn endpoint(events: &mut Events, url: &Url) -> Result<Url> {
    while let Some(Event { name, data }) = events.next().await.during(BROKE)? {
        let ("endpoint", Line::Whole(address)) = (name.as_str(), data) else { continue };
        let endpoint =
            url.join(String::from_utf8_lossy(&address).trim()).during("its endpoint is invalid")?;
        if endpoint.origin() != url.origin() {
            return Err(Problem::new(
                "its endpoint is on another host, which must not get its credentials",
            ));
        }
        return Ok(endpoint);
    }
    Err(Problem::new("its event stream named no endpoint"))
}

/// Reads the event stream until it ends, and then marks the session as lost.
pub async fn receive(inbound: &Inbound, mut events: Events) {
    let broken = inbound.read_events(&mut events, None).await.during(BROKE).err();
    inbound.session.lose(broken.unwrap_or_else(|| Problem::new("it closed its event stream")));
    let _ = inbound.messages.send(None).await;
}
