//! What a run changed in granted folders: the list on its page, one file's difference, and undo.

use std::time::Duration;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::{Extension, Form};
use maud::{Markup, html};
use serde::Deserialize;
use similar::{ChangeTag, TextDiff};

use super::page::{Page, Section, render};
use super::parts::{self, shown};
use super::state::{Console, Shared};
use crate::base::limits::KIB;
use crate::base::problem::{Problem, Result};
use crate::base::{sync, text};
use crate::files::undo::{Authority, ChangeKind, Report, StoredRun, Undo, UndoStore, Versions};

/// The most paths in a list. `mcp-bridge undo --dry-run` lists them all.
const PATHS_SHOWN: usize = 200;
const COMPARED_BYTES: u64 = 256 * KIB as u64;
const COMPARING_TIME: Duration = Duration::from_millis(300);

fn read(console: &Console, id: &str) -> Result<StoredRun> {
    let store = UndoStore::new(console.tenant.settings());
    store.read(&store.find(id)?)
}

fn path(path: &std::path::Path) -> Markup {
    html! { code { (shown(&path.to_string_lossy())) } }
}

/// Renders the section of a run's page, or nothing if it changed no file. It blocks on file reads.
pub fn section(console: &Console, id: &str) -> Markup {
    let Ok(run) = read(console, id) else { return html! {} };
    let Some(summary) = run.summary() else { return html! {} };
    let count = run.changes().count();
    let rows = html! {
        @for change in run.changes().take(PATHS_SHOWN) {
            tr {
                td { (parts::sentence(&change.kind.to_string())) }
                td.wide { (path(&change.path)) @if let Some(from) = &change.from { span.muted { " from " } (path(from)) } }
                td { @if change.kind != ChangeKind::Renamed && run.has_versions(change.id) {
                    a href={ "/runs/" (run.id) "/files/" (change.id) } { "Difference" }
                } }
            }
        }
    };
    html! {
        section #file-changes {
            h2 { "Changed files" }
            nav.spread aria-label="Undo" {
                span { "files: " (shown(&summary)) }
                a.button href={ "/runs/" (run.id) "/undo" } { "Undo" }
            }
            (parts::table(&["Change", "Path", "Content"], rows))
            @if count > PATHS_SHOWN { p.muted { "These are the first " (PATHS_SHOWN) " of " (count) "." } }
        }
    }
}

pub async fn difference(
    Extension(console): Shared,
    Path((id, file)): Path<(String, usize)>,
) -> Page {
    render(console, Section::Runs, move |console| {
        let versions = read(console, &id)?.versions(file, COMPARED_BYTES);
        let Versions { path: name, old, new } = versions.ok_or_else(|| Problem::new("no content is kept for this file"))?;
        let is_cut = old.len().max(new.len()) as u64 == COMPARED_BYTES;
        let content = html! {
            p.notice { (path(&name)) ", before the run and now." @if is_cut { " Only the first " (text::byte_size(COMPARED_BYTES)) " are compared." } }
            @match (as_text(&old), as_text(&new)) {
                _ if old == new => p.muted { "There is no difference." },
                (Some(old), Some(new)) => (lines(&old, &new)),
                _ => p.muted { "The two differ, and are not text." },
            }
        };
        Ok(Page::new(Section::Runs, "Difference", content))
    })
    .await
}

/// Secrets are hidden before the comparison, since it could cut one that spans lines.
fn as_text(content: &[u8]) -> Option<String> {
    let text =
        text::decode(content).unwrap_or_else(|| String::from_utf8_lossy(content).into_owned());
    (!text.contains('\0')).then(|| crate::base::secrets::redact(&text).into_owned())
}

fn lines(old: &str, new: &str) -> Markup {
    let difference = TextDiff::configure().timeout(COMPARING_TIME).diff_lines(old, new);
    html! {
        pre.difference { @for hunk in difference.unified_diff().iter_hunks() {
            span.muted { (hunk.header()) "\n" }
            @for line in hunk.iter_changes() {
                @let words = format!("{}{}\n", line.tag(), parts::shown_in_lines(line.value()).trim_end_matches('\n'));
                @match line.tag() {
                    ChangeTag::Equal => (words),
                    ChangeTag::Delete => del { (words) },
                    ChangeTag::Insert => ins { (words) },
                }
            }
        } }
    }
}

#[derive(Deserialize)]
pub struct UndoForm {
    #[serde(default)]
    force: bool,
}

/// A user of `serve` has no rights of their own on the host, so their undo stays within their grants.
fn undo_of(console: &Console, run: String, is_forced: bool) -> Undo {
    let settings = console.tenant.settings();
    let authority = match settings.principal.may_use_host() {
        true => Authority::Owner,
        false => Authority::granted_by(settings),
    };
    Undo { store: UndoStore::new(settings), run, paths: Vec::new(), authority, is_forced }
}

fn list(title: &str, paths: &[(std::path::PathBuf, String)]) -> Markup {
    let rows = html! { @for (name, what) in paths.iter().take(PATHS_SHOWN) { tr { td.wide { (path(name)) } td.name { p { (parts::sentence(what)) } } } } };
    html! {
        @if !paths.is_empty() { section {
            h2 { (title) ": " (paths.len()) }
            (parts::table(&["Path", "Detail"], rows))
            @if paths.len() > PATHS_SHOWN { p.muted { "These are the first " (PATHS_SHOWN) "." } }
        } }
    }
}

pub async fn preview(Extension(console): Shared, Path(id): Path<String>) -> Page {
    render(console, Section::Runs, move |console| {
        let Report { run, restored, left_alone, needs_force, .. } = undo_of(console, id, false).preview()?;
        let content = html! {
            @if restored.is_empty() && left_alone.is_empty() {
                (parts::empty("Nothing to undo", "Nothing is left to restore."))
            } @else {
                form.card.spread method="post" {
                    span { "An undo can itself be undone." }
                    div.actions {
                        @if needs_force { button.danger name="force" value="true" { "Also take back what has changed since" } }
                        @if !restored.is_empty() { button.primary { "Restore " (text::counted(restored.len(), "path")) } }
                    }
                }
            }
            (list("To be left alone", &left_alone))
            (list("To be restored", &restored))
        };
        Ok(Page::new(Section::Runs, format!("Undo run {run}"), content))
    })
    .await
}

pub async fn undo(
    Extension(console): Shared,
    Path(id): Path<String>,
    Form(UndoForm { force }): Form<UndoForm>,
) -> Page {
    let undoing = sync::blocking(move || undo_of(&console, id, force).carry_out());
    let Report { run, restored, left_alone, undo, .. } = match undoing.await.flatten() {
        Ok(report) => report,
        Err(problem) => return Page::problem(Section::Runs, StatusCode::CONFLICT, &problem),
    };
    let content = html! {
        p.notice.good role="status" {
            "Restored " (text::counted(restored.len(), "path")) ". "
            @if let Some(undo) = undo { a href={ "/runs/" (undo) "/undo" } { "Take this back" } }
        }
        (list("Left alone", &left_alone))
    };
    Page::new(Section::Runs, format!("Undo of run {run}"), content).interim()
}
