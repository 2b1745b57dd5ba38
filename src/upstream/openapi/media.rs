//! Classifies and compares the media types of request and response bodies.

pub const ANY_BYTES: &str = "application/octet-stream";
pub const FORM: &str = "application/x-www-form-urlencoded";
pub const JSON: &str = "application/json";
pub const JSON_PATCH: &str = "application/json-patch+json";
pub const MERGE_PATCH: &str = "application/merge-patch+json";
pub const MULTIPART: &str = "multipart/form-data";

/// The kinds of media type, in the order of preference for an operation that accepts several.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Media {
    Json,
    /// A JSON type other than `application/json`, such as `application/merge-patch+json`.
    JsonVariant,
    Form,
    Multipart,
    Text,
    Binary,
}

impl Media {
    pub fn of(media_type: &str) -> Self {
        let essence = essence(media_type);
        let is_text =
            |name| matches!(name, "xml" | "yaml" | "javascript" | "ndjson" | "jsonl" | "graphql");
        match essence.as_str() {
            JSON => Self::Json,
            MULTIPART => Self::Multipart,
            FORM => Self::Form,
            _ if essence.ends_with("+json") || essence.ends_with("/json") => Self::JsonVariant,
            _ if essence.starts_with("text/")
                || essence.rsplit(['/', '+', '-']).next().is_some_and(is_text) =>
            {
                Self::Text
            }
            _ => Self::Binary,
        }
    }

    pub fn is_json(self) -> bool {
        self <= Self::JsonVariant
    }
}

/// Returns a media type in lower case, without parameters such as `charset`.
pub fn essence(media_type: &str) -> String {
    media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

/// Whether `media_type` is the `declared` one, or in its range if that is one such as `image/*`.
pub fn covers(declared: &str, media_type: &str) -> bool {
    let (declared, media_type) = (essence(declared), essence(media_type));
    match declared.strip_suffix('*') {
        Some("*/") => true,
        Some(class) => media_type.starts_with(class),
        None => declared == media_type,
    }
}

pub fn charset(media_type: &str) -> Option<&str> {
    let mut parameters = media_type.split(';').filter_map(|parameter| parameter.split_once('='));
    let (_, label) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("charset"))?;
    Some(label.trim().trim_matches('"'))
}
