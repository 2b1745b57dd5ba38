//! The console's pages that list jobs and plans, and that show or cancel one job.

use axum::Extension;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Redirect;
use maud::{Markup, html};

use super::page::{Page, Section, render};
use super::parts::{self, shown};
use super::state::Shared;
use super::waiting::waits_for;
use super::{answers, downloads, highlight, plans, run};
use crate::base::request::outcome::Status;
use crate::base::sync;
use crate::consent::requests::ApprovalRequest;
use crate::jobs::JobSummary;
use crate::plans::PlanSummary;
use crate::run::Storage;

pub async fn list(Extension(console): Shared) -> Page {
    render(console, Section::Jobs, |console| {
        let jobs = console.tenant.jobs.store.list()?;
        let Storage { plans: store, approvals, .. } = console.tenant.storage();
        let (open, about_plans) = (approvals.open_requests()?, approvals.about_plans()?);
        let (mut plans, mut problems) = (Vec::new(), Vec::new());
        for plan in store.all()? {
            plan.map_or_else(|it| problems.push(it), |it| plans.push(PlanSummary::of(&it)));
        }
        let content = html! {
            section {
                h2 { "Jobs" }
                @if jobs.is_empty() {
                    (parts::empty("No jobs yet", "Ask the model to run long work in the background. A run that would outlast its client becomes a job too."))
                } @else {
                    (parts::table(&["Status", "Code", "Client", "Started"], html! { @for job in jobs.iter().rev() { (job_row(job, &open)) } }))
                }
            }
            section {
                h2 { "Plans" }
                @for problem in &problems { (parts::problem(problem)) }
                @if plans.is_empty() {
                    (parts::empty("No plans yet", "Ask the model to make its writes with `runtime.plan()`. You then approve them once, and none is ever repeated."))
                } @else {
                    (parts::table(&["State", "Plan", "Completed", "Created"], html! { @for plan in plans.iter().rev() { (plan_row(plan, plans::state(plan, store.is_in_use(plan.id), &about_plans))) } }))
                }
            }
        };
        Ok(Page::new(Section::Jobs, "Jobs and plans", content))
    })
    .await
}

fn state_name(status: Status, is_cancelled: bool, is_cut_off: bool) -> &'static str {
    match () {
        () if is_cancelled => "cancelled",
        () if is_cut_off => "died",
        () => status.name(),
    }
}

fn job_row(job: &JobSummary, open: &[ApprovalRequest]) -> Markup {
    let is_waiting = open.iter().any(|request| waits_for(request, &job.id, &job.notes));
    html! {
        tr id={ "job-" (job.id) } {
            td { (parts::run_state(state_name(job.status, job.is_cancelled, job.is_cut_off), is_waiting)) }
            td.wide {
                a href={ "/jobs/" (job.id) } { code { (run::gist(&job.code)) } }
                @if job.status.is_failure() && !job.is_cancelled { p.error {
                    @match job.error.as_ref().filter(|_| job.status == Status::Error) {
                        Some(problem) => (parts::brief_cause(problem, 120)),
                        None => (parts::brief(&job.summary, 120)),
                    }
                } }
            }
            td.name { p { (parts::brief(&job.client, 200)) } }
            td.muted { (job.started_at.parse().map(parts::time).unwrap_or_default()) }
        }
    }
}

fn plan_row(plan: &PlanSummary, state: Markup) -> Markup {
    html! {
        tr id={ "plan-" (plan.id) } {
            td { (state) }
            td { a href={ "/plans/" (plan.id) } { "Plan " (plan.id) } }
            td.wide { (plans::progress(plan)) }
            td.muted { (plan.created_at.parse().map(parts::time).unwrap_or_default()) }
        }
    }
}

pub async fn show(Extension(console): Shared, Path(id): Path<String>) -> Page {
    render(console, Section::Jobs, move |console| {
        let mut job = console.tenant.jobs.store.find(&id)?;
        let mut requests = console.tenant.storage().approvals.open_requests()?;
        requests.retain(|request| job.is_running() && waits_for(request, job.id(), &job.outcome.notes));
        // Drop the job's note while a request is open: it only tells the model about that same
        // request.
        job.outcome.notes.retain(|_| requests.is_empty());
        let files = std::mem::take(&mut job.outcome.files);
        let (outcome, is_live) = (&job.outcome, job.is_running());
        let content = html! {
            div.card.spread {
                (parts::facts(&[
                    ("Status", parts::run_state(state_name(outcome.status, outcome.is_cancelled, job.is_cut_off), !requests.is_empty())),
                    ("Client", html! { (shown(&job.client)) }),
                    ("Session", html! { (shown(&job.session)) }),
                    ("Started", parts::time(job.started_at)),
                ]))
                form.actions method="post" action={ "/jobs/" (job.id()) "/cancel" } {
                    a.button href={ "/runs/" (job.request_id) } { "Tool calls" }
                    @if job.is_running() { button.danger { "Cancel job" } }
                }
            }
            div {
                @if outcome.is_cancelled { p.notice { "The job was cancelled. What it had written by then stays written." } }
                @else if let Some(problem) = outcome.explanation() { (parts::problem(&problem)) }
                @for request in &requests {
                    p.notice.warning { "It waits for you: " a href=(answers::address(request)) { "review " (shown(&request.matter.title())) } }
                }
                @for remark in outcome.remarks() { p.notice { (parts::sentence(&remark)) } }
            }
            div { (downloads::section(&Vec::from_iter(files.iter().map(downloads::link_to)))) }
            section { h2 { "Start of the code" } (highlight::python(&job.code)) }
            div { (parts::output("Output", &outcome.printed.stdout, is_live)) }
            div { (parts::output("Errors", &outcome.printed.stderr, is_live)) }
        };
        Ok(Page::new(Section::Jobs, format!("Job {}", job.id()), content))
    })
    .await
}

pub async fn cancel(Extension(console): Shared, Path(id): Path<String>) -> Result<Redirect, Page> {
    let store = console.tenant.jobs.store.clone();
    let cancelled = sync::blocking(move || store.cancel(&id).map(|_| id)).await.flatten();
    let id = cancelled.map_err(|it| Page::problem(Section::Jobs, StatusCode::CONFLICT, &it))?;
    Ok(Redirect::to(&format!("/jobs/{id}")))
}
