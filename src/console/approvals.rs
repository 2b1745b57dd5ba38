//! The console's list of open approval requests, of past answers, and of those that are remembered.

use axum::Extension;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::Redirect;
use maud::{Markup, html};
use serde::Deserialize;

use super::page::{Page, Section, render};
use super::parts::{self, shown};
use super::state::{Console, Shared};
use super::{answers, request};
use crate::base::limits::APPROVAL_HISTORY;
use crate::base::sync;
use crate::consent::remembered::RememberedAnswer;
use crate::consent::requests::{ApprovalRequest, Matter, StoredRequest};

const ANSWERS_AT_FIRST: usize = 20;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ListQuery {
    /// The row of the request that has just been answered.
    done: Option<i64>,
    /// Whether all past answers are shown.
    all: bool,
}

/// Lists the open requests. It has no approve or deny buttons, because when one request disappears,
/// the next moves under the pointer.
pub async fn list(
    Extension(console): Shared,
    Query(ListQuery { done, all }): Query<ListQuery>,
) -> Page {
    render(console, Section::Approvals, move |console| {
        let store = &console.tenant.storage().approvals;
        let (requests, done) = (store.open_requests()?, done.map(|row| store.row(row)).transpose()?.flatten());
        let answered = store.latest_answered(if all { APPROVAL_HISTORY } else { ANSWERS_AT_FIRST })?;
        let is_a_repeat = |request: &ApprovalRequest| answered.iter().any(|it| it.request.id == request.id);
        let content = html! {
            @if let Some(stored) = &done { (confirmation(stored, console)) }
            @if requests.is_empty() {
                (parts::empty("Nothing is waiting for you", "Calls appear here when the guard or the policy asks about them, and your client cannot ask or the run is a job."))
            }
            @for request in &requests { (card(request, is_a_repeat(request))) }
            (remembered(&console.tenant.storage().remembered.all()?))
            @if !answered.is_empty() { section #history {
                h2 { "Earlier answers" }
                (answers::table(answered.iter().rev()))
                @if !all && answered.len() == ANSWERS_AT_FIRST { a.button href="/approvals?all=true" { "All answers" } }
            } }
        };
        Ok(Page::new(Section::Approvals, "Approvals", content))
    })
    .await
}

/// Names the request that has just been answered, and follows what comes of the answer. It blocks.
fn confirmation(stored: &StoredRequest, console: &Console) -> Markup {
    let (storage, request) = (console.tenant.storage(), &stored.request);
    let (words, tone) = answers::state(stored);
    html! {
        p.notice.(<&str>::from(tone)) #done role="status" {
            (words) ": " (answers::link(request)) ". " (answers::fate(stored))
            " " (answers::plan_now(request, &storage.plans)) " " (request::job_link(stored, console))
        }
    }
}

fn card(request: &ApprovalRequest, is_a_repeat: bool) -> Markup {
    html! {
        article.card id={ "request-" (request.id) } {
            div.spread {
                h2 { (shown(&answers::headline(&request.matter))) }
                a.button.primary href=(answers::address(request)) { "Review" }
            }
            @if is_a_repeat { p.notice.warning { "You have answered this before. This is a further request for the same thing." } }
            @if let Matter::Call { arguments, .. } = &request.matter { pre { (parts::brief(&arguments.to_string(), 300)) } }
            (request::facts(request, true))
        }
    }
}

fn remembered(answers: &[RememberedAnswer]) -> Markup {
    let rows = html! {
        @for RememberedAnswer { id, allowance, answer } in answers {
            tr id={ "remembered-" (id) } {
                td.wide { (shown(&allowance.to_string())) }
                td { (shown(&answer.by)) ", " (parts::time(answer.at)) }
                td { form method="post" action={ "/remembered/" (id) "/forget" } { button { "Forget" } } }
            }
        }
    };
    html! {
        @if !answers.is_empty() {
            section #remembered { h2 { "Allowed always" } (parts::table(&["Calls", "Allowed by", "Withdraw"], rows)) }
        }
    }
}

pub async fn forget(Extension(console): Shared, Path(id): Path<i64>) -> Result<Redirect, Page> {
    let store = console.tenant.storage().remembered.clone();
    let forgotten = sync::blocking(move || store.forget(&[id.to_string()])).await.flatten();
    forgotten.map_err(|it| Page::problem(Section::Approvals, StatusCode::CONFLICT, &it))?;
    Ok(Redirect::to("/approvals"))
}
