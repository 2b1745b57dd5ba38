//! The `mcp-bridge folders` command.

use std::process::ExitCode;

use super::{Format, printer};
use crate::base::problem::Result;
use crate::base::settings::Settings;
use crate::config::discovery::Files;
use crate::files::grants::paths::Route;
use crate::files::grants::{Grant, Grants, Limits, Listed, file};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Let code read a folder, at the same path as here
    Add {
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        path: String,
        /// Also let it create, change and delete files there
        #[arg(long)]
        write: bool,
        /// Grant it to this user of `serve` in place of yourself, or with * to all; repeatable
        #[arg(long = "user", value_name = "USER")]
        users: Vec<String>,
    },
    /// List the granted folders
    List(Format),
    /// Take a folder back from everyone, which ends the sessions that have it
    Remove {
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        path: String,
    },
}

pub fn run(action: &Action, settings: &Settings) -> Result<ExitCode> {
    let spellings = |path| {
        let typed = settings.environment.absolute(path);
        [typed.components().collect(), typed.canonicalize().unwrap_or(Route::of(&typed).end)]
    };
    match action {
        Action::Add { path, write, users } => {
            let [_, path] = spellings(path);
            let grant = Grant { path, write: *write, users: users.clone() };
            Limits::of(settings).check(&grant)?;
            file::add(&grant, settings)?;
            let (verb, path) = (access(&grant), grant.path.display());
            printer::line(format!("New sessions can {verb} {path}, at that path."));
            if users.iter().any(|user| user == "*") {
                name_exceptions(&grant, settings);
            }
        }
        Action::Remove { path } => {
            let spellings = spellings(path);
            let path = file::remove(&spellings, settings)?;
            printer::line(format!("Took back {}. The sessions that had it end.", path.display()));
            let grants = Grants::read(settings, &Files::default());
            if let Some(outer) = grants.usable().filter(|it| path.starts_with(&it.path)).last() {
                let (verb, outer) = (access(outer), outer.path.display());
                printer::line(format!("Code can still {verb} it, as part of {outer}."));
            }
        }
        Action::List(format) => {
            let Grants { listed, problem } = Grants::of_everyone(settings);
            problem.map_or(Ok(()), Err)?;
            format.print(&listed, || print(&listed));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Says who keeps another access to a folder that has just been granted to everybody.
fn name_exceptions(to_all: &Grant, settings: &Settings) {
    for own in Grants::of_everyone(settings).usable() {
        if own.path == to_all.path && own.write != to_all.write && !own.users.is_empty() {
            let (users, verb) = (own.users.join(", "), access(own));
            printer::line(format!("A grant by name still decides for {users}: {verb}."));
        }
    }
}

fn access(grant: &Grant) -> &'static str {
    if grant.write { "read and write" } else { "read" }
}

fn print(listed: &[Listed]) {
    if listed.is_empty() {
        printer::line("No folder is granted. To grant one: mcp-bridge folders add PATH");
    }
    let row = |Listed { grant, problem }: &Listed| {
        let access = if problem.is_some() { "none" } else { access(grant) };
        let users = if grant.users.is_empty() {
            String::new()
        } else {
            format!(" (for {})", grant.users.join(", "))
        };
        [grant.path.display().to_string(), format!("{access}{users}")]
    };
    printer::table(["FOLDER", "ACCESS"], listed.iter().map(row));
    for problem in listed.iter().filter_map(|listed| listed.problem.as_ref()) {
        printer::remark(format!("warning: {problem}"));
    }
}
