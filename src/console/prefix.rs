//! The part of an address that comes before a route: the path of the public URL, such as `/bridge`,
//! and then the secret path of a browser's visit. Routes and pages are written as if they were at
//! the root, and only this module knows otherwise.
//!
//! Browsers send a host's cookies to all its ports. So a visit's cookie is limited to that visit's
//! path, which no other server on the host knows. `console.js` remembers the path, to lead a link
//! without it there.

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, LOCATION};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use axum::{Router, middleware};

use crate::base::request::random_id;

/// The attributes through which a page names an address.
const ADDRESS_ATTRIBUTES: [&str; 3] = ["href", "action", "src"];
const VISIT: &str = "/visit-";

pub fn new_visit_path() -> String {
    format!("{VISIT}{}", random_id())
}

/// Splits a path into its visit's part, which may be empty, and the rest.
pub fn split_visit(path: &str) -> (&str, &str) {
    let Some(rest) = path.strip_prefix(VISIT) else { return ("", path) };
    path.split_at(path.len() - rest.trim_start_matches(|it: char| it.is_ascii_hexdigit()).len())
}

/// Answers both with and without `subpath` in a request, since some proxies remove it.
pub fn serve_under(subpath: &str, routes: Router) -> Router {
    Router::new()
        .fallback_service(routes)
        .layer(middleware::from_fn_with_state(Arc::from(subpath), translate))
}

async fn translate(
    State(subpath): State<Arc<str>>,
    mut request: Request,
    next: Next,
) -> Result<Response, StatusCode> {
    let address = request.uri().path_and_query().map_or("/", |it| it.as_str());
    let is_at_a_boundary = |rest: &&str| rest.is_empty() || rest.starts_with(['/', '?']);
    let (visit, route) =
        split_visit(address.strip_prefix(&*subpath).filter(is_at_a_boundary).unwrap_or(address));
    if subpath.is_empty() && visit.is_empty() {
        return Ok(next.run(request).await);
    }
    let (visit, route) =
        (visit.to_owned(), format!("/{}", route.strip_prefix('/').unwrap_or(route)));
    *request.uri_mut() = route.parse().map_err(|_| StatusCode::BAD_REQUEST)?;
    add_prefix(next.run(request).await, &subpath, &visit)
        .await
        .ok_or(StatusCode::INTERNAL_SERVER_ERROR)
}

/// Puts the prefix before the bridge's own addresses in a redirect or a page. Text in a page cannot
/// be taken for an address, since its quotation marks are escaped.
async fn add_prefix(response: Response, subpath: &str, visit: &str) -> Option<Response> {
    let (mut head, body) = response.into_parts();
    if let Some(location) = head.headers.get_mut(LOCATION)
        && let Some(path) = location.to_str().ok().filter(|it| it.starts_with('/'))
    {
        // A sign-in leads to a new visit.
        let visit = if path.starts_with(VISIT) { "" } else { visit };
        *location = HeaderValue::try_from(format!("{subpath}{visit}{path}")).ok()?;
    }
    if !head.headers.get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"text/html")) {
        return Some(Response::from_parts(head, body));
    }
    let page = String::from_utf8_lossy(&to_bytes(body, usize::MAX).await.ok()?).into_owned();
    let page = ADDRESS_ATTRIBUTES.iter().fold(page, |page, attribute| {
        page.replace(&format!("{attribute}=\"/"), &format!("{attribute}=\"{subpath}{visit}/"))
    });
    head.headers.remove(CONTENT_LENGTH);
    Some(Response::from_parts(head, Body::from(page)))
}
