//! Converts an API's HTTP response into a tool result. The response is never checked against its
//! schema.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use indexmap::IndexMap;
use reqwest::header::{CONTENT_TYPE, HeaderMap, SET_COOKIE};
use reqwest::{Response, StatusCode};
use serde_json::{Value, json};

use super::{decoding, media};
use crate::base::framing::{self, Line, Pool};
use crate::base::limits::MESSAGE_BYTES;
use crate::base::problem::{During, Problem, Result};
use crate::base::secrets::Secrets;
use crate::base::{json, text};
use crate::upstream::http::{body_of, redirect};
use crate::upstream::operations::ToolResult;

const LONGEST_EXPLANATION: usize = 2000;

pub struct Reply {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
    /// The token that stands for the response's `Link` to the next page.
    next_page: Option<String>,
    /// The target of the response, if it is a redirect.
    destination: Option<String>,
}

impl Reply {
    pub async fn read(response: Response, next_page: Option<String>, pool: Pool) -> Result<Self> {
        let (status, headers) = (response.status(), response.headers().clone());
        let destination = redirect::destination(&response);
        let body = framing::read_exact_body(body_of(response), pool).await;
        match body.during(format_args!("its reply, HTTP {status}, broke off or is unreadable"))? {
            Line::Oversized { .. } => Err(too_large(status)),
            Line::Whole(body) => Ok(Self { status, headers, body, next_page, destination }),
        }
    }

    /// Builds the tool result, leaving out response headers that are named in `credentials`.
    /// `advice` is appended to an error's text.
    pub fn into_result(
        self,
        credentials: &HeaderMap,
        advice: Option<String>,
        secrets: &Secrets,
    ) -> Result<ToolResult> {
        let status = self.status.as_u16();
        // 303 and 304 are not errors: one says where the result is, and the other that the caller
        // has it.
        let is_error = status >= 300 && !matches!(status, 303 | 304);
        let mut http =
            json!({"status": status, "headers": self.shown_headers(credentials, secrets)});
        if let Some(token) = &self.next_page {
            http["nextPage"] = token.as_str().into();
        }
        let text = decoding::text_of(&self.body, self.media_type());
        let json = match text {
            _ if is_error => {
                let text = text.unwrap_or_else(|_| String::from_utf8_lossy(&self.body));
                self.as_failure(http, &text, advice, secrets)
            }
            _ if self.body.is_empty() => encode(json!({"content": []}), false, http),
            Err(reason) => self.as_bytes(http, &reason),
            Ok(text) => Some(self.as_text(http.clone(), &text))
                .filter(|json| json.len() <= MESSAGE_BYTES)
                .unwrap_or_else(|| self.as_bytes(http, "too large to pass on as text")),
        };
        if json.len() > MESSAGE_BYTES {
            return Err(too_large(self.status));
        }
        // After 408 or 5xx the server may have acted, since a gateway returns those for requests
        // that it has passed on. A 302 can follow a successful write.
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

    fn as_text(&self, mut http: Value, text: &str) -> Bytes {
        // Attach the raw bytes when decoding changed them, since another charset or a byte-order
        // mark cannot be recovered from the text.
        if text.as_bytes() != self.body {
            http["body"] = exact_body(&self.body);
        }
        let mut result = json!({"content": [{"type": "text"}]});
        result["content"][0]["text"] = text.into();
        encode(result, false, http)
    }

    fn as_bytes(&self, mut http: Value, reason: &str) -> Bytes {
        http["notText"] = reason.into();
        let content = Value::Array(vec![self.binary_block()]);
        encode(Value::from_iter([("content", content)]), false, http)
    }

    fn as_failure(
        &self,
        mut http: Value,
        text: &str,
        advice: Option<String>,
        secrets: &Secrets,
    ) -> Bytes {
        let shown = secrets.redact(text);
        // Code gets every body byte for byte, except an error that repeats a credential, which is
        // redacted.
        http["body"] = exact_body(if shown == text { &self.body } else { shown.as_bytes() });
        let explanation = self.explain(&shown, advice, secrets);
        let mut result = json!({"content": [{"type": "text", "text": explanation}]});
        // Parsing inside a list lowers the nesting limit, which leaves room for the result's own
        // level.
        let tree = serde_json::from_str::<[Value; 1]>(&format!("[{shown}]")).ok();
        result["structuredContent"] = tree.map_or_else(|| shown.into(), |[tree]| tree);
        encode(result, true, http)
    }

    fn binary_block(&self) -> Value {
        let kind = self.media_type().map_or(media::ANY_BYTES.into(), media::essence);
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

    fn explain(&self, body: &str, advice: Option<String>, secrets: &Secrets) -> String {
        let mut words = format!("HTTP {}", self.status);
        if let Some(destination) = &self.destination {
            let destination = secrets.redact(destination);
            words +=
                &format!(" to {destination}, which is not followed for this method or address");
        }
        if !body.trim().is_empty() {
            words = format!("{words}: {}", text::excerpt(body.trim(), LONGEST_EXPLANATION));
        }
        words.extend(advice.map(|advice| format!("\nhint: {advice}")));
        words
    }
}

fn exact_body(body: &[u8]) -> Value {
    Value::from_iter([("blob", BASE64_STANDARD.encode(body))])
}

/// Encodes a tool result, with `http` in its `_meta`, where `guest/results.py` reads it.
fn encode(mut result: Value, is_error: bool, http: Value) -> Bytes {
    result["isError"] = is_error.into();
    result["_meta"]["mcp-bridge/http"] = http;
    json::encode_bytes(&result)
}

fn too_large(status: StatusCode) -> Problem {
    Problem::new(framing::too_large(&format!("its reply, HTTP {status},")))
}
