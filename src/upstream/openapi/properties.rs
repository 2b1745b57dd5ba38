//! The property checks for OpenAPI descriptions, which `crate::properties` runs.

use reqwest::header::{HeaderMap, HeaderValue, LINK};
use reqwest::{Method, Url};
use serde_json::{Map, Value, json};

use super::decoding;
use super::description::Description;
use super::next_page::NextPages;
use crate::base::json;
use crate::base::problem::Problem;
use crate::config::discovery::OpenApi;

/// Checks that each tool of a description has an operation, and that no argument can send its
/// request away from the entry's origin.
pub fn check_description(bytes: &[u8]) {
    let entry = OpenApi {
        location: "https://api.example/openapi".to_owned(),
        base_url: Some("https://api.example/v1".to_owned()),
        headers: Default::default(),
        headers_helper: None,
        credential_origins: Vec::new(),
        has_safe_gets: true,
    };
    let (text, url) =
        (String::from_utf8_lossy(bytes), entry.location.parse().expect("it is a URL"));
    let no_parts = |_: &_| Err(Problem::new("there is no such file"));
    let Ok(description) = Description::read(&text, &url, no_parts, &entry, &Default::default())
    else {
        return;
    };
    for definition in &description.definitions {
        let Ok(definition) = serde_json::from_str::<Value>(definition.get()) else { continue };
        let operation = &description.operations[definition["name"].as_str().unwrap_or_default()];
        let properties = definition["inputSchema"]["properties"].as_object();
        for value in [json!("@other.example/.."), json!([1, "?"]), json!({"a": {"b": null}})] {
            let names = properties.into_iter().flat_map(Map::keys).cloned();
            let arguments = Map::from_iter(names.zip(std::iter::repeat(value)));
            if let Ok((request, _)) = operation.request(&json::encode_bytes(&arguments)) {
                assert_eq!(request.url.origin(), url.origin(), "{}", request.url);
            }
        }
    }
}

/// Checks that no `Link` header leads a request to another origin, and that a reply which is taken
/// for text is no longer than it can be. The lines are that header, the media type and the body.
pub fn check_reply(bytes: &[u8]) {
    let mut lines = bytes.splitn(3, |byte| *byte == b'\n');
    let [link, media_type, body] = [(); 3].map(|()| lines.next().unwrap_or_default());
    if let Ok(text) = decoding::text_of(body, str::from_utf8(media_type).ok()) {
        assert!(text.chars().count() <= body.len(), "{text}");
    }
    let Ok(link) = HeaderValue::from_bytes(link) else { return };
    let url: Url = "https://api.example/v1/items?key=1".parse().expect("it is a URL");
    let (pages, headers) = (NextPages::default(), HeaderMap::from_iter([(LINK, link)]));
    if let Some(token) = pages.remember((Method::GET, url.clone()), &url, &headers) {
        let next = pages.address_of(&token, &(Method::GET, url.clone()), &url);
        assert_eq!(next.expect("it has just been remembered").origin(), url.origin());
    }
}
