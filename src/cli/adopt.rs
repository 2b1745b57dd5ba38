//! The `mcp-bridge adopt` command.

use std::process::ExitCode;

use super::install::{carry_out, register, registration};
use super::printer;
use crate::base::problem::{Problem, Result};
use crate::base::settings::Settings;
use crate::base::text::{counted, escape_controls};
use crate::config::discovery::adopted::Adopted;
use crate::config::discovery::{self, Discovery, Files, Scan};
use crate::config::install::adoption::{Adoptions, Survey};
use crate::config::install::{Client, ENTRY, Edit, Program};

#[derive(clap::Args)]
pub struct Arguments {
    /// A client's name, as for install
    client: String,
    /// The servers to move; without any, all that can be
    #[arg(value_name = "SERVER")]
    servers: Vec<String>,
    /// Show what would move without moving it
    #[arg(long)]
    dry_run: bool,
    /// Give the servers back to the client
    #[arg(long)]
    undo: bool,
}

impl Arguments {
    fn wants(&self, name: &str) -> bool {
        self.servers.is_empty() || self.servers.iter().any(|server| server == name)
    }

    fn first_name_outside(&self, servers: &[Adopted]) -> Option<&String> {
        self.servers.iter().find(|name| !servers.iter().any(|server| server.name == **name))
    }
}

pub fn run(arguments: &Arguments, mut settings: Settings) -> Result<ExitCode> {
    settings.read_other_clients = true;
    let files = Files::default();
    let scan = Scan::new(&settings.environment, &files);
    let client = Client::named(&arguments.client, &scan)?;
    let _lock = (!arguments.dry_run).then(|| Adoptions::lock(&client, &settings)).transpose()?;
    let adoptions = Adoptions::read(&client, &settings)?;
    if arguments.undo {
        give_back(arguments, adoptions, &settings)?;
    } else {
        adopt(arguments, &client, adoptions, &scan, &settings)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn adopt(
    arguments: &Arguments,
    client: &Client,
    mut adoptions: Adoptions<'_>,
    scan: &Scan<'_>,
    settings: &Settings,
) -> Result<()> {
    // Fail early on a file that does not parse, which would otherwise look like one without
    // servers.
    client.user_files().try_for_each(|file| file.unregister().map(drop))?;
    let found = discovery::discover(settings, scan.files);
    found.register_secrets();
    let survey = Survey::of(client, |name| arguments.wants(name), &found, scan);
    let is_named = !arguments.servers.is_empty();
    if let Some((name, reason)) = survey.staying.first().filter(|_| is_named) {
        return Err(Problem::new(format!("'{name}' cannot move: {reason}")));
    }
    if let Some(name) =
        arguments.first_name_outside(&[&survey.movable[..], &adoptions.servers].concat())
    {
        return Err(Problem::new(format!("{} has no server '{name}' to move", client.name))
            .hint("--dry-run with no name lists them; a project's shared files are left alone"));
    }
    for (name, reason) in &survey.staying {
        printer::line(escape_controls(&format!("{name} stays: {reason}")));
    }
    if survey.movable.is_empty() {
        printer::line(format!("{} has no servers to move.", client.name));
        return Ok(());
    }
    ensure_bridge(client, &found, arguments.dry_run, scan, settings)?;
    let edits = adoptions.removals(&survey.movable)?;
    let (servers, place) = (listed(&survey.movable), adoptions.path.display().to_string());
    if arguments.dry_run {
        printer::line(format!("Would move {servers} to {place}."));
    } else {
        adoptions.keep(&survey.movable)?;
        edits.iter().try_for_each(|edit| carry_out(edit, false, settings))?;
        let name = client.name;
        printer::line(format!("Moved {servers} to {place}."));
        printer::line(format!("Restart {name}. To undo: mcp-bridge adopt {name} --undo"));
    }
    for (name, rule) in &survey.ask_rules {
        printer::line(escape_controls(&format!(
            "The client's \"ask\" rule {rule} still holds for {name}."
        )));
    }
    printer::line(
        "The client no longer asks before each tool. Its \"ask\" and \"deny\" rules hold, and so does policy.toml.",
    );
    for name in &survey.with_oauth {
        let quoted = shlex::try_quote(name).unwrap_or_default();
        printer::line(escape_controls(&format!(
            "If {name} needs a login: mcp-bridge login {quoted}"
        )));
    }
    Ok(())
}

/// Makes sure that the client starts the bridge and passes it the variables that the servers need.
/// Otherwise the moved servers would be out of the client's reach.
fn ensure_bridge(
    client: &Client,
    found: &Discovery,
    is_dry_run: bool,
    scan: &Scan<'_>,
    settings: &Settings,
) -> Result<()> {
    let present = client.user_files().find_map(|file| file.bridge_entry(scan));
    let is_off = match &present {
        Some(bridge) => bridge.file.switches_off(&bridge.name, &bridge.entry, scan),
        None => client.main_file().switches_off(ENTRY, &serde_json::Value::Null, scan),
    };
    if is_off {
        return Err(Problem::new(format!("{}'s settings switch the bridge off", client.name))
            .hint(format!("allow {ENTRY} there first; nothing was changed")));
    }
    let Some(bridge) = present else {
        let registration = registration(Vec::new(), false, settings)?;
        return register(client, &registration, found, is_dry_run, settings).map(drop);
    };
    if bridge.is_remote() {
        let problem = Problem::new(format!(
            "{} uses a remote bridge, which cannot run your servers",
            client.name
        ));
        return Err(problem.hint("ask its operator to add them"));
    }
    if bridge.is_read_only() {
        printer::remark("warning: the bridge is read-only there, so moved servers cannot write");
    }
    if !bridge.starts(&Program::find(&settings.paths)?, scan.environment) {
        printer::remark(escape_controls(&format!(
            "warning: its entry '{}' starts another copy of the bridge, which may be too old to \
             find moved servers; `mcp-bridge install {}` registers this one",
            bridge.name, client.name
        )));
    }
    let edit = Edit::open(&bridge.file.path, client.name)?;
    carry_out(&bridge.pass_variables(edit, found, scan.environment)?, is_dry_run, settings)
}

fn give_back(
    arguments: &Arguments,
    mut adoptions: Adoptions<'_>,
    settings: &Settings,
) -> Result<()> {
    let client = &arguments.client;
    if let Some(name) = arguments.first_name_outside(&adoptions.servers) {
        return Err(Problem::new(format!("'{name}' was not adopted from {client}"))
            .hint("--undo --dry-run with no name lists those that were"));
    }
    let mut servers = adoptions.servers.clone();
    servers.retain(|server| arguments.wants(&server.name));
    let edits = adoptions.restorations(&servers)?;
    if servers.is_empty() {
        printer::line(format!("No server was adopted from {client}."));
    } else if arguments.dry_run {
        printer::line(format!("Would give {} back to {client}.", listed(&servers)));
    } else {
        edits.iter().try_for_each(|edit| carry_out(edit, false, settings))?;
        adoptions.forget(&servers)?;
        printer::line(format!("Gave {} back. Restart {client}.", listed(&servers)));
    }
    Ok(())
}

fn listed(servers: &[Adopted]) -> String {
    let names: Vec<_> = servers.iter().map(|server| escape_controls(&server.name)).collect();
    format!("{} ({})", counted(names.len(), "server"), names.join(", "))
}
