//! The page of one workflow: forms to run, schedule and share it, its runs, its code and its
//! versions.

use axum::Extension;
use axum::extract::{Path, Query};
use maud::{Markup, html};
use serde::Deserialize;

use super::actions::ARGUMENT_PREFIX;
use super::{list, review, runs};
use crate::console::highlight;
use crate::console::page::{Page, Section, render};
use crate::console::parts::{self, shown};
use crate::console::state::Shared;
use crate::tenant::diagnosis::workflows::obstacles;
use crate::workflows::{Arguments, Audience, RunState, Type, Version, Workflow};

const RUNS_SHOWN: usize = 30;

#[derive(Deserialize)]
pub struct Selection {
    /// The version whose code is shown, in place of the one in force.
    version: Option<u32>,
}

pub async fn show(
    Extension(console): Shared,
    Path(name): Path<String>,
    Query(Selection { version }): Query<Selection>,
) -> Page {
    render(console, Section::Workflows, move |console| {
        let store = &console.tenant.storage().workflows;
        let workflow = &store.find(&name)?;
        let selected = store.version(workflow, version.unwrap_or(workflow.version.number))?;
        let runs = store.runs_of(workflow, RUNS_SHOWN)?;
        let is_running = runs.iter().any(|run| run.state == RunState::Running);
        let content = html! {
            div {
                (list::scheduler_notice(console, std::slice::from_ref(workflow)))
                @for problem in &obstacles(&console.tenant, workflow) { (parts::problem(problem)) }
            }
            (summary(workflow, is_running))
            section { h2 { "Run it" } (run_form(workflow)) }
            section #runs { h2 { "Runs" } (runs::table(&runs, store)?) }
            section { h2 { "Schedule" } (schedule_form(workflow)) }
            @if console.principal().may_share_workflows() {
                section { h2 { "Sharing" } (share_form(workflow, &store.shares.audience_of(workflow)?)) }
            }
            section #code {
                h2 { "Version " (selected.number) }
                (review::terms(selected.definition.access.lists()))
                (highlight::python(&selected.definition.source))
            }
            section { h2 { "Versions" } (versions(workflow, &store.versions(workflow)?)) }
            section {
                details {
                    summary { "Remove this workflow" }
                    form.card.spread method="post" action=(address(workflow, "/change")) {
                        p { "Its versions, history and memories go with it." }
                        button.danger name="change" value="remove" { "Remove for good" }
                    }
                }
            }
        };
        Ok(Page::new(Section::Workflows, &workflow.name, content))
    })
    .await
}

fn address(workflow: &Workflow, rest: &str) -> String {
    format!("/workflows/{}{rest}", workflow.name)
}

fn summary(workflow: &Workflow, is_running: bool) -> Markup {
    let change =
        |value: &str, label: &str| html! { button name="change" value=(value) { (label) } };
    html! {
        div.card.spread {
            (parts::facts(&[
                ("Description", html! { p.lines { (parts::prose(&workflow.signature().description)) } }),
                ("Next run", list::next_run(workflow)),
            ]))
            form.actions method="post" action=(address(workflow, "/change")) {
                @if is_running { (change("cancel", "Cancel its runs")) }
                @if workflow.is_published { (change("unpublish", "Unpublish")) } @else { (change("publish", "Publish as a tool")) }
                @if workflow.is_paused { (change("resume", "Resume")) } @else { (change("pause", "Pause")) }
            }
        }
    }
}

fn input_type(kind: &Type) -> &'static str {
    match kind {
        Type::Int => "number",
        Type::Date => "date",
        _ => "text",
    }
}

/// Renders a field for each parameter. One that is left empty takes its default.
fn argument_fields(workflow: &Workflow, values: &Arguments) -> Markup {
    html! {
        @for parameter in &workflow.signature().parameters {
            @let (name, value) = (format!("{ARGUMENT_PREFIX}{}", parameter.name), parameter.typed_in(values));
            label {
                (shown(&parameter.to_string()))
                @if let Some(choices) = parameter.kind.choices() {
                    select name=(name) required[parameter.default.is_none()] {
                        option value="" { (shown(parameter.default.as_deref().unwrap_or("Choose"))) }
                        @for choice in &choices { option value=(choice) selected[*choice == value] { (shown(choice)) } }
                    }
                } @else {
                    input type=(input_type(&parameter.kind)) name=(name) value=(value) required[parameter.default.is_none()] autocomplete="off";
                }
            }
        }
    }
}

fn run_form(workflow: &Workflow) -> Markup {
    html! {
        form.card.fields #run method="post" action=(address(workflow, "/run")) {
            input type="hidden" name="version" value=(workflow.version.number);
            (argument_fields(workflow, &Arguments::new()))
            button name="mode" value="dry" { "Dry run" }
            button.primary name="mode" value="real" { "Run now" }
        }
    }
}

fn schedule_form(workflow: &Workflow) -> Markup {
    let schedule = workflow.schedule.as_ref();
    let arguments = schedule.map(|it| it.arguments.clone()).unwrap_or_default();
    html! {
        form.card.fields #schedule method="post" action=(address(workflow, "/schedule")) {
            label { "Cron pattern" input name="cron" value=[schedule.map(|it| &it.cron)] placeholder="0 8 * * MON" required autocomplete="off"; }
            label { "Time zone" input name="zone" value=[schedule.and_then(|it| it.chosen_zone())] placeholder="The bridge's own" autocomplete="off"; }
            label { "Workflow to run on failure" input name="on_failure" value=[schedule.and_then(|it| it.on_failure.as_ref())] autocomplete="off"; }
            (argument_fields(workflow, &arguments))
            button { "Set the schedule" }
            @if schedule.is_some() {
                button form="unschedule" name="change" value="unschedule" { "End the schedule" }
            }
        }
        form #unschedule method="post" action=(address(workflow, "/change")) {}
    }
}

fn share_form(workflow: &Workflow, audience: &Audience) -> Markup {
    html! {
        form.card.fields #share method="post" action=(address(workflow, "/share")) {
            (parts::input("Users of serve, with commas between them, or * for all", "users", "text", &audience.users.join(", ")))
            (parts::input("Groups", "groups", "text", &audience.groups.join(", ")))
            button { "Share with these" }
        }
    }
}

fn versions(workflow: &Workflow, versions: &[Version]) -> Markup {
    let rows = html! {
        @for Version { number, approved_by, approved_at, .. } in versions.iter().rev() {
            tr id={ "version-" (number) } {
                td { a href=(address(workflow, &format!("?version={number}#code"))) { "Version " (number) } }
                td.wide { (shown(approved_by)) ", " (parts::time(*approved_at)) }
                td {
                    @if *number == workflow.version.number { "In force" } @else {
                        form method="post" action=(address(workflow, "/review")) {
                            button name="version" value=(number) { "Restore" }
                        }
                    }
                }
            }
        }
    };
    parts::table(&["Version", "Approved by", "State"], rows)
}
