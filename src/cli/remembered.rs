//! `mcp-bridge approvals --remembered` and `forget`.

use std::process::ExitCode;

use serde_json::{Value, json};

use super::{Format, printer};
use crate::base::problem::Result;
use crate::base::settings::Settings;
use crate::base::text::{self, escape_controls};
use crate::consent::remembered::{Allowance, RememberedAnswer};
use crate::run::Storage;

#[derive(clap::Args)]
pub struct ForgetArguments {
    /// An answer's ID, or SERVER/TOOL or SERVER for all of their answers
    #[arg(value_name = "ANSWER", required_unless_present = "all")]
    selectors: Vec<String>,
    /// Withdraw every remembered answer
    #[arg(long, conflicts_with = "selectors")]
    all: bool,
}

pub fn print(answers: &[RememberedAnswer], format: &Format) {
    let to_json = |RememberedAnswer { id, allowance, answer }: &RememberedAnswer| {
        let Allowance { server, tool, targets } = allowance;
        let (by, via, answered) = (&answer.by, answer.via, text::time(answer.at));
        json!({"id": id, "server": server, "tool": tool, "targets": targets,
               "by": by, "via": via, "answered": answered})
    };
    format.print(&answers.iter().map(to_json).collect::<Value>(), || {
        if answers.is_empty() {
            printer::remark("No answer is remembered.");
        }
        let rows = answers.iter().map(|RememberedAnswer { id, allowance, answer }| {
            [id.to_string(), text::time(answer.at), answer.by.clone(), allowance.to_string()]
        });
        printer::table(["ID", "ANSWERED", "BY", "ALLOWS"], rows);
    });
}

pub fn forget(arguments: &ForgetArguments, settings: &Settings) -> Result<ExitCode> {
    let forgotten = Storage::new(settings).remembered.forget(&arguments.selectors)?;
    if forgotten.is_empty() {
        printer::remark("No answer is remembered.");
    }
    for RememberedAnswer { allowance, .. } in forgotten {
        printer::line(escape_controls(&format!("No longer allowed always: {allowance}")));
    }
    Ok(ExitCode::SUCCESS)
}
