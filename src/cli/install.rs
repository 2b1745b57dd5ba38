//! `mcp-bridge install` and `uninstall`.

use std::process::ExitCode;

use super::{Format, printer};
use crate::install::{ClientFile, Edit, Registration, client_files};
use crate::problem::{During, Problem, Result};
use crate::settings::Settings;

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

pub fn install(arguments: InstallArguments, settings: &Settings) -> Result<ExitCode> {
    let Some(client) = &arguments.client else { return Ok(list(&arguments.format, settings)) };
    // A bad value would otherwise show only as a bridge that does not start.
    let mut environment = settings.environment.clone();
    environment.variables.extend(arguments.env.iter().cloned());
    Settings::read(environment)?;
    let program =
        std::env::current_exe().during("cannot find this program")?.into_os_string().into_string();
    let registration = Registration {
        program: program.map_err(|_| Problem::new("this program's path is not UTF-8"))?,
        arguments: ["run"]
            .into_iter()
            .chain(arguments.read_only.then_some("--read-only"))
            .map(str::to_owned)
            .collect(),
        env: arguments.env,
    };
    let files = files_of(client, settings)?;
    let file = files
        .iter()
        .find(|file| file.has_bridge())
        .or(files.iter().find(|file| file.path.exists()))
        .unwrap_or(&files[0]);
    let edit = file.edit(Some(&registration))?;
    if !edit.changes_anything() {
        printer::line(format!("mcp-bridge is already registered in {}.", file.path.display()));
    } else if carry_out(file, &edit, arguments.dry_run, settings)? {
        printer::line(format!(
            "Restart {client} to use it. `mcp-bridge servers` lists the servers that it will offer."
        ));
    }
    Ok(ExitCode::SUCCESS)
}

pub fn uninstall(arguments: &UninstallArguments, settings: &Settings) -> Result<ExitCode> {
    let mut was_registered = false;
    for file in files_of(&arguments.client, settings)? {
        let edit = file.edit(None)?;
        if edit.changes_anything() {
            was_registered = true;
            carry_out(&file, &edit, arguments.dry_run, settings)?;
        }
    }
    if !was_registered {
        printer::line(format!("mcp-bridge is not registered with {}.", arguments.client));
    }
    Ok(ExitCode::SUCCESS)
}

fn files_of(client: &str, settings: &Settings) -> Result<Vec<ClientFile>> {
    let (files, others): (Vec<_>, Vec<_>) =
        client_files(&settings.environment).into_iter().partition(|file| file.client == client);
    if files.is_empty() {
        let known: std::collections::BTreeSet<_> = others.iter().map(|file| file.client).collect();
        return Err(Problem::new(format!("unknown client '{client}'"))
            .hint(format!("use one of {}", Vec::from_iter(known).join(", "))));
    }
    Ok(files)
}

/// Returns whether the file was changed.
fn carry_out(
    file: &ClientFile,
    edit: &Edit,
    is_dry_run: bool,
    settings: &Settings,
) -> Result<bool> {
    if is_dry_run {
        printer::line(format!("Would change {}:", file.path.display()));
        print_difference(&edit.before, &edit.after);
        return Ok(false);
    }
    let backup =
        edit.apply(settings)?.map(|backup| format!(" The old file is {}.", backup.display()));
    printer::line(format!("Updated {}.{}", file.path.display(), backup.unwrap_or_default()));
    Ok(true)
}

/// An edit is in one place, so the lines between the common start and end are all of it.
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

fn list(format: &Format, settings: &Settings) -> ExitCode {
    let found: Vec<_> = client_files(&settings.environment)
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
