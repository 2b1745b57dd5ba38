//! The page that lists the runs of every bridge, newest first.

use axum::Extension;
use axum::extract::Query;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::page::{Page, Section, render};
use super::parts::{self, field, shown};
use super::run::gist;
use super::state::Shared;
use super::time_zone::ReadersZone;
use super::waiting::{is_among, waiting_for_others, waiting_runs};
use crate::audit::query::{self, Filter, Kind};
use crate::audit::time_of;
use crate::base::search_words::Words;

const RUNS_ON_A_PAGE: usize = 50;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunFilter {
    q: String,
    status: String,
    client: String,
    server: String,
    user: String,
    /// The first and last day to show, in the reader's time zone.
    from: String,
    to: String,
    /// Shows only runs before this time. Paging by time keeps new runs from shifting an older page.
    before: Option<Timestamp>,
}

impl RunFilter {
    fn for_the_query(&self, zone: &TimeZone) -> Filter {
        let given = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        let midnight = |day: Date| zone.to_timestamp(day.into()).ok();
        let end = self.to.parse::<Date>().and_then(Date::tomorrow).ok().and_then(midnight);
        Filter {
            failed: self.status == "failed",
            status: given(&self.status).filter(|status| status != "failed"),
            client: Words::new(&self.client),
            server: given(&self.server),
            text: Words::new(&self.q),
            since: self.from.parse().ok().and_then(midnight),
            until: self.before.into_iter().chain(end).min(),
            ..Filter::default()
        }
    }
}

/// Cuts `runs` to one page, and returns the time before which the next page begins. Runs of the
/// same millisecond stay on one page, so that none is left out.
fn split_off_older(runs: &mut Vec<Value>) -> Option<Timestamp> {
    let first_older = time_of(runs.get(RUNS_ON_A_PAGE)?)?;
    let newer = runs.partition_point(|run| time_of(run) > Some(first_older));
    runs.truncate(if newer > 0 { newer } else { RUNS_ON_A_PAGE });
    time_of(runs.last()?)
}

pub async fn list(
    Extension(console): Shared,
    zone: ReadersZone,
    Query(filter): Query<RunFilter>,
) -> Page {
    render(console, Section::Runs, move |console| {
        let (logs, server_list) = (console.readable_logs(), console.tenant.server_list());
        let users: Vec<_> = logs.iter().filter_map(|(name, _)| name.as_deref()).map(|name| (name, name)).collect();
        let is_chosen = |name: Option<&str>| filter.user.is_empty() || name == Some(&filter.user);
        let wanted = filter.for_the_query(&zone.load());
        // Runs without an end are looked for first, so that one which ends meanwhile is not missed.
        let mut unfinished = console.unfinished_runs(&logs);
        let chosen = logs.iter().filter(|(name, _)| is_chosen(name.as_deref()));
        let newest = |logs| query::newest(logs, Kind::Executions, &wanted, RUNS_ON_A_PAGE + 1);
        let mut runs: Vec<_> = chosen.flat_map(|(_, paths)| newest(paths)).collect();
        let has_ended = |run: &Value| runs.iter().any(|it| it["execution_id"] == run["execution_id"]);
        unfinished.retain(|run| is_chosen(run["user"].as_str()) && wanted.matches(run) && !has_ended(run));
        runs.append(&mut unfinished);
        let states = parts::RUN_STATES.map(|(name, words, _)| (name, words));
        let states = [&[("failed", "Any failure")][..], &states].concat();
        runs.sort_by_cached_key(time_of);
        runs.reverse();
        let before = split_off_older(&mut runs);
        let (own, others) = (waiting_runs(console.tenant.storage())?, waiting_for_others(console, &logs, &runs));
        let state = |run: &Value| match others.contains(&run) {
            true => parts::waits_for_its_user(),
            false => parts::run_state(query::state_of(run), is_among(run, &own)),
        };
        let servers: Vec<_> = server_list.servers.keys().map(|name| (&**name, &**name)).collect();
        let content = html! {
            (parts::filters(html! {
                (parts::input("Code or output", "q", "search", &filter.q))
                (parts::select("Status", "status", &filter.status, &states))
                (parts::input("Client", "client", "search", &filter.client))
                (parts::select("Server", "server", &filter.server, &servers))
                @if console.principal().may_read_all_users_logs() { (parts::select("User", "user", &filter.user, &users)) }
                (parts::input("First day", "from", "date", &filter.from))
                (parts::input("Last day", "to", "date", &filter.to))
            }))
            @if !runs.is_empty() {
                (parts::table(&["Status", "Code", "Servers", "Client", "Took", "Started"], html! { @for run in &runs { (row(run, state(run), console.principal().may_read_all_users_logs())) } }))
            } @else if filter == RunFilter::default() {
                (parts::empty("No runs yet", "Ask your model to use `run_python`. Or try `mcp-bridge exec -c 'print(6 * 7)'`."))
            } @else {
                (parts::empty("No run matches", "Clear a filter, or try other words."))
            }
            @if before.is_some() {
                p.actions { a.button href=(parts::address("/runs", &RunFilter { before, ..filter.clone() })) { "Older runs" } }
            }
        };
        Ok(Page::new(Section::Runs, "Runs", content))
    })
    .await
}

fn row(run: &Value, state: Markup, names_its_user: bool) -> Markup {
    let id = shown(field(run, "execution_id"));
    let servers: Vec<_> =
        run["servers"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    html! {
        tr id={ "run-" (id) } {
            td { (state) }
            td.wide {
                a href={ "/runs/" (id) } { code { (gist(field(run, "code"))) } }
                @if let Some(error) = run["error"].as_str().filter(|_| run["cancelled"] != true) { p.error { (parts::brief(error.lines().next().unwrap_or_default(), 120)) } }
            }
            td.name { @if !servers.is_empty() { p { (shown(&servers.join(", "))) } } }
            td.name { p { (parts::brief(field(run, "client"), 200)) } @if names_its_user { p.muted { (shown(field(run, "user"))) } } }
            td.muted { (run["duration_ms"].as_f64().map(parts::duration).unwrap_or_default()) }
            td.muted { (time_of(run).map(parts::time).unwrap_or_default()) }
        }
    }
}
