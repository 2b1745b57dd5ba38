//! Answers `runtime.undo()`.

use std::path::PathBuf;

use serde_json::Value;

use super::guarding::RunGuard;
use super::scope::Scope;
use crate::base::problem::{Problem, Result};
use crate::base::request::label::{Label, Level};
use crate::base::{sync, text};
use crate::files::undo::{Authority, Report, Undo, UndoStore};

/// How many of the paths that were left alone a note names.
const PATHS_NAMED: usize = 5;

pub async fn undo(
    scope: &Scope<'_>,
    guard: &RunGuard<'_>,
    run: String,
    paths: Vec<PathBuf>,
) -> Result<Value> {
    if scope.settings.read_only {
        return Err(Problem::new("nothing was undone, since the bridge runs with --read-only"));
    }
    let settings = scope.settings.clone();
    // An undo is never cut off halfway, so the run's time must not run out before it is reported.
    let _pause = scope.clock.pause();
    let undoing = sync::blocking(move || {
        let authority = Authority::granted_by(&settings);
        Undo { store: UndoStore::new(&settings), run, paths, authority, is_forced: false }
            .carry_out()
    });
    let report = undoing.await??;
    // The report names the user's files.
    guard.session.take_in_text(&Label::new(Level::Local, "a granted folder"));
    let Report { run, restored, left_alone, undo, .. } = &report;
    let restored = text::counted(restored.len(), "path");
    let way_back = String::from_iter(
        undo.iter().map(|id| format!(" runtime.undo(\"{id}\") takes that back.")),
    );
    scope.note_fixed(format!("The undo of run {run} restored {restored}.{way_back}"));
    if !left_alone.is_empty() {
        let named = left_alone
            .iter()
            .take(PATHS_NAMED)
            .map(|(path, why)| format!("{} ({why})", path.display()));
        scope.note(format!(
            "It left {} alone, such as {}. Undo later runs first; only the user can force it.",
            text::counted(left_alone.len(), "path"),
            text::escape_controls(&Vec::from_iter(named).join(", ")),
        ));
    }
    Ok(report.to_json())
}
