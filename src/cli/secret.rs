//! The `mcp-bridge secret` command.

use std::io::{self, IsTerminal, Read};
use std::process::ExitCode;

use super::{Format, printer};
use crate::base::problem::{During, Problem, Result};
use crate::base::settings::Settings;
use crate::base::text;
use crate::config::discovery::Files;
use crate::config::discovery::named_secrets::{LONGEST_SECRET, NamedSecrets};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Store a value, which is asked for or read from stdin. Entries use it as ${secret:NAME}
    Set { name: String },
    /// List the names of the stored secrets
    List(Format),
    /// Delete a secret
    Remove { name: String },
}

pub fn run(action: Action, settings: &Settings) -> Result<ExitCode> {
    let secrets = NamedSecrets::of(&settings.paths);
    match action {
        Action::Set { name } => {
            NamedSecrets::check_name(&name)?;
            let value = read_value(&name)?.trim().to_owned();
            let done = if secrets.set(&name, value)? { "Replaced" } else { "Stored" };
            printer::line(format!(
                "{done} {name}. Entries in ~/MCPs use it as ${{secret:{name}}}."
            ));
        }
        Action::List(format) => {
            let names = Vec::from_iter(secrets.read(&Files::default())?.into_keys());
            format.print(&names, || {
                if names.is_empty() {
                    printer::remark(
                        "No secret is stored. To store one: mcp-bridge secret set NAME",
                    );
                }
                names.iter().for_each(|name| printer::line(text::escape_controls(name)));
            });
        }
        Action::Remove { name } => {
            if !secrets.remove(&name)? {
                let problem = Problem::new(format!("no secret is named {name:?}"));
                return Err(problem.hint("`mcp-bridge secret list` shows the names"));
            }
            printer::line(format!("Deleted {name}."));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The value is never an argument, because a shell's history and the process list would show it.
fn read_value(name: &str) -> Result<String> {
    const ATTEMPT: &str = "cannot read the value";
    if io::stdin().is_terminal() {
        printer::relay(io::stderr(), &format!("Value of {name} (it is not shown): "));
        return console::Term::stderr().read_secure_line().during(ATTEMPT);
    }
    // UTF-16, which PowerShell writes, takes twice the room.
    let (mut bytes, limit) = (Vec::new(), 2 * LONGEST_SECRET as u64 + 8);
    io::stdin().take(limit).read_to_end(&mut bytes).during(ATTEMPT)?;
    text::decode(&bytes)
        .ok_or_else(|| Problem::new("the value is not text").hint("save it as UTF-8"))
}
