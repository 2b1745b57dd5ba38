//! Finds the files that Claude Code's `Read(…)` deny rules keep from its model.

use std::path::{Path, PathBuf};

use super::claude_code;
use super::files::Files;
use super::scan::Scan;
use crate::base::settings::Environment;

pub struct DeniedRead {
    /// The rule as it is written, such as `Read(./.env)`.
    pub rule: String,
    /// A pattern for absolute paths.
    pub pattern: String,
}

/// Returns the rules that would hold for Claude Code if it were started in `folder`, and a settings
/// file that could not be read, if there is one.
pub fn denied_reads(
    environment: &Environment,
    folder: &Path,
) -> (Vec<DeniedRead>, Option<PathBuf>) {
    let (environment, files) =
        (Environment { working_dir: folder.into(), ..environment.clone() }, Files::default());
    let scan = Scan::new(&environment, &files);
    let mut denied = Vec::new();
    for file in claude_code::settings(&scan) {
        // A project's settings lie in its `.claude`, and their paths start at the project's top.
        let project = file.path.ancestors().nth(2).filter(|_| file.is_project).unwrap_or(folder);
        let rules = file.document.value["permissions"]["deny"].as_array().into_iter().flatten();
        for rule in rules.filter_map(|rule| rule.as_str()).map(str::trim) {
            let Some(path) = rule.strip_prefix("Read(").and_then(|it| it.strip_suffix(')')) else {
                continue;
            };
            let name = path.trim_start_matches("./");
            let (start, depth, rest) = match (path.strip_prefix("//"), path.strip_prefix("~/")) {
                (Some(rest), _) => (Path::new("/"), "", rest),
                (_, Some(rest)) => (&*environment.home, "", rest),
                _ if name.trim_end_matches('/').contains('/') => (project, "", name),
                _ => (project, "**/", name),
            };
            let start = globset::escape(&start.to_string_lossy());
            denied.push(DeniedRead {
                rule: rule.to_owned(),
                pattern: format!("{start}/{depth}{rest}"),
            });
        }
    }
    (denied, scan.unreadable.take())
}
