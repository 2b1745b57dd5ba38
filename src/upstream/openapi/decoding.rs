//! Decodes the body of an API's reply as text, if it is text.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};

use super::document::quoted;
use super::media::{self, Media};

/// Media types that are always binary, even if a file begins like text or is labelled with a
/// charset.
const NEVER_TEXT: [&str; 5] = ["application/pdf", "audio/", "font/", "image/", "video/"];

/// Returns the body as text, or else the reason why not, in words that complete "the reply is ...".
pub fn text_of<'a>(body: &'a [u8], media_type: Option<&str>) -> Result<Cow<'a, str>, String> {
    let media_type = media_type.unwrap_or(media::ANY_BYTES);
    let essence = media::essence(media_type);
    if !matches!(Media::of(media_type), Media::Binary | Media::Multipart) {
        return decode(body, media_type).map_err(|flaw| format!("{essence} {flaw}"));
    }
    // Inspect the content of binary types too, since any download may be labelled
    // `application/octet-stream`, and many text types are not known here.
    let is_binary = |byte: u8| byte < b' ' && !byte.is_ascii_whitespace();
    let may_be_text = !NEVER_TEXT.iter().any(|start| essence.starts_with(start));
    let text = may_be_text.then(|| decode(body, media_type).ok()).flatten();
    text.filter(|text| !text.bytes().any(is_binary))
        .ok_or_else(|| format!("{essence}, and not UTF-8 text"))
}

fn decode<'a>(body: &'a [u8], media_type: &str) -> Result<Cow<'a, str>, String> {
    let label = media::charset(media_type);
    let encoding = label.map_or(Ok(UTF_8), |label| {
        Encoding::for_label(label.as_bytes())
            .ok_or_else(|| format!("in the unknown charset {}", quoted(label)))
    })?;
    match (encoding.decode(body), label) {
        ((text, _, false), _) => Ok(text),
        ((_, used, true), Some(_)) => {
            Err(format!("that is not in its stated charset, {}", used.name()))
        }
        ((_, used, true), None) => {
            Err(format!("that names no charset, and is not {}", used.name()))
        }
    }
}
