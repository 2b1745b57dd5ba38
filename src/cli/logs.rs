//! `mcp-bridge logs`.

use std::path::PathBuf;
use std::process::ExitCode;

use serde::Serialize;
use serde_json::json;

use super::{Format, printer};
use crate::audit::query::{self, Kind};
use crate::settings::Settings;
use crate::text;

const FILES_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// How many warnings and errors to show
    #[arg(default_value_t = 100, value_name = "N")]
    count: usize,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct LogFile {
    path: PathBuf,
    size_bytes: u64,
    modified: String,
}

pub fn run(arguments: &Arguments, settings: &Settings) -> ExitCode {
    let console = query::parts(&settings.console_log_path());
    let audit = Kind::ALL.into_iter().flat_map(|kind| kind.files(settings)).map(|(_, path)| path);
    let files = console.iter().cloned().chain(audit).filter_map(|path| {
        let metadata = path.metadata().ok()?;
        Some(LogFile {
            size_bytes: metadata.len(),
            modified: text::time(metadata.modified().ok()?.try_into().ok()?),
            path,
        })
    });
    let mut files: Vec<_> = files.collect();
    files.sort_by(|a, b| b.modified.cmp(&a.modified));
    let lines = console
        .iter()
        .flat_map(|path| query::lines_from_the_end(path))
        .map(|line| String::from_utf8_lossy(&line).into_owned());
    let mut problems: Vec<_> = lines
        .filter(|line| matches!(line.split(' ').nth(1), Some("[WARN]" | "[ERROR]")))
        .take(arguments.count)
        .collect();
    problems.reverse();
    arguments.format.print(&json!({"files": files, "problems": problems}), || {
        if files.is_empty() {
            return printer::line(format!(
                "There are no logs yet in {}.",
                settings.log_dir().display()
            ));
        }
        let rows = files.iter().take(FILES_SHOWN).map(|file| {
            [
                file.modified.clone(),
                text::byte_size(file.size_bytes),
                file.path.display().to_string(),
            ]
        });
        printer::table(["MODIFIED", "SIZE", "FILE"], rows);
        if files.len() > FILES_SHOWN {
            printer::line(format!(
                "and {} older; --json lists them all",
                files.len() - FILES_SHOWN
            ));
        }
        printer::line(if problems.is_empty() {
            "\nNo warnings or errors."
        } else {
            "\nLatest warnings and errors:"
        });
        problems.iter().for_each(printer::line);
    });
    ExitCode::SUCCESS
}
