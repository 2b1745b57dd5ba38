//! The page for one plan, with its state and its writes.

use std::collections::BTreeSet;

use axum::Extension;
use axum::extract::{Path, Query};
use indexmap::IndexMap;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use super::answers;
use super::page::{Page, Section, render};
use super::parts::{self, Tone, badge, shown};
use super::state::Shared;
use crate::base::problem::Problem;
use crate::base::search_words::Words;
use crate::consent::requests::StoredRequest;
use crate::plans::{Plan, PlanStore, PlanSummary, PlannedWrite, Progress, numbers};

const WRITES_ON_A_PAGE: usize = 200;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WriteFilter {
    q: String,
    page: usize,
    /// On an approval request's page, when the request was made. It is checked because another
    /// request may get the same ID while the page is open.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub shown: String,
    /// On an approval request's page, the writes that the user has unticked, such as `3,7-9`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub except: String,
}

/// `requests` are those about any plan, oldest first.
pub fn state(plan: &PlanSummary, is_in_use: bool, requests: &[StoredRequest]) -> Markup {
    let latest = latest_request(plan.id, requests);
    let is_denied =
        latest.and_then(|it| it.answer.as_ref()).is_some_and(|answer| !answer.is_approved);
    match plan.state {
        "finished" => badge(Tone::Good, "Finished"),
        "recording" => badge(Tone::Quiet, "Recording"),
        "abandoned" => badge(Tone::Quiet, "Abandoned"),
        _ if latest.is_some_and(StoredRequest::is_open) => badge(Tone::Warning, "Waits for you"),
        _ if is_in_use => badge(Tone::Busy, "In use"),
        _ if is_denied => badge(Tone::Quiet, "Denied"),
        _ if latest.is_some_and(StoredRequest::can_be_withdrawn) => badge(Tone::Good, "Approved"),
        "ready" => badge(Tone::Quiet, "Not sent"),
        _ => badge(Tone::Bad, "Stopped"),
    }
}

fn latest_request(plan: u64, requests: &[StoredRequest]) -> Option<&StoredRequest> {
    requests.iter().rfind(|it| it.request.matter.plan_id() == Some(plan))
}

/// Returns the number of the write that a run has sent and is still waiting for. It blocks.
pub fn in_flight(plan: &Plan, store: &PlanStore) -> Option<usize> {
    let is_awaited = plan.report_of_unknown().is_some() && store.is_in_use(plan.id);
    plan.stopping_write().filter(|_| is_awaited).map(|planned| planned.number)
}

pub fn progress(plan: &PlanSummary) -> Markup {
    html! {
        span.progress {
            progress max=(plan.total.max(1)) value=(plan.completed + plan.skipped) aria-label="Writes settled" {}
            (plan.completed) " of " (plan.total)
            @if plan.failed > 0 { ", " (plan.failed) " failed" }
            @if plan.skipped > 0 { ", " (plan.skipped) " skipped" }
        }
    }
}

fn why_it_stopped(plan: &Plan) -> Option<Problem> {
    let Some(stop) = plan.stopping_write() else {
        let next = plan.remaining().next().filter(|_| plan.is_half_applied())?;
        let problem = Problem::new(format!("its run ended before write {}", next.number));
        return Some(
            problem.hint(format!(
                "the model can go on with `await runtime.plan({}).apply()`",
                plan.id
            )),
        );
    };
    let what = stop
        .failure()
        .map_or("may or may not have happened".into(), |why| format!("failed: {why}"));
    let what_next = match stop.progress {
        Progress::Unknown => {
            "check whether it happened, then tell the model to retry it or skip it"
        }
        _ => "mend the cause and tell the model to go on, or have it skip this write",
    };
    let hint = format!(
        "{what_next}. The plan is `runtime.plan({})`, and no completed write is repeated.",
        plan.id
    );
    Some(plan.stopped_at(stop.number, &what).hint(hint))
}

pub async fn show(
    Extension(console): Shared,
    Path(id): Path<u64>,
    Query(filter): Query<WriteFilter>,
) -> Page {
    render(console, Section::Jobs, move |console| {
        let store = &console.tenant.storage().plans;
        let (is_in_use, plan) = (store.is_in_use(id), store.read(id)?);
        let (summary, mut requests) = (PlanSummary::of(&plan), console.tenant.storage().approvals.about_plans()?);
        requests.retain(|it| it.request.matter.plan_id() == Some(id));
        let content = html! {
            div.card { (parts::facts(&[
                ("State", state(&summary, is_in_use, &requests)),
                ("Completed", progress(&summary)),
                ("Session", html! { (shown(&plan.session)) }),
                ("Created", plan.created_at.parse().map(parts::time).unwrap_or_default()),
            ])) }
            div { @if let Some(problem) = why_it_stopped(&plan).filter(|_| !is_in_use) { (parts::problem(&problem)) } }
            div { @if !requests.is_empty() { section { h2 { "Approvals" } (answers::table(requests.iter().rev())) } } }
            (writes(&Vec::from_iter(plan.writes()), in_flight(&plan, store), &filter, None))
        };
        Ok(Page::new(Section::Jobs, format!("Plan {id}"), content))
    })
    .await
}

/// Renders a plan's writes. Counts by tool come first, so that one unusual write among thousands
/// cannot hide on a later page. With `unticked`, each write has a box that belongs to the form
/// `#answer`.
pub fn writes(
    all: &[&PlannedWrite],
    in_flight: Option<usize>,
    filter: &WriteFilter,
    unticked: Option<&BTreeSet<usize>>,
) -> Markup {
    let tool_of = |it: &PlannedWrite| format!("{}.{}", it.write.server, it.write.tool);
    let mut tools = IndexMap::<_, usize>::new();
    all.iter().for_each(|it| *tools.entry(tool_of(it)).or_default() += 1);
    let words = Words::new(&filter.q);
    let matches = |it: &&&PlannedWrite| {
        words.are_in(|| {
            let said = String::from_iter(it.description.as_ref().map(ToString::to_string));
            let errors = String::from_iter(it.write.mismatch.iter().cloned().chain(it.failure()));
            let (state, arguments) = (state_of(it, in_flight).1, it.write.shown_arguments());
            shown(&format!("{state} {} {arguments} {said} {errors}", tool_of(it)))
        })
    };
    let found: Vec<_> = all.iter().filter(matches).collect();
    let pages = found.len().div_ceil(WRITES_ON_A_PAGE);
    let page = filter.page.clamp(1, pages.max(1));
    let link = |q: &str, page| {
        parts::address("", &WriteFilter { q: q.to_owned(), page, ..filter.clone() })
    };
    let rows = found.iter().skip((page - 1) * WRITES_ON_A_PAGE).take(WRITES_ON_A_PAGE);
    let listed = numbers::show(rows.clone().map(|it| &it.number));
    let second = if unticked.is_some() { "Send" } else { "State" };
    html! {
        section #writes {
            h2 { "Writes" }
            p.chips { @for (tool, count) in &tools { a href=(link(&shown(tool), 1)) { (count) " × " code { (shown(tool)) } } } }
            (parts::filters(html! {
                input type="hidden" name="shown" value=(filter.shown);
                input type="hidden" name="except" value=(filter.except);
                (parts::input("Filter by state, tool or argument", "q", "search", &filter.q))
            }))
            nav.spread.muted aria-label="Pages of writes" {
                span role="status" { (found.len()) " of " (all.len()) @if pages > 1 { ", page " (page) " of " (pages) } }
                span.actions {
                    @if page > 1 { a.button href=(link(&filter.q, page - 1)) { "Previous" } }
                    @if page < pages { a.button href=(link(&filter.q, page + 1)) { "Next" } }
                }
            }
            @if unticked.is_some() { input type="hidden" form="answer" name="listed" value=(listed); }
            (parts::table(&["No.", second, "Tool", "Arguments"], html! { @for planned in rows { (row(planned, &tool_of(planned), state_of(planned, in_flight), unticked)) } }))
        }
    }
}

fn state_of(planned: &PlannedWrite, in_flight: Option<usize>) -> (Tone, &'static str) {
    match planned.progress {
        _ if planned.is_left_out => (Tone::Quiet, "Left out"),
        _ if in_flight == Some(planned.number) => (Tone::Busy, "Sending"),
        Progress::Pending => (Tone::Quiet, "Pending"),
        Progress::Unknown => (Tone::Warning, "Unknown"),
        Progress::Completed => (Tone::Good, "Completed"),
        Progress::Failed => (Tone::Bad, "Failed"),
        Progress::Skipped => (Tone::Quiet, "Skipped"),
    }
}

fn row(
    planned: &PlannedWrite,
    tool: &str,
    (tone, words): (Tone, &str),
    unticked: Option<&BTreeSet<usize>>,
) -> Markup {
    let (number, state) = (planned.number, badge(tone, words));
    html! {
        tr id={ "write-" (planned.number) } {
            td.muted { (planned.number) }
            td { @if let Some(unticked) = unticked {
                label.tick { input type="checkbox" form="answer" name=(number) checked[!unticked.contains(&number)] autocomplete="off" aria-label={ "Send write " (number) }; }
                @if planned.progress != Progress::Pending { " " (state) }
            } @else { (state) } }
            td.tool { code { (shown(tool)) } }
            td.wide {
                code { (shown(planned.write.shown_arguments().get())) }
                @if let Some(description) = &planned.description {
                    p.said { span.muted { "The model says: " } q { (shown(&description.text)) }
                        @if let Some(before) = description.shown_before() { span.muted { ", before: " } code { (shown(before)) } }
                    }
                }
                @for why in planned.write.mismatch.iter().chain(&planned.failure()) { p.error { (parts::brief(why, 300)) } }
            }
        }
    }
}
