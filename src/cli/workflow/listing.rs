//! The commands that only show workflows: `list`, `show` and `history`.

use std::process::ExitCode;

use serde_json::{Value, json};

use crate::base::problem::Result;
use crate::base::settings::Settings;
use crate::base::text::{self, escape_controls};
use crate::cli::{Format, printer};
use crate::files::undo::UndoStore;
use crate::workflows::{RunRecord, RunState, Workflow, WorkflowStore};

/// How many of a run's writes `history` prints, unless it prints JSON.
const WRITES_SHOWN: usize = 20;

pub fn list(format: &Format, store: &WorkflowStore) -> Result<ExitCode> {
    let with_last_run = |workflow| Ok((store.last_run(&workflow)?, workflow));
    let all: Vec<(_, Workflow)> =
        store.all()?.into_iter().map(with_last_run).collect::<Result<_>>()?;
    let rows = Vec::from_iter(all.iter().map(|(last, workflow)| workflow.to_json(last.as_ref())));
    format.print(&rows, || {
        if all.is_empty() {
            printer::remark(
                "There are no workflows. To add one: mcp-bridge workflow add NAME FILE",
            );
        }
        let rows = all.iter().map(|(last, workflow)| {
            let last = last.as_ref().map(|run| format!("{}, {:.0}", run.state, run.started_at));
            let next = workflow.due_at.map(|due| format!("{due:.0}"));
            [
                workflow.name.clone(),
                workflow.version.number.to_string(),
                last.unwrap_or("never".into()),
                next.unwrap_or(if workflow.is_paused { "paused" } else { "none" }.into()),
                text::shorten(workflow.signature().summary(), 60).into_owned(),
            ]
        });
        printer::table(["WORKFLOW", "VERSION", "LAST RUN", "NEXT RUN", "DESCRIPTION"], rows);
    });
    if let Some(problem) =
        store.scheduler.absence().filter(|_| all.iter().any(|(_, it)| it.due_at.is_some()))
    {
        printer::remark(format!("warning: {problem}"));
    }
    Ok(ExitCode::SUCCESS)
}

pub fn show(
    name: &str,
    number: Option<u32>,
    format: &Format,
    store: &WorkflowStore,
) -> Result<ExitCode> {
    let mut workflow = store.find(name)?;
    let (versions, audience) = (store.versions(&workflow)?, store.shares.audience_of(&workflow)?);
    if let Some(number) = number {
        workflow.version = store.version(&workflow, number)?;
    }
    let source = &workflow.version.definition.source;
    let mut data = workflow.to_json(store.last_run(&workflow)?.as_ref());
    (data["source"], data["shared_with"]) = (json!(source), json!(audience));
    data["input_schema"] = workflow.signature().input_schema();
    let summaries = versions.iter().map(|it| {
        json!({"version": it.number, "approved_by": it.approved_by, "approved_at": text::time(it.approved_at)})
    });
    data["versions"] = summaries.collect();
    format.print(&data, || {
        let Workflow { name, version, schedule, .. } = &workflow;
        printer::line(format!(
            "{name}({}), version {}",
            workflow.signature().parameter_list(),
            version.number
        ));
        let states = [(workflow.is_paused, "paused"), (workflow.is_published, "published")];
        let mut states = Vec::from_iter(states.iter().filter(|it| it.0).map(|it| it.1.to_owned()));
        states.extend((!audience.is_empty()).then(|| format!("shared with {audience}")));
        let schedule = ("Schedule", Vec::from_iter(schedule.as_ref().map(ToString::to_string)));
        let state = (!states.is_empty()).then_some(("State", states));
        for (heading, entries) in
            workflow.access().lists().into_iter().chain([schedule]).chain(state)
        {
            let entries = if entries.is_empty() { "none".to_owned() } else { entries.join("; ") };
            printer::line(escape_controls(&format!("{heading}: {entries}")));
        }
        printer::line(format!("\n{source}"));
        let rows = versions.iter().map(|it| {
            [it.number.to_string(), format!("{:.0}", it.approved_at), it.approved_by.clone()]
        });
        printer::table(["VERSION", "APPROVED", "BY"], rows);
    });
    Ok(ExitCode::SUCCESS)
}

/// A run that died has no outcome, but its log for undo says what it had changed.
fn file_changes(run: &RunRecord, settings: &Settings) -> Option<String> {
    let logged = || UndoStore::new(settings).read(run.short_id()).ok()?.summary();
    run.outcome.file_changes.clone().or_else(|| (run.state == RunState::Died).then(logged)?)
}

pub fn run_to_json(run: &RunRecord, store: &WorkflowStore, settings: &Settings) -> Result<Value> {
    let (mut row, outcome) = (run.to_json(), &run.outcome);
    (row["arguments"], row["result"]) = (run.arguments.clone(), run.result.clone());
    (row["stdout"], row["stderr"]) = (json!(outcome.printed.stdout), json!(outcome.printed.stderr));
    (row["files"], row["notes"]) = (json!(outcome.files), json!(outcome.notes));
    row["file_changes"] = json!(file_changes(run, settings));
    row["writes"] = json!(store.writes_of(&run.id)?);
    Ok(row)
}

pub fn history(
    name: &str,
    limit: usize,
    format: &Format,
    store: &WorkflowStore,
    settings: &Settings,
) -> Result<ExitCode> {
    let runs = store.runs_of(&store.find(name)?, limit)?;
    if format.json {
        printer::json(
            &runs.iter().map(|run| run_to_json(run, store, settings)).collect::<Result<Value>>()?,
        );
        return Ok(ExitCode::SUCCESS);
    }
    if runs.is_empty() {
        printer::remark(format!("Workflow {name} has not run yet."));
    }
    for run in &runs {
        let RunRecord { started_at, state, version, trigger, arguments, .. } = run;
        let kind = if run.is_dry_run { "dry run" } else { "run" };
        let (id, arguments) = (run.short_id(), arguments.to_string());
        let arguments = text::shorten(&arguments, 80);
        let headline = format!(
            "{id}  {started_at:.0}  {state:9}  {kind} of version {version} by {trigger}, {arguments}"
        );
        printer::line(escape_controls(&headline));
        let writes = store.writes_of(&run.id)?;
        let more = writes.len().saturating_sub(WRITES_SHOWN);
        let files = run.outcome.files.iter().map(|file| format!("file: {}", file.path));
        let details = (run.error().into_iter().chain(files))
            .chain(file_changes(run, settings).map(|changes| format!("files: {changes}")))
            .chain(writes.iter().take(WRITES_SHOWN).map(|write| format!("write {write}")))
            .chain((more > 0).then(|| format!("and {more} more writes, which --json lists")));
        details.for_each(|line| printer::line(format!("    {}", escape_controls(&line))));
    }
    Ok(ExitCode::SUCCESS)
}
