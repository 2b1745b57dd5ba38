//! Admits only a browser that has the console's key, and only requests from the console's own
//! pages.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{COOKIE, HOST, LOCATION, ORIGIN, REFRESH, SET_COOKIE};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use super::{prefix, sign_in};
use crate::base::request::random_id;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const HEADERS: [(&str, &str); 7] = [
    ("content-security-policy", POLICY),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    // `no-referrer` would not do, because browsers then send `Origin: null` with forms.
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];
const COOKIE_NAME: &str = "mcp-bridge-console";

pub struct Gate {
    port: u16,
    key: String,
    /// The path to which the cookie is limited.
    visit: String,
    cookie: String,
}

fn is_same(given: &str, secret: &str) -> bool {
    given.as_bytes().ct_eq(secret.as_bytes()).into()
}

impl Gate {
    pub fn new(port: u16) -> Self {
        Self { port, key: random_id(), visit: prefix::new_visit_path(), cookie: random_id() }
    }

    pub fn address(&self) -> String {
        self.address_of("/")
    }

    pub fn address_of(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}?key={}", self.port, self.key)
    }

    /// Returns the refusal or redirect for a request that must not reach a page, or `None` to admit
    /// it.
    fn stop(&self, request: &Request) -> Option<Response> {
        let header =
            |name: &str| request.headers().get(name).map(|it| it.to_str().unwrap_or_default());
        let refuse = |why: &'static str| Some((StatusCode::FORBIDDEN, why).into_response());
        let host = header(HOST.as_str()).unwrap_or_default();
        let (name, port) = host.rsplit_once(':').unwrap_or((host, "80"));
        if !matches!(name, "127.0.0.1" | "localhost") || port != self.port.to_string() {
            return refuse(
                "The console answers only to 127.0.0.1 and localhost, on its own port.\n",
            );
        }
        let only_reads = matches!(*request.method(), Method::GET | Method::HEAD);
        if !header(ORIGIN.as_str())
            .map_or(only_reads, |origin| origin.strip_prefix("http://") == Some(host))
        {
            return refuse("The console takes requests only from its own pages.\n");
        }
        let key = request.uri().query().and_then(|query| query.strip_prefix("key="));
        if only_reads && key.is_some_and(|key| is_same(key, &self.key)) {
            let page = Some(request.uri().path()).filter(|path| path.starts_with("/approvals/"));
            let Self { visit, cookie, .. } = self;
            let page = format!("{visit}{}", page.unwrap_or("/"));
            let cookie = (
                SET_COOKIE,
                format!("{COOKIE_NAME}={cookie}; HttpOnly; SameSite=Strict; Path={visit}/"),
            );
            // After a link from another site, a redirect would be sent without the `SameSite`
            // cookie, so use a refresh instead.
            return Some(match header("sec-fetch-site") {
                Some("cross-site") => [cookie, (REFRESH, format!("0; url={page}"))].into_response(),
                _ => (StatusCode::SEE_OTHER, [cookie, (LOCATION, page)]).into_response(),
            });
        }
        let has_cookie =
            cookie(request.headers(), COOKIE_NAME).is_some_and(|it| is_same(&it, &self.cookie));
        let next = if only_reads { request.uri().to_string() } else { "/".to_owned() };
        (!has_cookie)
            .then(|| (StatusCode::UNAUTHORIZED, sign_in::without_the_key(&next)).into_response())
    }
}

pub fn cookie(headers: &HeaderMap, name: &str) -> Option<String> {
    let pairs =
        headers.get_all(COOKIE).iter().flat_map(|all| all.as_bytes().split(|it| *it == b';'));
    let mut pairs = pairs.filter_map(|pair| str::from_utf8(pair).ok()?.trim().split_once('='));
    pairs.find(|(own, _)| *own == name).map(|(_, value)| value.to_owned())
}

pub async fn guard(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    match gate.stop(&request) {
        Some(response) => response,
        None => next.run(request).await,
    }
}

pub async fn harden(mut response: Response) -> Response {
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
