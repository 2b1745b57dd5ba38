//! The `mcp-bridge logs` command.

use std::path::PathBuf;
use std::process::ExitCode;

use serde::Serialize;
use serde_json::json;

use super::{Format, printer};
use crate::audit::console_log::{latest, selects, with_line_ends};
use crate::audit::query::{self, Kind};
use crate::base::log_file::Follower;
use crate::base::settings::Settings;
use crate::base::text;

const FILES_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// How many lines to show
    #[arg(default_value_t = 100, value_name = "N")]
    count: usize,
    /// Show this MCP server's stderr, starts and ends, instead of warnings and errors
    #[arg(long, value_name = "NAME")]
    server: Option<String>,
    /// Go on showing new lines, until Ctrl-C
    #[arg(long, short, conflicts_with = "json")]
    follow: bool,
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
    let path = settings.paths.console_log_path();
    let follower = arguments.follow.then(|| Follower::from_the_end(path.clone()));
    let parts = query::parts(&path);
    let server = arguments.server.as_deref();
    let lines = latest(&settings.paths, server, arguments.count);
    match (&arguments.server, follower) {
        (_, Some(follower)) => {
            let selected = lines.into_iter().chain(follower.filter(|line| selects(line, server)));
            selected.take_while(|line| printer::line_if_read(with_line_ends(line))).for_each(drop);
        }
        (Some(server), None) => arguments.format.print(&json!({"lines": lines}), || {
            lines.iter().map(|line| with_line_ends(line)).for_each(printer::line);
            if lines.is_empty() {
                printer::remark(format!(
                    "The log has nothing on {server}. `mcp-bridge servers` lists the names."
                ));
            }
        }),
        (None, None) => overview(&parts, &lines, &arguments.format, settings),
    }
    ExitCode::SUCCESS
}

fn overview(console: &[PathBuf], problems: &[String], format: &Format, settings: &Settings) {
    let audit =
        Kind::ALL.into_iter().flat_map(|kind| kind.files(&settings.paths)).map(|(_, path)| path);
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
    format.print(&json!({"files": files, "problems": problems}), || {
        if files.is_empty() {
            return printer::line(format!(
                "There are no logs yet in {}.",
                settings.paths.log_dir().display()
            ));
        }
        let rows = files.iter().take(FILES_SHOWN).map(|file| {
            let size = text::byte_size(file.size_bytes);
            [file.modified.clone(), size, file.path.display().to_string()]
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
        problems.iter().map(|line| with_line_ends(line)).for_each(printer::line);
    });
}
