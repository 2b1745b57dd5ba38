//! The `mcp-bridge trust` command.

use std::process::ExitCode;

use super::printer;
use crate::base::problem::{Problem, Result};
use crate::base::settings::Settings;
use crate::base::text;
use crate::config::discovery::{self, Files, trust};

#[derive(clap::Args)]
pub struct Arguments {
    /// Withdraw the trust instead
    #[arg(long)]
    revoke: bool,
}

pub fn run(arguments: &Arguments, mut settings: Settings) -> Result<ExitCode> {
    settings.read_other_clients = true;
    let project = settings.environment.working_dir.display();
    let found = discovery::discover(&settings, &Files::default());
    if arguments.revoke {
        trust::revoke(&settings, &found.project_entries)?;
        printer::line(format!("No server of {project} is trusted now."));
        return Ok(ExitCode::SUCCESS);
    }
    found.diagnostics.iter().for_each(|problem| printer::remark(format!("warning: {problem}")));
    if found.project_entries.is_empty() {
        let hint = "run this in a project with a file of servers, such as .mcp.json";
        return Err(Problem::new(format!("{project} defines no servers")).hint(hint));
    }
    trust::save(&settings, &found.project_entries)?;
    for trust::ProjectEntry { name, source, entry, .. } in &found.project_entries {
        printer::line(text::escape_controls(&format!("{name} ({}): {entry}", source.display())));
    }
    let count = text::counted(found.project_entries.len(), "server");
    printer::line(format!(
        "Trusted {count}, as defined above, to run on this machine. To undo: mcp-bridge trust --revoke"
    ));
    Ok(ExitCode::SUCCESS)
}
