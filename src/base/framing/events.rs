//! Reads server-sent events. The existing crates buffer an event outside our byte budget, and lose
//! the whole stream when one event is too large.

use std::io;
use std::mem::take;
use std::time::Duration;

use tokio::io::{AsyncBufRead, AsyncBufReadExt};

use super::budget::Pool;
use super::draft::{Draft, Line};
use super::rpc;
use crate::base::limits::KIB;

const DATA: &[u8] = b"data:";
/// Lines other than `data:` lines are cut to this length.
const LONGEST_FIELD: usize = 8 * KIB;

#[derive(Debug, PartialEq)]
pub struct Event {
    /// The event's name, which is empty if the event has none.
    pub name: String,
    /// The event's data lines, joined by spaces so that JSON stays valid and on one line.
    pub data: Line,
}

/// The event ID from which a broken stream can be resumed, and how long to wait before resuming.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Bookmark {
    pub last_id: Option<Vec<u8>>,
    pub retry: Option<Duration>,
}

pub struct EventReader<R> {
    source: R,
    data: Draft,
    follows_carriage_return: bool,
    pub bookmark: Bookmark,
}

impl<R: AsyncBufRead + Unpin> EventReader<R> {
    pub fn new(source: R, pool: Pool, bookmark: Bookmark) -> Self {
        Self { source, data: Draft::new(pool), follows_carriage_return: false, bookmark }
    }

    /// Returns the next event that has data, or `None` at the end of the stream. It is not cancel
    /// safe.
    pub async fn next(&mut self) -> io::Result<Option<Event>> {
        let (mut name, mut id) = (String::new(), None);
        while let Some(line) = self.read_line().await? {
            let mut parts = rpc::without_bom(&line).splitn(2, |byte| *byte == b':');
            let (field, value) = (parts.next(), parts.next().unwrap_or_default().trim_ascii());
            match field {
                Some(b"event") => name = String::from_utf8_lossy(value).into_owned(),
                Some(b"id") => id = Some(value.to_vec()),
                Some(b"retry") => {
                    let milliseconds = String::from_utf8_lossy(value).parse().ok();
                    self.bookmark.retry = milliseconds.map(Duration::from_millis);
                }
                _ if line.is_empty() => {
                    if let Some(id) = id.take() {
                        self.bookmark.last_id = Some(id).filter(|id| !id.is_empty());
                    }
                    let name = take(&mut name);
                    if let Some(data) = self.data.finish() {
                        return Ok(Some(Event { name, data }));
                    }
                }
                _ => {}
            }
        }
        // At the end of the stream, keep the last event only if it is complete. Some servers omit
        // the final blank line, while other streams were cut off inside the event.
        let is_complete = |data: &Line| match data {
            Line::Whole(message) => rpc::Envelope::parse(message).is_some(),
            Line::Oversized { .. } => true,
        };
        Ok(self.data.finish().filter(is_complete).map(|data| Event { name, data }))
    }

    /// Reads one line of the stream. For a data line it returns only the field name, and appends
    /// the value straight to `self.data`.
    async fn read_line(&mut self) -> io::Result<Option<Vec<u8>>> {
        let (mut line, mut is_data) = (Vec::new(), false);
        loop {
            let available = self.data.wait_for(&mut self.source).await?;
            let Some(&first) = available.first() else { return Ok(None) };
            let follows_carriage_return = take(&mut self.follows_carriage_return);
            let mut length = 1;
            match first {
                b'\n' if follows_carriage_return => {}
                b'\n' | b'\r' => {
                    self.follows_carriage_return = first == b'\r';
                    self.source.consume(1);
                    return Ok(Some(line));
                }
                b' ' if is_data && self.data.is_empty() => {}
                _ if is_data => {
                    length = memchr::memchr2(b'\n', b'\r', available).unwrap_or(available.len());
                    self.data.extend(&available[..length]).await;
                }
                _ if line.len() == LONGEST_FIELD => {}
                _ => {
                    line.push(first);
                    is_data = rpc::without_bom(&line) == DATA;
                    if is_data && !self.data.is_empty() {
                        self.data.extend(b" ").await;
                    }
                }
            }
            self.source.consume(length);
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::BufReader;

    use super::*;

    async fn read(stream: &str, chunk: usize) -> (Vec<Event>, Bookmark) {
        let source = BufReader::with_capacity(chunk, stream.as_bytes());
        let mut reader = EventReader::new(source, Pool::default(), Bookmark::default());
        let mut events = Vec::new();
        while let Some(event) = reader.next().await.unwrap() {
            events.push(event);
        }
        (events, reader.bookmark)
    }

    fn event(name: &str, data: &'static str) -> Event {
        Event { name: name.to_owned(), data: Line::Whole(data.into()) }
    }

    #[tokio::test]
    async fn events_are_the_same_with_any_line_end_and_in_any_chunks() {
        let stream = "\u{feff}data: /post\nevent: endpoint\n\n: alive\n\n\
                      id: 7\nretry: 20\ndata:\n\ndata:{\n: inside\ndata:}\n\ndata: {}";
        let events = vec![event("endpoint", "/post"), event("", "{ }"), event("", "{}")];
        let bookmark =
            Bookmark { last_id: Some("7".into()), retry: Some(Duration::from_millis(20)) };
        let expected = (events, bookmark);
        for line_end in ["\n", "\r\n", "\r"] {
            for chunk in [1, 2, 3, 1000] {
                assert_eq!(read(&stream.replace('\n', line_end), chunk).await, expected);
            }
        }
    }

    #[tokio::test]
    async fn an_event_that_is_cut_off_does_not_move_the_bookmark() {
        let (events, bookmark) = read("id: 1\n\nid: 2\ndata: {\"id\":", 1000).await;
        assert_eq!((events, bookmark.last_id), (Vec::new(), Some("1".into())));
    }
}
