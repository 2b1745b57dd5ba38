//! The `mcp-bridge workflow schedule` command.

use std::process::ExitCode;

use crate::base::problem::Result;
use crate::base::settings::Settings;
use crate::cli::{Format, printer};
use crate::workflows::{Schedule, WorkflowStore};

#[derive(clap::Args)]
pub struct Arguments {
    name: String,
    /// The minute, hour, day of the month, month and weekday, as in "0 8 * * MON"
    cron: String,
    /// The arguments of each scheduled run
    #[arg(value_name = "NAME=VALUE")]
    arguments: Vec<String>,
    /// A zone such as Europe/Berlin [default: the present schedule's, or else yours]
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
    /// Run this other workflow when a scheduled run fails
    #[arg(long, value_name = "WORKFLOW")]
    on_failure: Option<String>,
}

pub fn run(
    given: Arguments,
    format: &Format,
    store: &WorkflowStore,
    settings: &Settings,
) -> Result<ExitCode> {
    let current = store.find(&given.name)?;
    let arguments = current.signature().read_assignments(&given.arguments);
    let arguments = arguments.map_err(|problem| problem.during("the schedule was not set"))?;
    let mut schedule =
        Schedule::new(&given.cron, given.time_zone.as_deref(), arguments, &settings.environment)?;
    let earlier = current.schedule.as_ref();
    if given.time_zone.is_none() {
        schedule = schedule.in_place_of(earlier);
    }
    schedule.on_failure = given.on_failure.or_else(|| earlier?.on_failure.clone());
    let (workflow, times) =
        (store.set_schedule(&given.name, Some(schedule.clone()))?, schedule.next_times()?);
    let mut row = workflow.to_json(store.last_run(&workflow)?.as_ref());
    row["next_times"] = times.clone().into();
    format.print(&row, || {
        printer::line(format!(
            "Workflow {} runs on the schedule {schedule}. Its next times are:",
            workflow.name
        ));
        times.iter().for_each(|time| printer::line(format!("  {time}")));
    });
    if workflow.is_paused {
        let name = &workflow.name;
        printer::remark(format!("warning: it is paused\nhint: mcp-bridge workflow resume {name}"));
    }
    store.scheduler.absence().inspect(|problem| printer::remark(format!("warning: {problem}")));
    Ok(ExitCode::SUCCESS)
}
