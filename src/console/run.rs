//! The page for one run: its code, its output, its approvals, its tool calls and its files.

use axum::Extension;
use axum::extract::{Path, Query};
use indexmap::IndexMap;
use maud::{Markup, html};
use serde_json::Value;

use super::calls::{self, CallFilter};
use super::page::{Page, Section, render};
use super::parts::{self, field, shown};
use super::state::{Console, Shared};
use super::waiting::{waiting_for_others, waiting_runs};
use super::{answers, downloads, file_changes, highlight};
use crate::audit::query::{self, RecordedRun};
use crate::audit::{time_of, unfinished};
use crate::base::problem::Problem;
use crate::base::text;
use crate::consent::requests::StoredRequest;

pub fn gist(code: &str) -> String {
    let lines = code.lines().map(str::trim).filter(|line| !line.is_empty());
    let start = lines.take(8).collect::<Vec<_>>().join(" ↵ ");
    parts::brief(if start.is_empty() { "(no code)" } else { &start }, 110)
}

fn missing(console: &Console) -> Problem {
    Problem::new("no run has this ID").hint(match console.principal().user_name() {
        Some(user) => {
            format!("its log may have been pruned, or it is of another account than {user}")
        }
        None => "its log may have been pruned".to_owned(),
    })
}

pub async fn show(
    Extension(console): Shared,
    Path(id): Path<String>,
    Query(filter): Query<CallFilter>,
) -> Page {
    render(console, Section::Runs, move |console| {
        let logs = console.readable_logs();
        let found = logs.iter().find_map(|(_, paths)| query::run(paths, &id));
        let RecordedRun { execution, events, scans } = found.ok_or_else(|| missing(console))?;
        let (received, has_ended) = (&events[0], execution.is_some());
        let execution = execution.unwrap_or_else(|| unfinished::stand_in(received, &console.tenant.settings().paths));
        let (whole_id, state) = (field(received, "trace_id"), query::state_of(&execution));
        let id = text::first_chars(whole_id, 12);
        // An admin may see other users' runs, but not their files or requests.
        let other = received["user"].as_str().filter(|user| Some(*user) != console.principal().user_name());
        let files = events.iter().filter(|it| it["event"] == "file_delivered" && other.is_none());
        let storage = console.tenant.storage();
        let mut requests = storage.approvals.of_run(whole_id)?;
        // A job whose call is identical to another's waits on the other's request.
        for (_, request) in waiting_runs(storage)?.iter().filter(|(run, _)| whole_id.starts_with(run)) {
            if request.run.as_str() != whole_id {
                let of_the_other = storage.approvals.of_run(request.run.as_str())?.into_iter();
                requests.extend(of_the_other.filter(|it| it.request.id == request.id));
            }
        }
        let status = match waiting_for_others(console, &logs, std::slice::from_ref(&execution))[..] {
            [] => parts::run_state(state, requests.iter().any(StoredRequest::is_open)),
            _ => parts::waits_for_its_user(),
        };
        let is_a_job = console.tenant.jobs.store.find(id).is_ok();
        let content = html! {
            div.card.spread {
                (parts::facts(&[
                    ("Status", status),
                    ("Client", html! { (shown(field(&received["data"], "client"))) }),
                    ("Session", html! { (shown(field(&received["data"], "session"))) }),
                    ("Started", time_of(received).map(parts::time).unwrap_or_default()),
                    ("Took", html! { (execution["duration_ms"].as_f64().map_or("–".into(), parts::duration)) }),
                ]))
                @if is_a_job { a.button href={ "/jobs/" (id) } { "Its job" } }
            }
            div { @match (state, execution["error"].as_str()) {
                ("died", _) => (parts::problem(&Problem::new("its bridge ended before the run did")
                    .hint("the calls below were sent, and one without an answer may have happened too"))),
                ("cancelled", _) => p.notice { "The run was cancelled. What it had written by then stays written." },
                (_, Some(error)) => (parts::problem(&Problem::new(error))),
                (_, None) => {}
            } }
            section { h2 { @if has_ended { "Code" } @else { "Start of the code" } } (highlight::python(field(&execution, "code"))) }
            div { (parts::output("Output", field(&execution, "stdout"), false)) (parts::output("Errors", field(&execution, "stderr"), false)) }
            div { (downloads::section(&Vec::from_iter(files.map(downloads::link_in)))) }
            div { @if other.is_none() { (file_changes::section(console, id)) } }
            div { @if !requests.is_empty() { section #approvals { h2 { "Approvals" } (answers::table(requests.iter())) } } }
            div { (decisions(&scans, !requests.is_empty())) }
            (calls::section(&events, state == "running", &filter))
        };
        let owner = String::from_iter(other.map(|user| format!(" of {user}")));
        Ok(Page::new(Section::Runs, format!("Run {id}{owner}"), content))
    })
    .await
}

/// Lists the policy's decisions and the redactions, each once with its count. The answers to
/// questions are left out if the page has the requests themselves.
fn decisions(scans: &[Value], has_requests: bool) -> Markup {
    let mut counts = IndexMap::<_, usize>::new();
    let is_shown = |scan: &&Value| {
        !has_requests || (scan["via"].is_null() && scan["threats"][0]["type"] != "cannot_ask")
    };
    for threat in scans.iter().filter(is_shown).map(|scan| &scan["threats"][0]) {
        *counts.entry(["type", "path", "snippet"].map(|key| field(threat, key))).or_default() += 1;
    }
    let rows = html! {
        @for ([kind, path, rule], count) in &counts {
            tr {
                td { (parts::sentence(&kind.replace('_', " "))) }
                td.tool { code { (shown(path)) } }
                td.wide { code { (shown(rule)) } }
                td.muted { (text::counted(*count, "time")) }
            }
        }
    };
    html! { @if !counts.is_empty() { section #decisions { h2 { "Policy and redaction" } (parts::table(&["Decision", "About", "Rule", "How often"], rows)) } } }
}
