//! A response's body as a stream of bytes.

use std::io;

use futures::{StreamExt, TryStreamExt};
use reqwest::Response;
use tokio::io::AsyncBufRead;
use tokio_util::io::StreamReader;

pub type Body = Box<dyn AsyncBufRead + Send + Unpin>;

pub fn body_of(response: Response) -> Body {
    let chunks = response.bytes_stream().map_err(|error| io::Error::other(error.without_url()));
    Box::new(StreamReader::new(chunks.boxed()))
}
