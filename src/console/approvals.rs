//! The console's list of open approval requests, and the page that shows one in full and answers
//! it.

use std::collections::{BTreeSet, HashMap};

use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::Redirect;
use axum::{Extension, Form};
use jiff::Timestamp;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use super::page::{Page, Section, render};
use super::parts::{self, shown};
use super::plans::{self, WriteFilter};
use super::state::{Console, Shared};
use super::workflows;
use crate::base::problem::Problem;
use crate::base::{sync, text};
use crate::consent::remembered::RememberedAnswer;
use crate::consent::requests::{ApprovalRequest, Choice, Matter, Via};
use crate::plans::numbers;

#[derive(Serialize, Deserialize)]
pub struct Confirmation {
    done: Option<Choice>,
    at: Option<Timestamp>,
}

#[derive(Deserialize)]
pub struct AnswerForm {
    choice: Choice,
    /// When the request shown on the page was made. It is checked because another request may have
    /// the same ID by now.
    shown: String,
    /// The writes that were unticked on any of a plan's pages.
    #[serde(default)]
    except: String,
    /// The writes whose boxes were on the page. A browser sends only those that are `ticked`.
    #[serde(default)]
    listed: String,
    #[serde(flatten)]
    ticked: HashMap<String, String>,
}

impl AnswerForm {
    fn left_out(&self) -> Result<BTreeSet<usize>, Problem> {
        let mut left_out = &numbers::parse(&self.except)? | &numbers::parse(&self.listed)?;
        left_out
            .retain(|it| self.choice != Choice::Deny && !self.ticked.contains_key(&it.to_string()));
        Ok(left_out)
    }
}

fn headline(matter: &Matter) -> String {
    match matter {
        Matter::Call { server, tool, .. } => format!("Call {server}/{tool}"),
        Matter::Plan { id, writes } => {
            format!("Send plan {id}: {}", text::counted(writes.len(), "write"))
        }
        Matter::Packages(names) => format!("Install {}", names.join(", ")),
        Matter::Workflow(proposal) => proposal.headline(),
    }
}

pub fn address(request: &ApprovalRequest) -> String {
    parts::address(&format!("/approvals/{}", request.id), &[("shown", request.asked_at)])
}

async fn find(console: &Console, id: &str) -> Result<ApprovalRequest, Problem> {
    let (store, id) = (console.tenant.storage().approvals.clone(), id.to_owned());
    sync::blocking(move || store.find(&id)).await?
}

fn changed() -> Problem {
    Problem::new("the request changed while it was shown").hint("look at it again")
}

fn facts(request: &ApprovalRequest) -> Markup {
    parts::facts(&[
        ("Client", html! { (shown(&request.client)) }),
        ("Rule", html! { code { (shown(&request.rule)) } }),
        ("Asked", html! { a href={ "/runs/" (request.run) } { (parts::time(request.asked_at)) } }),
        ("Expires", parts::time(request.expires_at)),
    ])
}

/// Lists the open requests. It has no approve or deny buttons, because when one request disappears,
/// the next moves under the pointer.
pub async fn list(
    Extension(console): Shared,
    Query(Confirmation { done, at }): Query<Confirmation>,
) -> Page {
    render(console, Section::Approvals, move |console| {
        let requests = console.tenant.storage().approvals.open_requests()?;
        let content = html! {
            // Hide the confirmation if a newer request is listed, since it would seem to be about
            // that one.
            @if let Some(choice) = done.filter(|_| requests.iter().all(|it| Some(it.asked_at) < at)) {
                p.notice.good #done role="status" {
                    @if choice == Choice::Deny { "Denied. Nothing was sent." } @else {
                        @if choice == Choice::Always { "Approved, and remembered." } @else { "Approved, for one use." }
                        " A call that waits goes on by itself; otherwise tell the model to call again."
                    }
                }
            }
            @if requests.is_empty() {
                (parts::empty("Nothing is waiting for you", "Calls appear here when the guard or `policy.toml` asks about them, and your client cannot ask or the run is a job."))
            }
            @for request in &requests {
                article.card id={ "request-" (request.id) } {
                    div.spread {
                        h2 { (shown(&headline(&request.matter))) }
                        a.button.primary href=(address(request)) { "Review" }
                    }
                    @if let Matter::Call { arguments, .. } = &request.matter {
                        pre { (parts::brief(&arguments.to_string(), 300)) }
                    }
                    (facts(request))
                }
            }
            (remembered(&console.tenant.storage().remembered.all()?))
        };
        Ok(Page::new(Section::Approvals, "Approvals", content))
    })
    .await
}

fn remembered(answers: &[RememberedAnswer]) -> Markup {
    let rows = html! {
        @for RememberedAnswer { id, allowance, answer } in answers {
            tr id={ "remembered-" (id) } {
                td.wide { (shown(&allowance.to_string())) }
                td { (parts::time(answer.at)) }
                td { form method="post" action={ "/remembered/" (id) "/forget" } { button { "Forget" } } }
            }
        }
    };
    html! {
        @if !answers.is_empty() {
            section #remembered { h2 { "Allowed always" } (parts::table(&["Calls", "Since", "Withdraw"], rows)) }
        }
    }
}

pub async fn forget(Extension(console): Shared, Path(id): Path<i64>) -> Result<Redirect, Page> {
    let store = console.tenant.storage().remembered.clone();
    let forgotten = sync::blocking(move || store.forget(&[id.to_string()])).await.flatten();
    forgotten.map_err(|it| Page::problem(Section::Approvals, StatusCode::CONFLICT, &it))?;
    Ok(Redirect::to("/approvals"))
}

/// Renders why the guard asks about a request, and what "Approve always" would cover.
fn explanation(request: &ApprovalRequest) -> Markup {
    html! {
        @if !request.reasons.is_empty() {
            div.notice.warning #reasons { @for reason in &request.reasons { p { (shown(reason)) } } }
        }
        @if !request.always.is_empty() {
            section #always {
                h2 { "“Approve always” also allows, from now on" }
                ul { @for allowance in &request.always { li { (shown(&allowance.to_string())) } } }
            }
        }
    }
}

pub async fn show(
    Extension(console): Shared,
    Path(id): Path<String>,
    Query(filter): Query<WriteFilter>,
) -> Result<Page, Redirect> {
    if filter.shown.is_empty()
        && let Ok(request) = find(&console, &id).await
    {
        return Err(Redirect::to(&address(&request)));
    }
    Ok(render(console, Section::Approvals, move |console| {
        let request = console.tenant.storage().approvals.find(&id)?;
        if request.asked_at.to_string() != filter.shown {
            return Err(changed());
        }
        let unticked = numbers::parse(&filter.except)?;
        let whole = match &request.matter {
            Matter::Call { arguments, .. } => parts::output("Arguments", &format!("{arguments:#}")),
            Matter::Workflow(proposal) => workflows::review::proposal(proposal),
            Matter::Packages(names) => parts::output("Packages", &names.join("\n")),
            Matter::Plan { id, writes } => {
                let store = &console.tenant.storage().plans;
                let plan = store.read(*id)?;
                let asked = plan.writes().iter().filter(|it| writes.binary_search(&it.number).is_ok());
                html! {
                    div { @if let Some(warning) = store.warning_of_repeats(&plan) { p.notice.warning { (warning) } } }
                    (plans::writes(&Vec::from_iter(asked), &filter, Some(&unticked)))
                }
            }
        };
        let content = html! {
            form.card.spread #answer method="post" action={ "/approvals/" (request.id) } {
                (facts(&request))
                input type="hidden" name="shown" value=(request.asked_at);
                input type="hidden" name="except" value=(filter.except);
                div.actions {
                    button name="choice" value="deny" { "Deny" }
                    @if !request.always.is_empty() { button name="choice" value="always" { "Approve always" } }
                    button.primary name="choice" value="approve" {
                        @if let Matter::Plan { writes, .. } = &request.matter {
                            @if unticked.is_empty() { "Approve all " } @else { "Approve " (writes.iter().filter(|it| !unticked.contains(it)).count()) " of " }
                            (writes.len())
                        } @else { "Approve" }
                    }
                }
            }
            (explanation(&request))
            (whole)
        };
        Ok(Page::new(Section::Approvals, headline(&request.matter), content))
    })
    .await)
}

pub async fn answer(
    Extension(console): Shared,
    Path(id): Path<String>,
    Form(form): Form<AnswerForm>,
) -> Result<Redirect, Page> {
    let refuse = |problem| Page::problem(Section::Approvals, StatusCode::CONFLICT, &problem);
    let request = find(&console, &id).await.map_err(refuse)?;
    let (choice, left_out) = (form.choice, form.left_out().map_err(refuse)?);
    if request.asked_at.to_string() != form.shown {
        return Err(refuse(changed()));
    }
    let store = &console.tenant.storage().approvals;
    store
        .answer(&request, choice, &left_out, Via::Console, console.tenant.audit())
        .await
        .map_err(refuse)?;
    if let Matter::Workflow(proposal) = &request.matter
        && choice == Choice::Approve
    {
        return Ok(Redirect::to(&format!("/workflows/{}", proposal.name)));
    }
    Ok(Redirect::to(&parts::address(
        "/approvals",
        &Confirmation { done: Some(choice), at: Some(Timestamp::now()) },
    )))
}
