//! Encodes a tool call's `body` argument as the body of an HTTP request.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::document::quoted;
use super::file::File;
use super::media::{self, ANY_BYTES, JSON_PATCH, MERGE_PATCH, Media};
use super::style::{self, Style};
use crate::base::problem::{Problem, Result};

/// The formats in which an operation accepts a request body, and whether it requires one.
pub struct Body {
    /// The accepted formats, of which there is at least one.
    pub formats: Vec<Format>,
    pub is_required: bool,
}

/// One of the media types in which an operation takes its body.
pub struct Format {
    pub media: Media,
    pub media_type: String,
    /// The JSON types that this format's schema allows. It is empty if the schema does not say.
    pub types: Vec<String>,
    /// The field names that this format declares, for choosing between formats. It is empty if the
    /// operation has only one format.
    pub names: HashSet<String>,
    /// The form fields that need special encoding, such as files, by name.
    pub fields: HashMap<String, Field>,
}

#[derive(Default)]
pub struct Field {
    pub style: Option<Style>,
    pub is_file: bool,
    pub media_type: Option<String>,
}

impl Body {
    /// Encodes `value` in the format that suits it best, and returns the content type and the
    /// bytes. `wanted` is the media type that the code chose, if any.
    pub fn encode(&self, value: &Value, wanted: Option<&str>) -> Result<(String, Vec<u8>)> {
        let offered = self.formats.iter();
        let offered =
            offered.filter(|it| wanted.is_none_or(|name| media::covers(&it.media_type, name)));
        let Some(format) = offered.min_by_key(|format| format.misfit(value)) else {
            let names: Vec<_> = self.formats.iter().map(|it| it.media_type.as_str()).collect();
            let cause = format!("it takes no body of type {}", quoted(wanted.unwrap_or_default()));
            return Err(Problem::new(cause).hint(format!("it takes {}", names.join(", "))));
        };
        let (media_type, content) = format.encode(value)?;
        // The chosen media type does not replace a multipart one, which must name its boundary.
        let wanted = wanted.filter(|it| format.media != Media::Multipart && !it.contains('*'));
        Ok((wanted.map_or(media_type, str::to_owned), content))
    }
}

/// How badly a format suits a value. The fields are compared in order, and the least is chosen.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Misfit {
    is_of_another_type: bool,
    has_no_place_for_files: bool,
    undeclared_fields: usize,
    is_not_made_for_it: bool,
    media: Media,
}

impl Format {
    fn misfit(&self, value: &Value) -> Misfit {
        let essence = media::essence(&self.media_type);
        let allows = |name: &str| self.types.iter().any(|it| it == name);
        let is_file = File::is_meant_by(value);
        let is_raw = matches!(self.media, Media::Text | Media::Binary);
        let fits = match value {
            Value::Object(_) if is_file => is_raw || self.names.contains("base64"),
            Value::String(_) => is_raw || self.media.is_json() && allows("string"),
            _ if is_raw => false,
            Value::Object(_) => {
                essence != JSON_PATCH && (self.types.is_empty() || allows("object"))
            }
            Value::Array(_) if essence == JSON_PATCH => true,
            Value::Array(_) => self.media.is_json() && (self.types.is_empty() || allows("array")),
            _ => self.media.is_json(),
        };
        let is_made_for_it = match value {
            _ if is_raw => File::media_type_in(value)
                .map_or(is_file == (self.media == Media::Binary), |it| {
                    media::covers(&essence, it) || essence == ANY_BYTES
                }),
            Value::Array(steps) if steps.iter().any(|step| step.get("op").is_some()) => {
                essence == JSON_PATCH
            }
            _ if clears_a_field(value) => essence == MERGE_PATCH,
            _ => true,
        };
        let members = || value.as_object().filter(|_| !is_file).into_iter().flatten();
        let holds_files = members().any(|(name, member)| {
            self.fields.get(name).is_some_and(|field| field.is_file && !member.is_null())
                || member.as_array().into_iter().flatten().chain([member]).any(File::is_meant_by)
        });
        let is_undeclared = |name: &String| !self.names.is_empty() && !self.names.contains(name);
        Misfit {
            is_of_another_type: !fits,
            has_no_place_for_files: holds_files && self.media != Media::Multipart,
            undeclared_fields: members().filter(|(name, _)| is_undeclared(name)).count(),
            is_not_made_for_it: !is_made_for_it,
            media: self.media,
        }
    }

    fn encode(&self, value: &Value) -> Result<(String, Vec<u8>)> {
        let content = match self.media {
            Media::Json | Media::JsonVariant => value.to_string().into_bytes(),
            Media::Form => {
                let pairs = self.members(value)?.flat_map(|(name, value, field)| {
                    // A form field that declares no style is sent as JSON if its value is an
                    // object.
                    let usual = if value.is_object() { Style::Json } else { Style::Exploded };
                    field.and_then(|it| it.style).unwrap_or(usual).pairs(name, value, style::escape)
                });
                style::join(pairs, "&").into_bytes()
            }
            Media::Multipart => return self.multipart(value),
            Media::Text | Media::Binary => {
                let file = File::of(value).map_err(|problem| problem.during("`body`"))?;
                let named =
                    File::media_type_in(value).filter(|it| media::covers(&self.media_type, it));
                let declared = Some(self.media_type.as_str()).filter(|it| !it.contains('*'));
                let usual = declared.or(named).unwrap_or(ANY_BYTES);
                return Ok((file.media_type.unwrap_or(usual.to_owned()), file.content));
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

    /// Builds a multipart body in memory. reqwest's own form is a stream, which could not be sent
    /// again after a redirect.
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
            if !self.is_file && !File::is_meant_by(value) {
                let json = value.is_object().then(|| "application/json".to_owned());
                return Ok(text(style::plain(value), self.media_type.clone().or(json)));
            }
            let file = File::of(value)?;
            // A file part always gets a file name, since that is how servers tell it from a plain
            // field.
            let name = file.name.unwrap_or(name.to_owned());
            let guess = mime_guess::from_path(&name).first_raw().unwrap_or(ANY_BYTES).to_owned();
            let media_type = file.media_type.or(self.media_type.clone()).or(Some(guess));
            Ok(File { name: Some(name), media_type, content: file.content })
        };
        match (value, self.style) {
            (Value::Array(items), Some(style @ Style::Joined(_)))
                if !self.is_file && !items.iter().any(File::is_meant_by) =>
            {
                Ok(vec![text(style.text(name, value, str::to_owned), None)])
            }
            (Value::Array(items), _) if self.is_file || !is_json => {
                items.iter().map(part).collect()
            }
            _ => Ok(vec![part(value)?]),
        }
    }
}

/// Whether an object has a null at any depth, which in a merge patch removes the field.
fn clears_a_field(value: &Value) -> bool {
    value
        .as_object()
        .is_some_and(|members| members.values().any(|it| it.is_null() || clears_a_field(it)))
}
