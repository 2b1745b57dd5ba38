//! The command that installs a container engine, for a machine on which no runtime works.

use std::path::Path;

use super::{Check, Verdict, check};
use crate::base::files::find_program;
use crate::base::problem::Problem;
use crate::base::settings::{RuntimeChoice, Settings};
use crate::sandbox::detect::Findings;

/// Each package manager with its command. A system's own manager comes before Homebrew.
const COMMANDS: [(&str, &str); 7] = [
    ("apt-get", "sudo apt-get install podman"),
    ("dnf", "sudo dnf install podman"),
    ("pacman", "sudo pacman -S podman"),
    ("zypper", "sudo zypper install podman"),
    ("apk", "sudo apk add podman"),
    ("brew", "brew install podman && podman machine init"),
    ("winget", "winget install RedHat.Podman"),
];

/// Returns nothing if an engine is installed, since its own check then says how to mend it.
pub fn advice(findings: &Findings, settings: &Settings) -> Option<Check> {
    let has = |name: &str| find_program(Path::new(name), settings.environment.search_path());
    let is_needed = findings.chosen.is_none()
        && settings.runtime == RuntimeChoice::Auto
        && has("podman").or_else(|| has("docker")).is_none();
    is_needed.then(|| {
        let hint = match COMMANDS.iter().find(|(manager, _)| has(manager).is_some()) {
            Some((_, command)) => format!("run `{command}`"),
            None => "install Podman Desktop or Docker Desktop, and start it".to_owned(),
        };
        check("runtime", Verdict::Failed, Problem::new("none is installed").hint(hint))
    })
}
