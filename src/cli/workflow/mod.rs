//! The `mcp-bridge workflow` command.

mod approving;
mod listing;
mod running;
mod scheduling;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use super::{Format, printer, prompt};
use crate::base::problem::{Problem, Result};
use crate::base::settings::Settings;
use crate::base::text;
use crate::run::Storage;
use crate::workflows::{Audience, Workflow, WorkflowStore};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Approve a Python file that has a `main`, as a new workflow or a new version
    Add(approving::AddArguments),
    /// Let a workflow use more tools, folders or packages, as a new version
    Allow(approving::AllowArguments),
    /// Put an earlier version into force again, as a new version
    Restore(approving::RestoreArguments),
    /// Run a workflow in a fresh session, and exit with its status
    Run(running::Arguments),
    /// Stop a workflow's runs, whichever bridge has them
    Cancel { name: String },
    /// List the workflows with their last and next runs
    List,
    /// Show a workflow's code, what it may touch, and its versions
    Show {
        name: String,
        /// Show this version in place of the one in force
        #[arg(long, value_name = "N")]
        version: Option<u32>,
    },
    /// List a workflow's runs with their writes and files, newest first
    History {
        name: String,
        /// How many runs to show
        #[arg(long, default_value_t = 20, value_name = "N")]
        limit: usize,
    },
    /// Run a workflow on a schedule, and print the next three times
    Schedule(scheduling::Arguments),
    /// Take a workflow off its schedule
    Unschedule { name: String },
    /// Keep the schedule and the model from starting a workflow
    Pause { name: String },
    /// End a pause
    Resume { name: String },
    /// Offer a workflow to MCP clients as a tool of its own
    Publish { name: String },
    /// Stop offering a workflow as a tool of its own
    Unpublish { name: String },
    /// Offer a workflow to users of `serve`, in place of those who were named before
    #[command(group = clap::ArgGroup::new("audience").required(true).multiple(true))]
    Share {
        name: String,
        /// A user, or * for all; repeatable
        #[arg(long = "user", value_name = "USER", group = "audience")]
        users: Vec<String>,
        /// A group; repeatable
        #[arg(long = "group", value_name = "GROUP", group = "audience")]
        groups: Vec<String>,
    },
    /// Stop sharing a workflow, so that nobody else can run it
    Unshare { name: String },
    /// Remove a workflow with its versions, history and memories
    Remove {
        name: String,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
}

pub async fn run(Arguments { action, json }: Arguments, settings: Settings) -> Result<ExitCode> {
    let (format, store) = (&Format { json }, &Storage::new(&settings).workflows);
    let (workflow, done): (Workflow, String) = match action {
        Action::Add(arguments) => return approving::add(arguments, format, settings).await,
        Action::Allow(arguments) => return approving::allow(arguments, format, settings).await,
        Action::Restore(arguments) => return approving::restore(arguments, format, settings).await,
        Action::Run(arguments) => return running::run(arguments, format, settings).await,
        Action::Schedule(arguments) => return scheduling::run(arguments, format, store, &settings),
        Action::List => return listing::list(format, store),
        Action::Show { name, version } => return listing::show(&name, version, format, store),
        Action::History { name, limit } => {
            return listing::history(&name, limit, format, store, &settings);
        }
        Action::Cancel { name } => {
            let workflow = store.find(&name)?;
            let runs = text::counted(store.cancel_runs(&workflow)?, "run");
            (workflow, format!("had {runs} going, now asked to stop"))
        }
        Action::Unschedule { name } => (store.set_schedule(&name, None)?, "has no schedule".into()),
        Action::Pause { name } => {
            (store.set_paused(&name, true)?, "is paused: only you can start it".into())
        }
        Action::Resume { name } => (store.set_paused(&name, false)?, "is no longer paused".into()),
        Action::Publish { name } => {
            let done = "is a tool of its own, which clients see when they next connect";
            (store.set_published(&name, true)?, done.into())
        }
        Action::Unpublish { name } => {
            (store.set_published(&name, false)?, "is no longer a tool of its own".into())
        }
        Action::Share { name, users, groups } => share(&name, Audience { users, groups }, store)?,
        Action::Unshare { name } => share(&name, Audience::default(), store)?,
        Action::Remove { name, yes } => {
            let question =
                format!("Remove {}, with its history and memories?", store.find(&name)?.name);
            if !yes && io::stdin().is_terminal() && !prompt::agrees(&question).await? {
                return Err(Problem::new("nothing was removed"));
            }
            (store.remove(&name)?, "is removed".into())
        }
    };
    let row = workflow.to_json(store.last_run(&workflow)?.as_ref());
    format.print(&row, || printer::line(format!("Workflow {} {done}.", workflow.name)));
    Ok(ExitCode::SUCCESS)
}

fn share(name: &str, audience: Audience, store: &WorkflowStore) -> Result<(Workflow, String)> {
    let (workflow, done) = (store.find(name)?, format!("is shared with {audience}"));
    store.shares.set(&workflow, audience).map(|()| (workflow, done))
}
