//! The `mcp-bridge install` and `uninstall` commands.

use std::process::ExitCode;

use reqwest::Url;

use super::{Format, printer, search_model};
use crate::base::problem::Result;
use crate::base::settings::Settings;
use crate::base::settings::team::is_private_in_transit;
use crate::config::discovery::{self, Discovery, Files, Scan};
use crate::config::install::{Client, Edit, Program, Registration, RemoteBridge, client_files};
use crate::tenant::users::tokens;

const TOKEN_VARIABLE: &str = "MCP_BRIDGE_TOKEN";

#[derive(clap::Args)]
pub struct InstallArguments {
    /// claude-code, claude-desktop, codex, cursor, gemini, opencode, vscode, windsurf or zed;
    /// without one, lists the clients found
    client: Option<String>,
    /// Show the change without making it
    #[arg(long, requires = "client")]
    dry_run: bool,
    /// A setting for the bridge; repeatable
    #[arg(long, value_name = "K=V", value_parser = parse_variable, requires = "client")]
    env: Vec<(String, String)>,
    /// Register the bridge in read-only mode
    #[arg(long, requires = "client")]
    read_only: bool,
    /// Register a bridge that `mcp-bridge serve` runs there, in place of a local one
    #[arg(long, value_parser = parse_url, requires = "client", conflicts_with_all = ["env", "read_only"])]
    url: Option<Url>,
    /// The variable from which the client reads your token [default: MCP_BRIDGE_TOKEN, if it is set]
    #[arg(long, value_name = "NAME", value_parser = parse_name, requires = "url")]
    token_env: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct UninstallArguments {
    /// A client's name, as for install
    client: String,
    /// Show the change without making it
    #[arg(long)]
    dry_run: bool,
}

fn parse_variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text
        .split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .ok_or("write it as NAME=value")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn parse_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or("write it as https://bridge.example.com/mcp")?;
    if url.path() == "/" {
        url.set_path("/mcp");
    }
    Ok(url)
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_name = text.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    let is_name = is_name && !text.is_empty() && !text.starts_with(tokens::PREFIX);
    is_name
        .then(|| text.to_owned())
        .ok_or("give the variable's name, such as MCP_BRIDGE_TOKEN, and not the token")
}

fn install_remote(
    client: &Client,
    bridge: &RemoteBridge,
    is_dry_run: bool,
    settings: &Settings,
) -> Result<()> {
    let (edit, name) = (client.main_file().register_remote(bridge)?, client.name);
    if !edit.changes_anything() {
        printer::line(format!("mcp-bridge is already registered in {}.", edit.path.display()));
    }
    carry_out(&edit, is_dry_run, settings)?;
    if !is_private_in_transit(&bridge.url) {
        printer::remark(
            "warning: over http://, your token and your data cross the network in the clear",
        );
    }
    printer::line(match &bridge.token_variable {
        Some(variable) => format!("Start {name} with your token in {variable}."),
        None => format!(
            "{name} will ask you to sign in. If you have a token, add --token-env {TOKEN_VARIABLE}."
        ),
    });
    Ok(())
}

pub async fn install(arguments: InstallArguments, settings: &Settings) -> Result<ExitCode> {
    let files = Files::default();
    let scan = Scan::new(&settings.environment, &files);
    let Some(name) = &arguments.client else { return Ok(list(&arguments.format, &scan)) };
    if let Some(url) = arguments.url {
        let usual = settings.environment.get(TOKEN_VARIABLE).map(|_| TOKEN_VARIABLE.to_owned());
        let bridge = RemoteBridge { url, token_variable: arguments.token_env.or(usual) };
        install_remote(&Client::named(name, &scan)?, &bridge, arguments.dry_run, settings)?;
        return Ok(ExitCode::SUCCESS);
    }
    // Check the `--env` values now. A bad one would otherwise show only as a bridge that does not
    // start.
    let mut environment = settings.environment.clone();
    environment.variables.extend(arguments.env.iter().cloned());
    let as_registered = Settings::read(environment)?;
    let found = discovery::discover(&as_registered, &files);
    found.register_secrets();
    let client = Client::named(name, &scan)?;
    let registration = registration(arguments.env, arguments.read_only, settings)?;
    if register(&client, &registration, &found, arguments.dry_run, settings)? {
        printer::line(format!(
            "Restart {name} to use it. `mcp-bridge servers` lists the servers that it will offer."
        ));
    }
    if !arguments.dry_run {
        search_model::offer(&as_registered).await;
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) fn registration(
    env: Vec<(String, String)>,
    is_read_only: bool,
    settings: &Settings,
) -> Result<Registration> {
    let arguments = ["run"].into_iter().chain(is_read_only.then_some("--read-only"));
    let arguments = arguments.map(str::to_owned).collect();
    Ok(Registration { program: Program::find(&settings.paths)?, arguments, env })
}

/// Registers the bridge in the client's file, and returns whether the file was changed.
pub(super) fn register(
    client: &Client,
    registration: &Registration,
    found: &Discovery,
    is_dry_run: bool,
    settings: &Settings,
) -> Result<bool> {
    let edit = client.main_file().register(registration, found, &settings.environment)?;
    let program = &registration.program;
    if program.needs_copying() {
        let verb = if is_dry_run { "Would copy" } else { program.copy().map(|()| "Copied")? };
        printer::line(format!("{verb} this program out of its cache, to {}.", program.path));
    }
    if !edit.changes_anything() {
        printer::line(format!("mcp-bridge is already registered in {}.", edit.path.display()));
    }
    carry_out(&edit, is_dry_run, settings)?;
    Ok(edit.changes_anything() && !is_dry_run)
}

pub fn uninstall(arguments: &UninstallArguments, settings: &Settings) -> Result<ExitCode> {
    let files = Files::default();
    let client = Client::named(&arguments.client, &Scan::new(&settings.environment, &files))?;
    let (name, mut was_registered) = (client.name, false);
    for file in client.user_files() {
        let edit = file.unregister()?;
        was_registered |= edit.changes_anything();
        carry_out(&edit, arguments.dry_run, settings)?;
    }
    if !was_registered {
        printer::line(format!("mcp-bridge is not registered with {name}."));
    }
    if discovery::adopted::path(name, &settings.environment).exists() {
        printer::line(format!("To give {name} its servers back: mcp-bridge adopt {name} --undo"));
    }
    Ok(ExitCode::SUCCESS)
}

/// Applies an edit to a client's file, or shows it in a dry run. An edit that changes nothing is
/// skipped silently.
pub(super) fn carry_out(edit: &Edit, is_dry_run: bool, settings: &Settings) -> Result<()> {
    if !edit.changes_anything() {
        return Ok(());
    }
    if is_dry_run {
        printer::line(format!("Would change {}:", edit.path.display()));
        print_difference(&edit.before, &edit.after);
        return Ok(());
    }
    let backup =
        edit.apply(settings)?.map(|backup| format!(" The old file is {}.", backup.display()));
    printer::line(format!("Updated {}.{}", edit.path.display(), backup.unwrap_or_default()));
    Ok(())
}

/// Prints the lines that an edit changes. An edit touches one place, so they are all the lines
/// between the common start and the common end.
fn print_difference(before: &str, after: &str) {
    let (before, after): (Vec<_>, Vec<_>) = (before.lines().collect(), after.lines().collect());
    let start = before.iter().zip(&after).take_while(|(old, new)| old == new).count();
    let end = before[start..]
        .iter()
        .rev()
        .zip(after[start..].iter().rev())
        .take_while(|(old, new)| old == new)
        .count();
    for (sign, lines) in [('-', &before), ('+', &after)] {
        lines[start..lines.len() - end]
            .iter()
            .for_each(|line| printer::line(format!("{sign} {line}")));
    }
}

#[derive(serde::Serialize)]
struct Row {
    client: &'static str,
    registered: bool,
    file: String,
}

fn list(format: &Format, scan: &Scan<'_>) -> ExitCode {
    let found: Vec<_> = client_files(scan)
        .iter()
        .filter(|file| file.path.exists())
        .map(|file| Row {
            client: file.client,
            registered: file.has_bridge(),
            file: file.path.display().to_string(),
        })
        .collect();
    format.print(&found, || {
        printer::table(
            ["CLIENT", "REGISTERED", "FILE"],
            found.iter().map(|row| {
                [row.client, if row.registered { "yes" } else { "no" }, &row.file]
                    .map(str::to_owned)
            }),
        );
        if found.is_empty() {
            printer::line("No client's configuration was found; naming a client creates it.");
        }
        printer::line("To register: mcp-bridge install CLIENT");
    });
    ExitCode::SUCCESS
}
