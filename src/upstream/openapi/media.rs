//! What a media type says of the bytes that it labels.

/// In the order of preference, where an operation takes several.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Media {
    Json,
    /// Such as `application/merge-patch+json`.
    JsonVariant,
    Multipart,
    Form,
    Text,
    Binary,
}

impl Media {
    pub fn of(media_type: &str) -> Self {
        let essence = essence(media_type);
        let is_text =
            |name| matches!(name, "xml" | "yaml" | "javascript" | "ndjson" | "jsonl" | "graphql");
        match essence.as_str() {
            "application/json" => Self::Json,
            "multipart/form-data" => Self::Multipart,
            "application/x-www-form-urlencoded" => Self::Form,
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

/// Without parameters, in lower case.
pub fn essence(media_type: &str) -> String {
    media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

pub fn charset(media_type: &str) -> Option<&str> {
    let mut parameters = media_type.split(';').filter_map(|parameter| parameter.split_once('='));
    let (_, label) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("charset"))?;
    Some(label.trim().trim_matches('"'))
}
