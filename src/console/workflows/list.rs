//! The page that lists the user's workflows, and those that are shared with them.

use axum::Extension;
use maud::{Markup, html};

use super::runs;
use crate::base::problem::Result;
use crate::console::page::{Page, Section, render};
use crate::console::parts::{self, Tone, badge, shown};
use crate::console::state::{Console, Shared};
use crate::tenant::diagnosis::workflows::obstacles;
use crate::workflows::{Share, Workflow};

pub async fn show(Extension(console): Shared) -> Page {
    render(console, Section::Workflows, |console| {
        let store = &console.tenant.storage().workflows;
        let workflows = store.all()?;
        let mut offers = store.shares.offers(&console.tenant.rules().groups);
        offers.retain(|offer| workflows.iter().all(|it| it.version.definition != offer.definition || !it.name.eq_ignore_ascii_case(&offer.name)));
        let rows = workflows.iter().map(|it| row(it, console)).collect::<Result<Vec<_>>>()?;
        let content = html! {
            div { (scheduler_notice(console, &workflows)) }
            div { @for offer in &offers { (offer_card(offer)) } }
            @if workflows.is_empty() {
                (parts::empty("No workflows yet", "Once the model has done a task well, ask it to propose that as a workflow. It then runs without the model, also on a schedule."))
            } @else {
                (parts::table(&["Workflow", "Last run", "Next run"], html! { @for row in &rows { (row) } }))
            }
        };
        Ok(Page::new(Section::Workflows, "Workflows", content))
    })
    .await
}

/// Warns if one of `workflows` has a schedule that nothing will run.
pub fn scheduler_notice(console: &Console, workflows: &[Workflow]) -> Markup {
    let is_needed = workflows.iter().any(|workflow| workflow.due_at.is_some());
    let absence =
        is_needed.then(|| console.tenant.storage().workflows.scheduler.absence()).flatten();
    absence.as_ref().map(parts::problem).unwrap_or_default()
}

/// Names the workflows whose last run failed, for a page that is not about workflows.
pub fn failure_notices(console: &Console) -> Result<Markup> {
    let store = &console.tenant.storage().workflows;
    let (workflows, mut failures) = (store.all()?, Vec::new());
    for workflow in &workflows {
        failures.extend(store.standing_failure(workflow)?);
    }
    Ok(html! {
        (scheduler_notice(console, &workflows))
        @for run in &failures {
            p.notice.bad {
                "The last run of the workflow " a href={ "/workflows/" (run.workflow) } { (run.workflow) }
                " failed: " (parts::brief(&run.error().unwrap_or_default(), 200))
            }
        }
    })
}

fn offer_card(Share { name, definition, .. }: &Share) -> Markup {
    html! {
        form.card.spread id={ "offer-" (name) } method="post" action={ "/workflows/" (name) "/review" } {
            div {
                h2 { (name) }
                p.muted {
                    "Shared by " (shown(definition.shared_by.as_deref().unwrap_or_default()))
                    ". You have not approved this version. " (parts::brief(definition.signature.summary(), 200))
                }
            }
            button.primary { "Review" }
        }
    }
}

pub fn next_run(workflow: &Workflow) -> Markup {
    match workflow.due_at {
        Some(due) => parts::time(due),
        None if workflow.is_paused => badge(Tone::Quiet, "Paused"),
        None => html! { span.muted { "Not scheduled" } },
    }
}

fn row(workflow: &Workflow, console: &Console) -> Result<Markup> {
    let last = console.tenant.storage().workflows.last_run(workflow)?;
    let obstacles = obstacles(&console.tenant, workflow);
    Ok(html! {
        tr id={ "workflow-" (workflow.name) } {
            td.wide {
                a href={ "/workflows/" (workflow.name) } { (workflow.name) }
                p.muted { (parts::brief(workflow.signature().summary(), 200)) }
                @for problem in &obstacles { p.error { (parts::sentence(&problem.cause)) } }
            }
            td {
                @if let Some(run) = &last { (runs::state(run)) " " (parts::time(run.started_at)) }
                @else { span.muted { "Never" } }
            }
            td { (next_run(workflow)) }
        }
    })
}
