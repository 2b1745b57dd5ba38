//! Finds and reads Claude Code's settings files.

use std::path::PathBuf;
use std::sync::Arc;

use super::document::Document;
use super::scan::Scan;
use super::sources;
use crate::os::{SYSTEM, System};

const MANAGED_SETTINGS: &str = match SYSTEM {
    System::Linux => "/etc/claude-code/managed-settings.json",
    System::MacOs => "/Library/Application Support/ClaudeCode/managed-settings.json",
    System::Windows => r"C:\Program Files\ClaudeCode\managed-settings.json",
};

pub struct SettingsFile {
    pub path: PathBuf,
    pub document: Arc<Document>,
    pub is_project: bool,
}

/// Returns Claude Code's settings files, highest priority first.
pub fn settings(scan: &Scan<'_>) -> Vec<SettingsFile> {
    let (here, repository) = (&scan.environment.working_dir, &scan.repository);
    let user = sources::claude_folder(scan.environment).join("settings.json");
    // The managed settings count only if they exist, since watching for their creation would mean
    // watching a system folder.
    let managed = Some(PathBuf::from(MANAGED_SETTINGS)).filter(|path| path.exists());
    let mut of_project = vec![
        here.join(".claude/settings.local.json"),
        repository.top.join(".claude/settings.local.json"),
        repository.main.join(".claude/settings.local.json"),
        here.join(".claude/settings.json"),
        repository.top.join(".claude/settings.json"),
    ];
    of_project.dedup();
    of_project.retain(|path| *path != user);
    let of_project = of_project.into_iter().map(|path| (path, true));
    let paths = managed.map(|path| (path, false)).into_iter().chain(of_project);
    paths
        .chain([(user, false)])
        .filter_map(|(path, is_project)| {
            Some(SettingsFile { document: scan.document(&path)?, path, is_project })
        })
        .collect()
}
