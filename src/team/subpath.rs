//! Serves the bridge under the path of its public URL, such as `/bridge`. Routes and pages are
//! written as if they were at the root, and only this module knows otherwise.

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, LOCATION};
use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use axum::{Router, middleware};

/// The attributes through which a page names an address.
const ADDRESS_ATTRIBUTES: [&str; 3] = ["href", "action", "src"];

/// Answers both with and without `subpath` in a request, since some proxies remove it.
pub fn serve_under(subpath: &str, routes: Router) -> Router {
    if subpath.is_empty() {
        return routes;
    }
    let routes = routes.layer(middleware::map_response_with_state(Arc::from(subpath), prefix));
    Router::new().nest_service(subpath, routes.clone()).fallback_service(routes)
}

/// Puts `subpath` before the bridge's own addresses in a redirect or a page. Text in a page cannot
/// be taken for an address, since its quotation marks are escaped.
async fn prefix(
    State(subpath): State<Arc<str>>,
    response: Response,
) -> Result<Response, StatusCode> {
    let (mut head, body) = response.into_parts();
    if let Some(location) = head.headers.get_mut(LOCATION)
        && location.as_bytes().starts_with(b"/")
    {
        let prefixed = HeaderValue::from_bytes(&[subpath.as_bytes(), location.as_bytes()].concat());
        *location = prefixed.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    }
    if !head.headers.get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"text/html")) {
        return Ok(Response::from_parts(head, body));
    }
    let page = to_bytes(body, usize::MAX).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    let page = String::from_utf8_lossy(&page).into_owned();
    let page = ADDRESS_ATTRIBUTES.iter().fold(page, |page, attribute| {
        page.replace(&format!("{attribute}=\"/"), &format!("{attribute}=\"{subpath}/"))
    });
    head.headers.remove(CONTENT_LENGTH);
    Ok(Response::from_parts(head, Body::from(page)))
}
