//! The page for one run: its code, its output, its tool calls and its files.

use axum::Extension;
use axum::body::Body;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use percent_encoding::utf8_percent_encode;
use serde_json::Value;
use tokio_util::io::ReaderStream;

use super::page::{Page, Section, render};
use super::parts::{self, Tone, badge, field, shown};
use super::state::Shared;
use super::{file_changes, highlight};
use crate::audit::query::{self, RecordedRun};
use crate::audit::{calls, time_of};
use crate::base::problem::Problem;
use crate::base::request::outcome::Status;
use crate::base::{sync, text};
use crate::files::outputs::{ESCAPED_IN_A_LINK, Name, Outputs, download_path};

/// The most tool calls that a run's page shows. `mcp-bridge trace` lists them all.
const CALLS_SHOWN: usize = 500;

pub fn gist(code: &str) -> String {
    let lines = code.lines().map(str::trim).filter(|line| !line.is_empty());
    let start = lines.take(8).collect::<Vec<_>>().join(" ↵ ");
    parts::brief(if start.is_empty() { "(no code)" } else { &start }, 110)
}

pub async fn show(Extension(console): Shared, Path(id): Path<String>) -> Page {
    render(console, Section::Runs, move |console| {
        let found = console.readable_logs().iter().find_map(|(_, paths)| query::run(paths, &id));
        let missing = || Problem::new("no run has this ID").hint("its log may have been pruned");
        let RecordedRun { execution, events, scans } = found.ok_or_else(missing)?;
        let (execution, received) = (execution.unwrap_or_default(), &events[0]["data"]);
        let code = execution["code"].as_str().unwrap_or(field(received, "text"));
        // An admin may see other users' runs, but not their files.
        let user = events[0]["user"].as_str().filter(|user| Some(*user) != console.principal().user_name());
        let files: Vec<_> = events.iter().filter(|it| it["event"] == "file_delivered" && user.is_none()).collect();
        let id = text::first_chars(field(&events[0], "trace_id"), 12);
        let is_running = console.tenant.jobs.store.find(id).is_ok_and(|job| job.is_running());
        let content = html! {
            div.card { (parts::facts(&[
                ("Status", if is_running { parts::status(Status::Running) } else { parts::status_of(&execution) }),
                ("Client", html! { (shown(field(received, "client"))) }),
                ("Session", html! { (shown(field(received, "session"))) }),
                ("Started", time_of(&events[0]).map(parts::time).unwrap_or_default()),
                ("Took", html! { (execution["duration_ms"].as_f64().map_or("–".into(), parts::duration)) }),
            ])) }
            div {
                @if let Some(error) = execution["error"].as_str() { (parts::problem(&Problem::new(error))) }
                @for threat in scans.iter().map(|scan| &scan["threats"][0]) {
                    p.notice { (parts::sentence(&field(threat, "type").replace('_', " "))) ": " (shown(field(threat, "path"))) " " code { (shown(field(threat, "snippet"))) } }
                }
            }
            section { h2 { "Code" } (highlight::python(code)) }
            div { (parts::output("Output", field(&execution, "stdout"))) (parts::output("Errors", field(&execution, "stderr"))) }
            div { @if !files.is_empty() { section { h2 { "Delivered files" } p.chips { @for event in files { (file_link(&event["data"])) } } } } }
            div { @if user.is_none() { (file_changes::section(console, id)) } }
            (timeline(&events))
        };
        Ok(Page::new(Section::Runs, format!("Run {id}{}", user.map(|user| format!(" of {user}")).unwrap_or_default()), content))
    })
    .await
}

fn file_link(file: &Value) -> Markup {
    let name = field(file, "path").rsplit('/').next().unwrap_or_default();
    let size = text::byte_size(file["size_bytes"].as_u64().unwrap_or(0));
    html! { a href=(download_path(name)) { (shown(name)) " " span.muted { (size) } } }
}

fn timeline(events: &[Value]) -> Markup {
    let mut calls: Vec<_> = calls::from_events(events.iter().rev().cloned()).collect();
    calls.reverse();
    let moment = |event: &Value| time_of(event).map_or(0.0, |time| time.as_millisecond() as f64);
    let began = moment(&events[0]);
    let span = events.iter().map(|event| moment(event) - began).fold(1.0, f64::max);
    let percent = |milliseconds: f64| format!("{:.2}%", 100.0 * milliseconds / span);
    html! {
        section {
            h2 { "Tool calls" }
            @if calls.is_empty() { p.muted { "This run called no tool." } } @else {
                div.card.flush { @for call in calls.iter().take(CALLS_SHOWN) {
                    @let took = call["duration_ms"].as_f64();
                    @let has_failed = !matches!(field(call, "status"), "success" | "unfinished");
                    @let start = (moment(call) - began).min(0.99 * span);
                    // Arguments that were cut in the audit log are stored as a string instead of an
                    // object.
                    @let cut = call["args"].as_str().map(str::to_owned);
                    details.call {
                        summary {
                            span.name {
                                code { (shown(field(call, "server"))) "." (shown(field(call, "tool"))) }
                                @if has_failed { " " (badge(Tone::Bad, "Failed")) }
                                " " code.muted { (parts::brief(&cut.clone().unwrap_or(call["args"].to_string()), 60)) }
                            }
                            svg.bar.failed[has_failed] height="10" aria-hidden="true" {
                                rect x=(percent(start)) width=(percent(took.unwrap_or(span - start).max(span / 100.0))) height="10" rx="2" {}
                            }
                            span.muted { (took.map_or("no end".into(), parts::duration)) }
                        }
                        pre { (parts::shown_in_lines(&cut.unwrap_or(format!("{:#}", call["args"])))) }
                        @if let Some(error) = call["error"].as_str() { p.error { (shown(error)) } }
                    }
                } }
            }
            @if calls.len() > CALLS_SHOWN {
                p.muted { "These are the first " (CALLS_SHOWN) " of " (calls.len()) ". " code { "mcp-bridge trace " (shown(field(&events[0], "trace_id"))) } " lists them all." }
            }
        }
    }
}

/// Serves a delivered file, always as a download of no known type. Sandboxed code wrote it, so a
/// browser must not render it.
pub async fn download(
    Extension(console): Shared,
    Path(name): Path<String>,
) -> Result<Response, Page> {
    let outputs = Outputs::of(console.tenant.settings());
    let disposition =
        format!("attachment; filename*=UTF-8''{}", utf8_percent_encode(&name, ESCAPED_IN_A_LINK));
    let open = move || Name::existing(&name).map_or(Ok(None), |name| outputs.open(&name));
    let gone = || Problem::new("there is no such delivered file").hint("it may have been deleted");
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
