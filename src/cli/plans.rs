//! The `mcp-bridge plans` command.

use std::process::ExitCode;

use serde_json::json;

use super::{Format, printer};
use crate::base::problem::Result;
use crate::base::settings::Settings;
use crate::base::text::escape_controls;
use crate::config::discovery::{self, Files};
use crate::plans::{PlanStore, PlanSummary, PlannedWrite};
use crate::run::Storage;

#[derive(clap::Args)]
pub struct Arguments {
    /// Show every write of this plan
    id: Option<u64>,
    #[command(flatten)]
    format: Format,
}

pub fn run(arguments: &Arguments, settings: &Settings) -> Result<ExitCode> {
    let store = Storage::new(settings).plans;
    let Some(id) = arguments.id else { return list(&store, &arguments.format) };
    // Load the secrets to redact, because a plan's journal holds the arguments as they will be
    // sent.
    discovery::discover(settings, &Files::default()).register_secrets();
    let plan = store.read_and_report(id)?;
    let mut data = json!(PlanSummary::of(&plan));
    data["writes"] = plan.writes().iter().map(PlannedWrite::to_json).collect();
    arguments.format.print(&data, || {
        printer::line(plan.headline());
        plan.writes().iter().for_each(print_write);
    });
    Ok(ExitCode::SUCCESS)
}

pub fn print_write(planned: &PlannedWrite) {
    let PlannedWrite { number, write, progress, description, is_left_out, .. } = planned;
    let state = if *is_left_out { "left out" } else { progress.into() };
    let arguments = write.shown_arguments().get();
    let mismatch = write.mismatch.iter().map(|how| format!("  ({how})")).collect::<String>();
    let line =
        format!("{number:>5}  {state:9}  {}.{} {arguments}{mismatch}", write.server, write.tool);
    printer::line(escape_controls(&line));
    if let Some(description) = description {
        printer::line(escape_controls(&format!("{:18}the model says: {description}", "")));
    }
}

fn list(store: &PlanStore, format: &Format) -> Result<ExitCode> {
    let readable = store.all()?.filter_map(|plan| plan.inspect_err(printer::error).ok());
    let plans: Vec<_> = readable.map(|plan| PlanSummary::of(&plan)).collect();
    store.0.unreadable_files().iter().for_each(printer::error);
    format.print(&plans, || {
        if plans.is_empty() {
            printer::remark("There are no plans. Code records one with `runtime.plan()`.");
        }
        let rows = plans.iter().map(|plan| {
            let others =
                [(plan.failed, "failed"), (plan.unknown, "unknown"), (plan.skipped, "skipped")];
            let others = others.iter().filter(|(count, _)| *count > 0);
            let others: String = others.map(|(count, what)| format!(", {count} {what}")).collect();
            let progress = format!("{} of {} completed{others}", plan.completed, plan.total);
            [
                plan.id.to_string(),
                plan.state.into(),
                plan.created_at.clone(),
                plan.session.clone(),
                progress,
            ]
        });
        printer::table(["PLAN", "STATE", "CREATED", "SESSION", "WRITES"], rows);
    });
    Ok(ExitCode::SUCCESS)
}
