//! Finds the files that Claude Code's `Read(…)` deny rules keep from its model.

use std::path::{Path, PathBuf};

use indexmap::IndexSet;

use super::claude_code;
use super::files::Files;
use super::scan::Scan;
use crate::base::settings::Environment;
use crate::os::{SYSTEM, System, paths};

#[derive(PartialEq, Eq, Hash)]
pub struct DeniedRead {
    /// The rule as it is written, such as `Read(./.env)`.
    pub rule: String,
    /// A pattern for absolute paths, as a sandbox spells them.
    pub pattern: String,
}

/// Returns the rules that concern `folder`, and a settings file that could not be read, if there is
/// one. They are those that would hold for Claude Code if it were started in the folder, and those of
/// the projects above it, directly in it and around the working directory.
pub fn denied_reads(
    environment: &Environment,
    folder: &Path,
) -> (IndexSet<DeniedRead>, Option<PathBuf>) {
    let inside = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let around = folder.ancestors().chain(environment.working_dir.ancestors());
    let others = around.map(Path::to_owned).chain(inside).filter(|it| it.join(".claude").is_dir());
    let (mut denied, mut unreadable) = (IndexSet::new(), None);
    for start in IndexSet::<_>::from_iter([folder.to_owned()].into_iter().chain(others)) {
        let (environment, files) =
            (Environment { working_dir: start.clone(), ..environment.clone() }, Files::default());
        let scan = Scan::new(&environment, &files);
        let settings = claude_code::settings(&scan).into_iter();
        for file in settings.filter(|file| file.is_project || start == folder) {
            // A project's settings lie in its `.claude`, and their paths start at the project's top.
            let top = file.path.ancestors().nth(2).filter(|_| file.is_project).unwrap_or(folder);
            let rules = file.document.value["permissions"]["deny"].as_array().into_iter().flatten();
            for rule in rules.filter_map(|rule| rule.as_str()).map(str::trim) {
                let patterns = patterns_of(rule, top, &environment.home).into_iter();
                denied.extend(patterns.map(|pattern| DeniedRead { rule: rule.into(), pattern }));
            }
        }
        unreadable = unreadable.or(scan.unreadable.take());
    }
    (denied, unreadable)
}

/// A grant has its folder's real path, so there is a pattern for each way in which the links in the
/// rule's path can be resolved.
fn patterns_of(rule: &str, project: &Path, home: &Path) -> Vec<String> {
    let Some(path) = rule.strip_prefix("Read(").and_then(|it| it.strip_suffix(')')) else {
        return Vec::new();
    };
    let name = path.trim_start_matches("./");
    let (start, rest) = match (path.strip_prefix("//"), path.strip_prefix("~/")) {
        // On Windows, Claude Code writes `C:\Users` as `//c/Users`.
        (Some(rest), _) if SYSTEM == System::Windows => (Path::new("/mnt"), rest.to_owned()),
        (Some(rest), _) => (Path::new("/"), rest.to_owned()),
        (_, Some(rest)) => (home, rest.to_owned()),
        _ if name.trim_end_matches('/').contains('/') => (project, name.to_owned()),
        _ => (project, format!("**/{name}")),
    };
    let parts = Vec::from_iter(rest.split('/').filter(|part| !part.is_empty()));
    let plain = parts.iter().take_while(|part| !part.contains(['*', '?', '[', '{', '\\'])).count();
    let resolved = (0..=plain).filter_map(|count| {
        Some((paths::real(&start.join(parts[..count].join("/"))).ok()?, &parts[count..]))
    });
    let pattern = |(start, rest): (PathBuf, &[&str])| {
        format!("{}/{}", globset::escape(&paths::in_sandbox(&start)), rest.join("/"))
    };
    [(start.to_owned(), &parts[..])].into_iter().chain(resolved).map(pattern).collect()
}
