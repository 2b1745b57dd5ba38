//! The `mcp-bridge workflow run` command.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use super::listing;
use crate::base::problem::{During, Result};
use crate::base::request::outcome::{Outcome, Status};
use crate::base::settings::Settings;
use crate::base::text;
use crate::bridge::Lifetime;
use crate::cli::{Format, exec, printer, with_bridge};
use crate::tenant::Requester;
use crate::workflows::{Invocation, JournaledWrite, Trigger};

#[derive(clap::Args)]
pub struct Arguments {
    name: String,
    /// The arguments of its `main`
    #[arg(value_name = "NAME=VALUE")]
    arguments: Vec<String>,
    /// Only list its writes: send none, and change no file or memory
    #[arg(long)]
    dry_run: bool,
    /// Where to save what it displays [default: a new temporary directory]
    #[arg(long, value_name = "DIR")]
    images: Option<PathBuf>,
}

pub async fn run(given: Arguments, format: &Format, settings: Settings) -> Result<ExitCode> {
    with_bridge(settings, Lifetime::OneRun, async |_, tenant| {
        let store = &tenant.storage().workflows;
        let workflow = store.find(&given.name)?;
        let arguments = match workflow.signature().read_assignments(&given.arguments) {
            Ok(arguments) => arguments,
            Err(problem) => {
                printer::error(
                    &problem.clone().during(format_args!("workflow {} was not run", workflow.name)),
                );
                return Ok(exec::exit_code(&Outcome::failure(Status::ValidationError, &problem)));
            }
        };
        let invocation =
            Arc::new(Invocation::new(workflow, arguments, Trigger::Command)?.dry(given.dry_run));
        let name = "mcp-bridge workflow".to_owned();
        let client = Requester { name, is_at_a_terminal: true, ..Requester::default() };
        let outcome = exec::follow(tenant.submit_workflow(invocation.clone(), &client).await).await;
        match store.run(&invocation.id)?.filter(|_| format.json) {
            Some(run) => printer::json(&listing::run_to_json(&run, store, tenant.settings())?),
            None => exec::report(&outcome, "MCP_BRIDGE_MAX_JOB_TIME sets how long it may run"),
        }
        if given.dry_run && !format.json {
            print_dry_run(&store.writes_of(&invocation.id)?);
        }
        exec::save_images(&outcome.images, given.images).during("cannot save the images")?;
        Ok(exec::exit_code(&outcome))
    })
    .await
}

fn print_dry_run(writes: &[JournaledWrite]) {
    printer::line(format!(
        "This dry run recorded {}, and sent none.",
        text::counted(writes.len(), "write")
    ));
    for (number, JournaledWrite { server, tool, arguments, .. }) in (1..).zip(writes) {
        printer::line(text::escape_controls(&format!("{number:>5}  {server}.{tool} {arguments}")));
    }
}
