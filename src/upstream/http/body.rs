//! A response's body as a stream of decompressed bytes.

use std::io;

use async_compression::tokio::bufread::GzipDecoder;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use reqwest::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, HeaderMap, HeaderValue};
use reqwest::{ClientBuilder, Response, ResponseBuilderExt};
use tokio::io::{AsyncBufRead, AsyncBufReadExt};
use tokio_util::io::{ReaderStream, StreamReader};

/// The `Content-Encoding` values that mean compression. Servers also put words such as `UTF-8` in
/// that header, and those are ignored.
const COMPRESSIONS: [&str; 6] = ["br", "compress", "deflate", "gzip", "x-gzip", "zstd"];

pub type Body = Box<dyn AsyncBufRead + Send + Unpin>;

/// Makes a client ask for gzip but leave it to [`gunzipped`], which every response must then pass
/// through. reqwest's own decoder drops all but the first member of a gzip stream, with no error.
pub fn leaving_gzip(builder: ClientBuilder) -> ClientBuilder {
    let accepted = (ACCEPT_ENCODING, HeaderValue::from_static("gzip,deflate,br"));
    builder.no_gzip().default_headers(HeaderMap::from_iter([accepted]))
}

/// Decodes a response that is compressed with gzip, and returns any other unchanged.
pub fn gunzipped(response: Response) -> Response {
    let mut headers = response.headers().clone();
    let encodings = Vec::from_iter(headers.get_all(CONTENT_ENCODING));
    if !matches!(encodings[..], [only] if only.as_bytes().eq_ignore_ascii_case(b"gzip")) {
        return response;
    }
    headers.remove(CONTENT_ENCODING);
    headers.remove(CONTENT_LENGTH);
    let head = hyper::Response::builder().status(response.status()).url(response.url().clone());
    let chunks = response.bytes_stream().map_err(|error| io::Error::other(error.without_url()));
    let mut compressed = StreamReader::new(chunks.boxed());
    let decoded = async move {
        // The answer to a HEAD request names its compression, but has no body to decode.
        let is_empty = compressed.fill_buf().await?.is_empty();
        let mut decoder = GzipDecoder::new(compressed);
        decoder.multiple_members(true);
        io::Result::Ok(ReaderStream::new(decoder).take(if is_empty { 0 } else { usize::MAX }))
    };
    let body = reqwest::Body::wrap_stream(decoded.try_flatten_stream());
    let mut response = head.body(body).expect("a response's own status is valid");
    *response.headers_mut() = headers;
    response.into()
}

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

/// Returns the compression that is still applied to a body, if any. A response that has been
/// decompressed no longer has its `Content-Encoding` header.
fn remaining_compression(response: &Response) -> Option<&'static str> {
    let headers = response.headers().get_all(CONTENT_ENCODING).iter();
    let mut names = headers.filter_map(|value| value.to_str().ok()).flat_map(|it| it.split(','));
    names.find_map(|name| COMPRESSIONS.into_iter().find(|it| it.eq_ignore_ascii_case(name.trim())))
}
