//! An HTTP response as the result of a tool. It is never checked against its schema.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use encoding_rs::{Encoding, UTF_8};
use indexmap::IndexMap;
use reqwest::header::{CONTENT_TYPE, HeaderMap, LOCATION, SET_COOKIE};
use reqwest::{Response, StatusCode};
use serde_json::{Value, json};

use super::media::{self, Media};
use crate::base::limits::MESSAGE_BYTES;
use crate::base::problem::{During, Problem, Result};
use crate::base::{json, text};
use crate::telemetry::secrets::Secrets;
use crate::upstream::http::body_of;
use crate::upstream::operations::ToolResult;
use crate::wire::{self, Line, Pool};

const LONGEST_EXPLANATION: usize = 2000;

pub struct Reply {
    status: StatusCode,
    headers: HeaderMap,
    body: bytes::Bytes,
}

impl Reply {
    pub async fn read(mut response: Response, pool: Pool) -> Result<Self> {
        let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
        let body = wire::read_body(body_of(response), pool).await;
        match body.during(format_args!("its reply, HTTP {status}, broke off"))? {
            Some(Line::Oversized { .. }) => Err(too_large(status)),
            Some(Line::Whole(body)) => Ok(Self { status, headers, body }),
            None => Ok(Self { status, headers, body: Default::default() }),
        }
    }

    /// Headers with the names of `credentials` are left out. `advice` ends an error's text.
    pub fn into_result(
        self,
        credentials: &HeaderMap,
        advice: Option<String>,
        secrets: &Secrets,
    ) -> Result<ToolResult> {
        let status = self.status.as_u16();
        // A 303 says where the result is, and a 304 that the caller has it.
        let is_error = status >= 300 && !matches!(status, 303 | 304);
        let http = json!({"status": status, "headers": self.shown_headers(credentials, secrets)});
        let mut result =
            json!({"content": [], "isError": is_error, "_meta": {"mcp-bridge/http": http}});
        let text = self.text();
        if is_error {
            let text = text.unwrap_or_else(|| String::from_utf8_lossy(&self.body));
            let text = secrets.redact(&text);
            result["content"] = json!([{"type": "text", "text": self.explain(&text, advice)}]);
            // Leaves room for the result's own levels.
            let tree = serde_json::from_str::<[Value; 1]>(&format!("[{text}]")).ok();
            result["structuredContent"] = tree.map_or_else(|| text.into(), |[tree]| tree);
        } else if !self.body.is_empty() {
            let mut block = json!({"type": "text"});
            match text {
                Some(text) => block["text"] = text.into(),
                None => block = self.binary_block(),
            }
            result["content"] = vec![block].into();
        }
        let json = json::encode_bytes(&result);
        if json.len() > MESSAGE_BYTES {
            return Err(too_large(self.status));
        }
        // A gateway says these of a request that it has passed on, and a 302 can follow a write.
        Ok(ToolResult { json, is_error, is_in_doubt: matches!(status, 302 | 408 | 500..) })
    }

    fn shown_headers(&self, credentials: &HeaderMap, secrets: &Secrets) -> IndexMap<&str, String> {
        let is_private =
            |name| name == SET_COOKIE || name != CONTENT_TYPE && credentials.contains_key(name);
        let shown = self.headers.keys().filter(|name| !is_private(*name)).map(|name| {
            let values =
                self.headers.get_all(name).iter().map(|it| String::from_utf8_lossy(it.as_bytes()));
            (name.as_str(), secrets.redact(&Vec::from_iter(values).join(", ")).into_owned())
        });
        shown.collect()
    }

    fn media_type(&self) -> Option<&str> {
        self.headers.get(CONTENT_TYPE)?.to_str().ok()
    }

    /// `None` for bytes, which includes text that is not in the encoding that it claims.
    fn text(&self) -> Option<Cow<'_, str>> {
        let media_type = self.media_type().unwrap_or("text/plain");
        let label = media::charset(media_type);
        if label.is_none() && matches!(Media::of(media_type), Media::Binary | Media::Multipart) {
            return None;
        }
        let encoding = label.map_or(Some(UTF_8), |label| Encoding::for_label(label.as_bytes()))?;
        let (text, _, is_malformed) = encoding.decode(&self.body);
        (!is_malformed).then_some(text)
    }

    fn binary_block(&self) -> Value {
        let kind = self.media_type().map_or("application/octet-stream".into(), media::essence);
        let encoded = BASE64_STANDARD.encode(&self.body);
        match kind.split_once('/') {
            Some((class @ ("image" | "audio"), _)) => {
                json!({"type": class, "mimeType": kind, "data": encoded})
            }
            _ => {
                json!({"type": "resource", "resource": {"uri": "http:reply", "mimeType": kind, "blob": encoded}})
            }
        }
    }

    fn explain(&self, body: &str, advice: Option<String>) -> String {
        let mut words = format!("HTTP {}", self.status);
        if self.status.is_redirection() && self.headers.contains_key(LOCATION) {
            words += ", which is not followed for this method or address";
        }
        if !body.trim().is_empty() {
            words = format!("{words}: {}", text::excerpt(body.trim(), LONGEST_EXPLANATION));
        }
        words.extend(advice.map(|advice| format!("\nhint: {advice}")));
        words
    }
}

fn too_large(status: StatusCode) -> Problem {
    Problem::new(wire::too_large(&format!("its reply, HTTP {status},")))
}
