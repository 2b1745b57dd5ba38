//! Links to delivered files, and their downloads.

use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE, REFRESH};
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use percent_encoding::utf8_percent_encode;
use serde_json::Value;
use tokio_util::io::ReaderStream;

use super::page::{Page, Section};
use super::parts::{field, shown};
use super::state::Shared;
use crate::audit::time_of;
use crate::base::problem::Problem;
use crate::base::request::outcome::DeliveredFile;
use crate::base::{sync, text};
use crate::files::outputs::{ESCAPED_IN_A_LINK, Name, Outputs, Version};

fn link(name: &str, size: u64, version: &Version) -> Markup {
    html! { a href=(version.address(name)) { (shown(name)) " " span.muted { (text::byte_size(size)) } } }
}

pub fn link_to(file: &DeliveredFile) -> Markup {
    link(&file.name, file.size, &Version::with_digest(file.digest.clone()))
}

/// Links to the file of a `file_delivered` event.
pub fn link_in(event: &Value) -> Markup {
    let file = &event["data"];
    let (name, digest) =
        (field(file, "path").rsplit('/').next(), file["digest"].as_str().map(str::to_owned));
    let version = Version { delivered: time_of(event).filter(|_| digest.is_none()), digest };
    link(name.unwrap_or_default(), file["size_bytes"].as_u64().unwrap_or(0), &version)
}

pub fn section(links: &[Markup]) -> Markup {
    html! { @if !links.is_empty() { section { h2 { "Delivered files" } p.chips { @for link in links { (link) } } } } }
}

/// Returns the page to open in place of `address` after a sign-in. A download needs one, or the
/// browser would keep showing the form.
pub fn page_for(address: &str) -> String {
    if address.starts_with("/files/") { format!("/download{address}") } else { address.to_owned() }
}

pub async fn page(Path(name): Path<String>, Query(version): Query<Version>) -> impl IntoResponse {
    let address = version.address(&name);
    let content = html! { p.notice { "Your download of " a href=(address) { (shown(&name)) } " has begun." } };
    (
        [(REFRESH, format!("0; url=../..{address}"))],
        Page::new(Section::Runs, "Download", content).interim(),
    )
}

/// Serves a delivered file, always as a download of no known type. Sandboxed code wrote it, so a
/// browser must not render it.
pub async fn file(
    Extension(console): Shared,
    Path(name): Path<String>,
    Query(version): Query<Version>,
) -> Result<Response, Page> {
    let outputs = Outputs::of(console.tenant.settings());
    let disposition =
        format!("attachment; filename*=UTF-8''{}", utf8_percent_encode(&name, ESCAPED_IN_A_LINK));
    let open = move || Name::existing(&name).map_or(Ok(None), |name| outputs.open(&name, &version));
    let gone = || match console.principal().user_name() {
        Some(user) => Problem::new("that file is gone, or is not yours")
            .hint(format!("it may have been deleted, or delivered to another account than {user}")),
        None => Problem::new("that file is gone")
            .hint("it has been deleted or changed since it was delivered"),
    };
    let opened = sync::blocking(open).await.flatten().and_then(|it| it.ok_or_else(gone));
    let (file, size) =
        opened.map_err(|it| Page::problem(Section::Runs, StatusCode::NOT_FOUND, &it))?;
    let headers = [
        (CONTENT_TYPE, "application/octet-stream".to_owned()),
        (CONTENT_DISPOSITION, disposition),
        (CONTENT_LENGTH, size.to_string()),
    ];
    let chunks = ReaderStream::with_capacity(tokio::fs::File::from_std(file), 1 << 18);
    Ok((headers, Body::from_stream(chunks)).into_response())
}
