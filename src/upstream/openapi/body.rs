//! The `body` argument as the bytes of a request.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::Value;

use super::media::Media;
use super::style::{self, Style};
use crate::base::problem::{During, Problem, Result};

const ANY_BYTES: &str = "application/octet-stream";

/// How an operation takes its body.
pub struct Body {
    pub media: Media,
    pub media_type: String,
    pub is_required: bool,
    /// Those of a form's fields that are not plain.
    pub fields: HashMap<String, Field>,
}

#[derive(Default)]
pub struct Field {
    pub style: Option<Style>,
    pub is_file: bool,
    pub media_type: Option<String>,
}

impl Body {
    /// Returns the content type too.
    pub fn encode(&self, value: &Value) -> Result<(String, Vec<u8>)> {
        let content = match self.media {
            Media::Json | Media::JsonVariant => value.to_string().into_bytes(),
            Media::Form => {
                let pairs = self.members(value)?.flat_map(|(name, value, field)| {
                    // Without a style, an object is sent as JSON.
                    let usual = if value.is_object() { Style::Json } else { Style::Exploded };
                    field.and_then(|it| it.style).unwrap_or(usual).pairs(name, value, style::escape)
                });
                style::join(pairs, "&").into_bytes()
            }
            Media::Multipart => return self.multipart(value),
            Media::Text | Media::Binary => {
                let file = File::of(value).map_err(|problem| problem.during("`body`"))?;
                let declared = Some(&self.media_type).filter(|it| !it.contains('*')).cloned();
                return Ok((
                    file.media_type.or(declared).unwrap_or(ANY_BYTES.into()),
                    file.content,
                ));
            }
        };
        Ok((self.media_type.clone(), content))
    }

    fn members<'a>(
        &'a self,
        value: &'a Value,
    ) -> Result<impl Iterator<Item = (&'a str, &'a Value, Option<&'a Field>)>> {
        let members = value
            .as_object()
            .ok_or_else(|| Problem::new("`body` must be a dict of the form's fields"))?;
        let given = members.iter().filter(|(_, value)| !value.is_null());
        Ok(given.map(|(name, value)| (name.as_str(), value, self.fields.get(name))))
    }

    /// Not reqwest's form, which is a stream, and so cannot follow a redirect.
    fn multipart(&self, value: &Value) -> Result<(String, Vec<u8>)> {
        let (boundary, mut content) = (uuid::Uuid::new_v4().simple().to_string(), Vec::new());
        let quote = |name: &str| {
            name.replace('\\', "\\\\").replace('"', "%22").replace('\r', "%0D").replace('\n', "%0A")
        };
        for (name, value, field) in self.members(value)? {
            let parts = field.unwrap_or(&Field::default()).parts(name, value);
            for part in parts.map_err(|it| it.during(format_args!("`body[{name:?}]`")))? {
                let mut head = format!("Content-Disposition: form-data; name=\"{}\"", quote(name));
                head.extend(part.name.map(|name| format!("; filename=\"{}\"", quote(&name))));
                head.extend(part.media_type.map(|it| format!("\r\nContent-Type: {it}")));
                content.extend(format!("--{boundary}\r\n{head}\r\n\r\n").bytes());
                content.extend(part.content.into_iter().chain(*b"\r\n"));
            }
        }
        content.extend(format!("--{boundary}--\r\n").bytes());
        Ok((format!("multipart/form-data; boundary={boundary}"), content))
    }
}

impl Field {
    fn parts(&self, name: &str, value: &Value) -> Result<Vec<File>> {
        let text = |text: String, media_type| File { name: None, media_type, content: text.into() };
        let is_json = self.media_type.as_deref().is_some_and(|it| Media::of(it).is_json());
        let part = |value: &Value| {
            if !self.is_file {
                let json = value.is_object().then(|| "application/json".to_owned());
                return Ok(text(style::plain(value), self.media_type.clone().or(json)));
            }
            let file = File::of(value)?;
            // Servers tell a file from a field by its name.
            let name = file.name.unwrap_or(name.to_owned());
            let guess = mime_guess::from_path(&name).first_raw().unwrap_or(ANY_BYTES).to_owned();
            let media_type = file.media_type.or(self.media_type.clone()).or(Some(guess));
            Ok(File { name: Some(name), media_type, content: file.content })
        };
        match (value, self.style) {
            (Value::Array(_), Some(style @ Style::Joined(_))) if !self.is_file => {
                Ok(vec![text(style.text(name, value, str::to_owned), None)])
            }
            (Value::Array(items), _) if self.is_file || !is_json => {
                items.iter().map(part).collect()
            }
            _ => Ok(vec![part(value)?]),
        }
    }
}

struct File {
    name: Option<String>,
    media_type: Option<String>,
    content: Vec<u8>,
}

impl File {
    /// A text is the content, and never a path: the code must not name the host's files.
    fn of(value: &Value) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Given {
            base64: Option<String>,
            text: Option<String>,
            filename: Option<String>,
            content_type: Option<String>,
        }
        if let Some(text) = value.as_str() {
            return Ok(Self { name: None, media_type: None, content: text.into() });
        }
        let malformed = || {
            Problem::new("it must be a str, or a dict with either `base64` or `text`")
                .hint("for bytes: {'base64': base64.b64encode(data).decode(), 'filename': 'a.png'}")
        };
        let given =
            Given::deserialize(value).ok().filter(|_| value.is_object()).ok_or_else(malformed)?;
        let content = match (given.base64, given.text) {
            (Some(mut encoded), None) => {
                encoded.retain(|letter| !letter.is_ascii_whitespace());
                BASE64_STANDARD.decode(encoded).during("its `base64` is not base64")?
            }
            (None, Some(text)) => text.into(),
            _ => return Err(malformed()),
        };
        if given.content_type.as_ref().is_some_and(|it| it.contains(char::is_control)) {
            return Err(Problem::new("its `content_type` has a character that HTTP forbids"));
        }
        Ok(Self { name: given.filename, media_type: given.content_type, content })
    }
}
