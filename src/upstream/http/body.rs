//! A response's body as a stream of bytes, which reqwest has decompressed.

use std::io;

use futures::StreamExt;
use reqwest::Response;
use reqwest::header::CONTENT_ENCODING;
use tokio::io::AsyncBufRead;
use tokio_util::io::StreamReader;

/// The `Content-Encoding` values that mean compression. Servers also put words such as `UTF-8` in
/// that header, and those are ignored.
const COMPRESSIONS: [&str; 6] = ["br", "compress", "deflate", "gzip", "x-gzip", "zstd"];

pub type Body = Box<dyn AsyncBufRead + Send + Unpin>;

pub fn body_of(response: Response) -> Body {
    let compression = remaining_compression(&response);
    let chunks = response.bytes_stream().then(move |chunk| async move {
        // Yield regularly, since a few compressed bytes can expand to gigabytes without any wait
        // that would let other tasks run.
        tokio::task::coop::consume_budget().await;
        match compression {
            Some(name) => Err(io::Error::other(format!(
                "it is compressed with {name}, in a form that the bridge did not ask for and cannot read"
            ))),
            None => chunk.map_err(|error| io::Error::other(error.without_url())),
        }
    });
    Box::new(StreamReader::new(chunks.boxed()))
}

/// Returns the compression that is still applied to a body, if any. reqwest removes the
/// `Content-Encoding` header from a response that it has decompressed.
fn remaining_compression(response: &Response) -> Option<&'static str> {
    let headers = response.headers().get_all(CONTENT_ENCODING).iter();
    let mut names = headers.filter_map(|value| value.to_str().ok()).flat_map(|it| it.split(','));
    names.find_map(|name| COMPRESSIONS.into_iter().find(|it| it.eq_ignore_ascii_case(name.trim())))
}
