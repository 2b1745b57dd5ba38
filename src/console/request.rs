//! The page that shows one approval request in full, with the forms that answer it or withdraw its
//! approval.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::Redirect;
use axum::{Extension, Form};
use maud::{Markup, html};
use serde::Deserialize;

use super::page::{Page, Section, render};
use super::parts::{self, shown};
use super::plans::{self, WriteFilter};
use super::state::{Console, Shared};
use super::{answers, workflows};
use crate::base::problem::{Problem, Result};
use crate::base::{sync, text};
use crate::consent::requests::{ApprovalRequest, Choice, Matter, StoredRequest, Via};
use crate::plans::numbers;

/// How many earlier answers to the same question an open request's page shows.
const REPEATS_SHOWN: usize = 3;

#[derive(Deserialize)]
pub struct AnswerForm {
    choice: Choice,
    /// When the request shown on the page was made, which tells it from others with its ID.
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
    fn left_out(&self) -> Result<BTreeSet<usize>> {
        let mut left_out = &numbers::parse(&self.except)? | &numbers::parse(&self.listed)?;
        left_out
            .retain(|it| self.choice != Choice::Deny && !self.ticked.contains_key(&it.to_string()));
        Ok(left_out)
    }
}

/// Returns the request with this ID that was made at `shown`, or the latest if that is empty, and
/// the earlier ones. It blocks.
fn find(console: &Console, id: &str, shown: &str) -> Result<(StoredRequest, Vec<StoredRequest>)> {
    let mut all = console.tenant.storage().approvals.with_id(id)?;
    let is_meant =
        |it: &StoredRequest| shown.is_empty() || it.request.asked_at.to_string() == shown;
    if let Some(position) = all.iter().rposition(is_meant) {
        all.truncate(position + 1);
        return Ok((all.remove(position), all));
    }
    let problem = Problem::new(format!("there is no request '{}'", text::shorten(id, 40)));
    Err(match console.principal().user_name() {
        _ if !all.is_empty() => {
            Problem::new("the request changed while it was shown").hint("look at it again")
        }
        Some(user) => problem
            .hint(format!("the link may be for another account; you are signed in as {user}")),
        None => problem.hint("it may be too old to be kept, or belong to another state folder"),
    })
}

async fn find_exactly(console: &Arc<Console>, id: &str, shown: &str) -> Result<StoredRequest> {
    let (console, id, shown) = (console.clone(), id.to_owned(), shown.to_owned());
    Ok(sync::blocking(move || find(&console, &id, &shown)).await??.0)
}

pub fn facts(request: &ApprovalRequest, is_open: bool) -> Markup {
    let mut facts = vec![
        ("Client", html! { (shown(&request.client)) }),
        ("Rule", html! { code { (shown(&request.rule)) } }),
        ("Asked", html! { a href={ "/runs/" (request.run) } { (parts::time(request.asked_at)) } }),
    ];
    facts.extend(is_open.then(|| ("Expires", parts::time(request.expires_at))));
    parts::facts(&facts)
}

/// Links to the job that has used the answer or that asked, if that run is a job. It blocks.
pub fn job_link(stored: &StoredRequest, console: &Console) -> Markup {
    let run =
        stored.answer.as_ref().and_then(|it| it.used_by.as_ref()).unwrap_or(&stored.request.run);
    let job = console.tenant.jobs.store.find(text::first_chars(run.as_str(), 12));
    html! { @if let Ok(job) = job { "See " a href={ "/jobs/" (job.id()) } { "job " (job.id()) } "." } }
}

/// Renders why the guard asks about a request, and what "Approve always" would cover.
fn explanation(request: &ApprovalRequest, is_open: bool) -> Markup {
    html! {
        @if !request.reasons.is_empty() {
            div.notice.warning #reasons { @for reason in &request.reasons { p { (shown(reason)) } } }
        }
        @if is_open && !request.always.is_empty() {
            section #always {
                h2 { "“Approve always” also allows, from now on" }
                ul { @for allowance in &request.always { li { (shown(&allowance.to_string())) } } }
            }
        }
    }
}

fn buttons(request: &ApprovalRequest, unticked: &BTreeSet<usize>) -> Markup {
    html! {
        button name="choice" value="deny" { "Deny" }
        @if !request.always.is_empty() { button name="choice" value="always" { "Approve always" } }
        button.primary name="choice" value="approve" {
            @match &request.matter {
                Matter::Plan { writes, .. } if unticked.is_empty() => { "Approve all " (writes.len()) }
                Matter::Plan { writes, .. } => { "Approve " (writes.iter().filter(|it| !unticked.contains(it)).count()) " of " (writes.len()) }
                _ => "Approve",
            }
        }
    }
}

/// Renders all that is asked for. A plan's writes have boxes if there are `unticked` ones to show.
fn matter(
    matter: &Matter,
    filter: &WriteFilter,
    unticked: Option<&BTreeSet<usize>>,
    console: &Console,
) -> Markup {
    let store = &console.tenant.storage().plans;
    match matter {
        Matter::Call { arguments, .. } => parts::block("Arguments", &format!("{arguments:#}")),
        Matter::Workflow(proposal) => workflows::review::proposal(proposal),
        Matter::Packages(names) => parts::block("Packages", &names.join("\n")),
        Matter::Plan { id, writes } => store.read(*id).map_or_else(|it| parts::problem(&it), |plan| {
            let asked = plan.writes().iter().filter(|it| writes.binary_search(&it.number).is_ok());
            html! {
                div { @if let Some(warning) = unticked.and_then(|_| store.warning_of_repeats(&plan)) { p.notice.warning { (warning) } } }
                (plans::writes(&Vec::from_iter(asked), plans::in_flight(&plan, store), filter, unticked))
            }
        }),
    }
}

pub async fn show(
    Extension(console): Shared,
    Path(id): Path<String>,
    Query(filter): Query<WriteFilter>,
) -> Result<Page, Redirect> {
    if filter.shown.is_empty()
        && let Ok(latest) = find_exactly(&console, &id, "").await
    {
        return Err(Redirect::to(&answers::address(&latest.request)));
    }
    Ok(render(console, Section::Approvals, move |console| {
        let (stored, earlier) = find(console, &id, &filter.shown)?;
        let (request, is_open, unticked) = (&stored.request, stored.is_open(), numbers::parse(&filter.except)?);
        let repeats = earlier.iter().rev().filter(|it| is_open && it.answer.is_some()).take(REPEATS_SHOWN);
        let (words, tone) = answers::state(&stored);
        let content = html! {
            div #fate {
                @if !is_open { p.notice.(<&str>::from(tone)) role="status" {
                    (answers::fate(&stored)) " " (answers::plan_now(request, &console.tenant.storage().plans)) " " (job_link(&stored, console))
                } }
                @for repeat in repeats { p.notice.warning { "The same was asked before. " (answers::fate(repeat)) } }
            }
            @if is_open {
                form.card.spread #answer method="post" action={ "/approvals/" (request.id) } {
                    (facts(request, true))
                    input type="hidden" name="shown" value=(request.asked_at);
                    input type="hidden" name="except" value=(filter.except);
                    div.actions { (buttons(request, &unticked)) }
                }
            } @else {
                form.card.spread #withdraw method="post" action={ "/approvals/" (request.id) "/withdraw" } {
                    (facts(request, false))
                    @if stored.can_be_withdrawn() { button name="row" value=(stored.row_id) { "Withdraw the approval" } }
                }
            }
            (explanation(request, is_open))
            (matter(&request.matter, &filter, is_open.then_some(&unticked), console))
        };
        let headline = answers::headline(&request.matter);
        Ok(Page::new(Section::Approvals, if is_open { headline } else { format!("{words}: {headline}") }, content))
    })
    .await)
}

fn refuse(problem: Problem) -> Page {
    Page::problem(Section::Approvals, StatusCode::CONFLICT, &problem)
}

pub async fn answer(
    Extension(console): Shared,
    Path(id): Path<String>,
    Form(form): Form<AnswerForm>,
) -> Result<Redirect, Page> {
    // An answer without its request's time must not count for whichever is the latest.
    let shown = if form.shown.is_empty() { "never" } else { &form.shown };
    let (choice, left_out) = (form.choice, form.left_out().map_err(refuse)?);
    let StoredRequest { row_id, request, .. } =
        find_exactly(&console, &id, shown).await.map_err(refuse)?;
    let store = &console.tenant.storage().approvals;
    if let Err(problem) =
        store.answer(&request, choice, &left_out, Via::Console, console.tenant.audit()).await
    {
        let now = find_exactly(&console, &id, shown).await.map_err(refuse)?;
        // A double click sends the same answer twice. Otherwise the request's page says what holds.
        let is_a_repeat = now.answer.as_ref().is_some_and(|it| {
            it.via == Via::Console
                && it.is_approved == (choice != Choice::Deny)
                && it.left_out.iter().eq(&left_out)
        });
        if !is_a_repeat {
            return if now.is_open() {
                Err(refuse(problem))
            } else {
                Ok(Redirect::to(&answers::address(&request)))
            };
        }
    }
    Ok(Redirect::to(&match &request.matter {
        Matter::Workflow(proposal) if choice != Choice::Deny => {
            format!("/workflows/{}", proposal.name)
        }
        _ => format!("/approvals?done={row_id}"),
    }))
}

#[derive(Deserialize)]
pub struct Withdrawal {
    row: i64,
}

pub async fn withdraw(
    Extension(console): Shared,
    Form(Withdrawal { row }): Form<Withdrawal>,
) -> Result<Redirect, Page> {
    let store = console.tenant.storage().approvals.clone();
    sync::blocking(move || store.withdraw(row)).await.flatten().map_err(refuse)?;
    Ok(Redirect::to(&format!("/approvals?done={row}")))
}
