//! The `mcp-bridge jobs` command.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use super::{Format, printer};
use crate::base::problem::{Problem, Result};
use crate::base::settings::Settings;
use crate::base::text;
use crate::db::POLL_INTERVAL;
use crate::jobs::JobStore;
use crate::run::Storage;

const STOP_DEADLINE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Stop a job, whichever bridge runs it
    Cancel { id: String },
}

pub fn run(arguments: &Arguments, settings: &Settings) -> Result<ExitCode> {
    let store = Storage::new(settings).jobs;
    if let Some(Action::Cancel { id }) = &arguments.action {
        return cancel(&store, id);
    }
    let jobs = store.list()?;
    store.0.unreadable_files().iter().for_each(printer::error);
    arguments.format.print(&jobs, || {
        if jobs.is_empty() {
            printer::remark("There are no jobs. A run becomes one with `background: true`.");
        }
        let rows = jobs.iter().map(|job| {
            let code = text::shorten(&job.code, 50).into_owned();
            [
                job.id.clone(),
                job.status.name().into(),
                job.started_at.clone(),
                job.session.clone(),
                code,
            ]
        });
        printer::table(["JOB", "STATUS", "STARTED", "SESSION", "CODE"], rows);
    });
    Ok(ExitCode::SUCCESS)
}

fn cancel(store: &JobStore, id: &str) -> Result<ExitCode> {
    let (was_running, deadline) = (store.cancel(id)?, Instant::now() + STOP_DEADLINE);
    let mut job = store.find(id)?;
    while job.is_running() {
        if Instant::now() > deadline {
            let problem = Problem::new(format!("job {id} was asked to stop, and has not yet"));
            return Err(
                problem.hint("its bridge may be suspended; `mcp-bridge jobs` shows when it has")
            );
        }
        std::thread::sleep(POLL_INTERVAL);
        job = store.find(id)?;
    }
    let how = if was_running && job.was_cancelled { "is cancelled" } else { "had ended already" };
    printer::line(format!("Job {id} {how}."));
    job.outcome.remarks().iter().for_each(printer::line);
    Ok(ExitCode::SUCCESS)
}
