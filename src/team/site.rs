//! Checks each request's `Host` and `Origin`, to keep out pages of other sites.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

pub struct Site {
    /// The scheme, the host and perhaps the port of the public URL.
    origin: String,
    /// The path of the public URL, such as `/bridge`. It is empty for the root.
    pub subpath: String,
    is_on_loopback: bool,
}

fn authority_of(origin: &str) -> Option<Authority> {
    origin.strip_prefix("https://").or(origin.strip_prefix("http://"))?.parse().ok()
}

impl Site {
    pub fn new(url: &str, listening: SocketAddr) -> Self {
        let path_start = url.match_indices('/').nth(2).map_or(url.len(), |(position, _)| position);
        let (origin, subpath) = url.split_at(path_start);
        let is_on_loopback = listening.ip().is_loopback();
        Self { origin: origin.to_owned(), subpath: subpath.to_owned(), is_on_loopback }
    }

    pub fn url(&self) -> String {
        format!("{}{}", self.origin, self.subpath)
    }

    pub fn is_secure(&self) -> bool {
        self.origin.starts_with("https://")
    }

    /// Whether `host` names this bridge. Any port is accepted, since tunnels and proxies use their
    /// own, and DNS rebinding works only through a name.
    fn is_our_host(&self, host: &Authority) -> bool {
        let name = host.host();
        let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
        authority_of(&self.origin).is_some_and(|ours| ours.host().eq_ignore_ascii_case(name))
            || name.eq_ignore_ascii_case("localhost")
            || address.is_ok_and(|address| address.is_loopback() || !self.is_on_loopback)
    }

    fn objection_to(&self, headers: &HeaderMap) -> Option<&'static str> {
        let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        if !host.as_ref().is_some_and(|host| self.is_our_host(host)) {
            return Some(
                "The bridge does not answer to that Host. Its operator can name it in MCP_BRIDGE_PUBLIC_URL.\n",
            );
        }
        let origin = headers.get(ORIGIN)?.to_str().unwrap_or_default();
        let is_ours = origin == self.origin || authority_of(origin) == host;
        (!is_ours).then_some("The bridge takes no request from a page of another Origin.\n")
    }
}

pub async fn guard(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    match site.objection_to(request.headers()) {
        Some(why) => (StatusCode::FORBIDDEN, why).into_response(),
        None => next.run(request).await,
    }
}
