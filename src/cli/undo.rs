//! The `mcp-bridge undo` command.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;

use super::{Format, printer, prompt};
use crate::base::problem::{Problem, Result};
use crate::base::settings::Settings;
use crate::base::text::{self, escape_controls};
use crate::files::grants::paths::Route;
use crate::files::undo::{Authority, Report, Undo, UndoStore};

/// How many paths are shown before the question. `--dry-run` shows them all.
const PATHS_SHOWN: usize = 40;

#[derive(clap::Args)]
pub struct Arguments {
    /// The run to take back [default: list those that can be]
    run: Option<String>,
    /// Take back only these files and directories, by their old or new paths
    paths: Vec<String>,
    /// Do not ask
    #[arg(short, long, requires = "run")]
    yes: bool,
    /// Only show what would be restored
    #[arg(long, requires = "run")]
    dry_run: bool,
    /// Also take back files that have changed since the run
    #[arg(long, requires = "run")]
    force: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn run(arguments: Arguments, settings: &Settings) -> Result<ExitCode> {
    let Arguments { run, paths, yes, dry_run, force, format } = arguments;
    let store = UndoStore::new(settings);
    let Some(run) = run else { return Ok(list(&store, &format)) };
    let paths = paths.iter().map(|path| resolve(path, settings)).collect();
    let undo = Undo { store, run, paths, authority: Authority::Owner, is_forced: force };
    let mut report = undo.preview()?;
    if !format.json {
        show(&report.restored, if dry_run { usize::MAX } else { PATHS_SHOWN });
    }
    let is_carried_out = !dry_run && !report.restored.is_empty();
    if is_carried_out {
        if !yes && !confirm(&report).await? {
            printer::remark("Nothing was changed.");
            return Ok(ExitCode::FAILURE);
        }
        report = undo.carry_out()?;
    }
    format.print(&report.to_json(), || {
        show_left_alone(&report);
        let paths = text::counted(report.restored.len(), "path");
        printer::line(match &report.undo {
            Some(id) => format!("Restored {paths}. To take this back: mcp-bridge undo {id}"),
            None if dry_run && !report.restored.is_empty() => {
                format!("This would restore {paths}.")
            }
            None if report.left_alone.is_empty() => "Nothing is left to restore.".to_owned(),
            None => "Nothing was restored.".to_owned(),
        });
        if report.needs_more_paths {
            printer::line("Another path of this run is in the way. Name it too, or name none.");
        }
        if report.needs_force {
            printer::line(
                "If later runs changed them, undo those first. Or add --force, which puts them back too and can overwrite the changes since.",
            );
        }
    });
    Ok(if dry_run || report.left_alone.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Resolves the links on the way to a path, but not its last name, which the run may have changed.
fn resolve(typed: &str, settings: &Settings) -> PathBuf {
    let path = settings.environment.absolute(typed);
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => Route::of(parent).end.join(name),
        _ => Route::of(&path).end,
    }
}

fn show(paths: &[(PathBuf, String)], most: usize) {
    for (path, what) in paths.iter().take(most) {
        printer::line(escape_controls(&format!("{}: {what}", path.display())));
    }
    if paths.len() > most {
        printer::line(format!("and {} more, which --dry-run lists", paths.len() - most));
    }
}

fn show_left_alone(report: &Report) {
    for (path, why) in &report.left_alone {
        printer::line(escape_controls(&format!("{}: left alone, because {why}", path.display())));
    }
}

async fn confirm(report: &Report) -> Result<bool> {
    if !io::stdin().is_terminal() {
        return Err(Problem::new("there is no terminal to ask on").hint("add --yes to undo"));
    }
    let others = match report.left_alone.len() {
        0 => String::new(),
        count => format!(", and leave {count} alone"),
    };
    prompt::agrees(&format!("Restore {}{others}?", text::counted(report.restored.len(), "path")))
        .await
}

fn list(store: &UndoStore, format: &Format) -> ExitCode {
    let readable = store.all().filter_map(|run| run.inspect_err(printer::error).ok());
    let mut runs: Vec<_> = readable
        .filter_map(|run| Some((run.at, run.summary()?, run.bytes, run.id, run.undoes)))
        .collect();
    runs.sort();
    let data = runs.iter().map(|(at, changes, bytes, run, undoes)| {
        json!({"run": run, "time": text::time(*at), "changes": changes, "bytes": bytes, "undoes": undoes})
    });
    format.print(&Vec::from_iter(data), || {
        if runs.is_empty() {
            printer::remark("No run has changed files that can be taken back.");
        }
        let rows = runs.iter().map(|(at, changes, bytes, run, undoes)| {
            let undoes = undoes.iter().map(|other| format!(" (the undo of {other})"));
            [
                run.clone(),
                text::time(*at),
                text::byte_size(*bytes),
                changes.clone() + &String::from_iter(undoes),
            ]
        });
        printer::table(["RUN", "TIME", "KEPT", "CHANGES"], rows);
    });
    ExitCode::SUCCESS
}
