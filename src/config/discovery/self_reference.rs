//! Recognises the bridge in the configuration of the client that runs it.

use std::path::Path;

use super::definition::{Definition, Endpoint, Local};
use crate::base::files;
use crate::base::settings::Environment;
use crate::os::paths::real;

const OUR_NAMES: [&str; 2] = ["mcp-bridge", "mcp-server-code-execution-mode"];
const LAUNCHERS: [&str; 5] = ["uvx", "uv", "pipx", "npx", "bunx"];
const SUBCOMMANDS: [&str; 2] = ["run", "tool"];
#[rustfmt::skip]
const OPTIONS_WITH_A_VALUE: &[&str] = &[
    "--from", "--with", "--with-editable", "--spec", "--package", "-p", "--python", "--directory",
    "--project", "--index", "--index-url", "--env-file", "-W", "-X",
];

pub fn is_the_bridge(definition: &Definition, environment: &Environment) -> bool {
    is_our_name(&definition.name)
        || matches!(&definition.launch.endpoint, Endpoint::Local(local) if runs_the_bridge(local, environment))
}

fn runs_the_bridge(local: &Local, environment: &Environment) -> bool {
    let program = last_component(&local.command);
    let is_launcher = LAUNCHERS.contains(&program) || program.starts_with("python");
    let is_this_executable = || {
        let found = files::find_program(Path::new(&local.command), environment.search_path())?;
        Some(real(&found).ok()? == real(&std::env::current_exe().ok()?).ok()?)
    };
    names_us(&local.command)
        || is_launcher && launched(&local.args).is_some_and(names_us)
        || is_this_executable() == Some(true)
}

/// Returns the program that a launcher such as `uvx` is told to run. Later arguments are ignored,
/// since they belong to that program and may name any folder.
fn launched(arguments: &[String]) -> Option<&str> {
    let mut arguments = arguments.iter().map(String::as_str);
    loop {
        match arguments.next()? {
            option if OPTIONS_WITH_A_VALUE.contains(&option) => drop(arguments.next()),
            word if word.starts_with('-') || SUBCOMMANDS.contains(&word) => {}
            program => return Some(program),
        }
    }
}

fn last_component(path: &str) -> &str {
    let name = path.rsplit(std::path::is_separator).next().unwrap_or(path);
    name.strip_suffix(".exe").or(name.strip_suffix(".cmd")).unwrap_or(name)
}

fn names_us(program: &str) -> bool {
    let without_version = last_component(program).split(['@', '=']).next().unwrap_or_default();
    is_our_name(without_version.trim_end_matches(".git"))
}

pub fn is_our_name(name: &str) -> bool {
    OUR_NAMES.contains(&name.trim_end_matches(".py").replace('_', "-").as_str())
}
