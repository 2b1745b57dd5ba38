//! A file in a request's body, as the sandbox sends it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::Value;

use crate::base::problem::{During, Problem, Result};

pub struct File {
    pub name: Option<String>,
    pub media_type: Option<String>,
    pub content: Vec<u8>,
}

/// The dict that stands for a file. `guest/api/uploads.py` makes one of bytes, a path or an open
/// file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Given<'a> {
    base64: Option<&'a str>,
    text: Option<&'a str>,
    filename: Option<&'a str>,
    content_type: Option<&'a str>,
}

impl<'a> Given<'a> {
    fn of(value: &'a Value) -> Option<Self> {
        value.is_object().then(|| Self::deserialize(value).ok())?
    }
}

impl File {
    /// Whether `value` is unmistakably a file's dict. `{"text": "a"}` is not, since it could be any
    /// object.
    pub fn is_meant_by(value: &Value) -> bool {
        Given::of(value).is_some_and(|it| it.base64.is_some() || it.text.and(it.filename).is_some())
    }

    /// The media type that a file's dict states, or else the one that its name suggests.
    pub fn media_type_in(value: &Value) -> Option<&str> {
        let given = Given::of(value)?;
        given.content_type.or_else(|| mime_guess::from_path(given.filename?).first_raw())
    }

    /// Reads a file from an argument. A string is the file's content and never a path, since code
    /// must not be able to name the host's files.
    pub fn of(value: &Value) -> Result<Self> {
        if let Some(text) = value.as_str() {
            return Ok(Self { name: None, media_type: None, content: text.into() });
        }
        let malformed = || {
            Problem::new("it must be a file")
                .hint("pass bytes, a Path, an open file, or a dict with either `base64` or `text`")
        };
        let given = Given::of(value).ok_or_else(malformed)?;
        let content = match (given.base64, given.text) {
            (Some(encoded), None) => {
                let encoded: String = encoded.split_ascii_whitespace().collect();
                BASE64_STANDARD.decode(encoded).during("its `base64` is not base64")?
            }
            (None, Some(text)) => text.into(),
            _ => return Err(malformed()),
        };
        if given.content_type.is_some_and(|it| it.contains(char::is_control)) {
            return Err(Problem::new("its `content_type` has a character that HTTP forbids"));
        }
        let (name, media_type) = (given.filename, given.content_type);
        Ok(Self { name: name.map(Into::into), media_type: media_type.map(Into::into), content })
    }
}
