//! Renders a workflow's runs.

use maud::{Markup, html};

use crate::base::problem::Result;
use crate::base::text;
use crate::console::downloads;
use crate::console::parts::{self, Tone, badge};
use crate::workflows::{RunRecord, RunState, WorkflowStore};

const WRITES_SHOWN: usize = 50;

pub fn state(run: &RunRecord) -> Markup {
    match run.state {
        RunState::Running => badge(Tone::Busy, "Running"),
        RunState::Success if run.is_dry_run => badge(Tone::Quiet, "Dry run"),
        RunState::Success => badge(Tone::Good, "Success"),
        RunState::Failed => badge(Tone::Bad, "Failed"),
        RunState::Died => badge(Tone::Bad, "Died"),
        RunState::Cancelled => badge(Tone::Quiet, "Cancelled"),
        RunState::Skipped => badge(Tone::Warning, "Skipped"),
    }
}

pub fn table(runs: &[RunRecord], store: &WorkflowStore) -> Result<Markup> {
    if runs.is_empty() {
        return Ok(parts::empty("No runs yet", "Try a dry run, which sends no write."));
    }
    let rows = runs.iter().map(|run| row(run, store)).collect::<Result<Vec<_>>>()?;
    Ok(parts::table(
        &["Status", "Result", "Started by", "Started"],
        html! { @for row in rows { (row) } },
    ))
}

fn row(run: &RunRecord, store: &WorkflowStore) -> Result<Markup> {
    let (writes, outcome) = (store.writes_of(&run.id)?, &run.outcome);
    Ok(html! {
        tr id={ "run-" (run.short_id()) } {
            td { (state(run)) }
            td.wide {
                p.muted { "Version " (run.version) ", with " code { (parts::brief(&run.arguments.to_string(), 200)) } }
                @if let Some(error) = run.error().filter(|_| run.state != RunState::Cancelled) { p.error { (parts::brief(&error, 400)) } }
                @if !outcome.printed.stdout.trim().is_empty() { p { (parts::brief(outcome.printed.stdout.trim(), 300)) } }
                @for note in &outcome.notes { p.muted { (parts::advice(note)) } }
                @if let Some(changes) = &outcome.file_changes { p.muted { "Files: " (parts::brief(changes.split(';').next().unwrap_or_default(), 200)) } }
                @if !outcome.files.is_empty() {
                    p.chips {
                        @for file in &outcome.files {
                            (downloads::link_to(file))
                        }
                    }
                }
                @if !writes.is_empty() {
                    details {
                        summary { (text::counted(writes.len(), "write")) }
                        @for write in writes.iter().take(WRITES_SHOWN) { p { code { (parts::brief(&write.to_string(), 300)) } } }
                        @if writes.len() > WRITES_SHOWN { p.muted { "These are the first " (WRITES_SHOWN) "." } }
                    }
                }
            }
            td { (parts::sentence(&run.trigger.to_string())) }
            td.muted {
                @if run.state == RunState::Skipped { (parts::time(run.started_at)) }
                @else { a href={ "/runs/" (run.id) } { (parts::time(run.started_at)) } }
            }
        }
    })
}
