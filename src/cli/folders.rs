//! The `mcp-bridge folders` command.

use std::path::{Component, Path};
use std::process::ExitCode;

use indexmap::IndexSet;

use super::{Format, printer};
use crate::base::problem::{Problem, Result};
use crate::base::settings::Settings;
use crate::catalog::servers::restarts;
use crate::config::discovery::{DeniedRead, Endpoint, Files, denied_reads, discover};
use crate::files::grants::paths::Route;
use crate::files::grants::{Grant, Grants, Limits, Listed, exceptions, file};
use crate::os;
use crate::run::Storage;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Let code read a folder, at the same path as here
    Add {
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        path: String,
        /// Also let it create, change and delete files there
        #[arg(long)]
        write: bool,
        /// Keep files that match this, such as .env or 'keys/**', from code; repeatable
        #[arg(long, value_name = "GLOB")]
        except: Vec<String>,
        /// Keep no old versions, so that changes there cannot be undone
        #[arg(long, requires = "write")]
        no_undo: bool,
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
        [typed.components().collect(), os::paths::real(&typed).unwrap_or(Route::of(&typed).end)]
    };
    match action {
        Action::Add { path, write, except, no_undo, users } => {
            let [typed, path] = spellings(path);
            let except = except.iter().map(|it| pattern_inside([&path, &typed], it, settings));
            let except = except.collect::<Result<Vec<_>>>()?;
            exceptions::check(&except)?;
            let mut grant =
                Grant { path, write: *write, users: users.clone(), except, undo: !no_undo };
            Limits::of(settings).check(&grant)?;
            let rules = take_claude_codes_rules(&mut grant, settings);
            let except = file::add(&grant, settings)?;
            let (verb, path) = (access(&grant), grant.path.display());
            let place = match os::paths::in_sandbox(&grant.path) {
                same if grant.path == *same => "that path".into(),
                other => other,
            };
            printer::line(format!("New sessions can {verb} {path}, at {place}."));
            if !except.is_empty() {
                printer::line(format!("They can neither read nor change: {}", except.join(", ")));
            }
            if !rules.is_empty() {
                printer::line(format!(
                    "That follows Claude Code's deny rules: {}",
                    Vec::from_iter(rules).join(", ")
                ));
            }
            if *no_undo {
                printer::line("Changes there cannot be undone.");
            }
            if users.iter().any(|user| user == "*") {
                name_exceptions(&grant, settings);
            } else if !users.is_empty() {
                restart_local_servers(settings)?;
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

/// Returns an exception as a pattern for paths in the folder. One that was typed as a whole path,
/// with either of the folder's `spellings`, loses the folder's part.
fn pattern_inside(spellings: [&Path; 2], typed: &str, settings: &Settings) -> Result<String> {
    let whole = settings.environment.expand_home(typed);
    let inside = spellings.iter().find_map(|folder| Path::new(&whole).strip_prefix(folder).ok());
    let has_a_drive = matches!(Path::new(&whole).components().next(), Some(Component::Prefix(_)));
    match inside {
        Some(rest) => Ok(format!("/{}", os::paths::in_sandbox(rest))),
        None if Path::new(&whole).starts_with(&settings.environment.home) || has_a_drive => {
            let cause = format!("the exception {typed:?} is not inside {}", spellings[0].display());
            Err(Problem::new(cause).hint("give a name such as .env, or a path in the folder"))
        }
        None => Ok(whole),
    }
}

/// Adds what Claude Code's `Read(…)` rules deny in the folder to the grant's exceptions, since code
/// would otherwise go around them. Returns those rules.
fn take_claude_codes_rules(grant: &mut Grant, settings: &Settings) -> IndexSet<String> {
    let (denied, unreadable) = denied_reads(&settings.environment, &grant.path);
    if let Some(file) = unreadable {
        let file = file.display();
        printer::remark(format!(
            "warning: {file} cannot be read, so its deny rules were not taken over"
        ));
    }
    let mut rules = IndexSet::new();
    for DeniedRead { rule, pattern } in denied {
        let patterns = exceptions::within(&grant.path, &pattern);
        match exceptions::check(&patterns) {
            Err(problem) => {
                printer::remark(format!("warning: {rule} was not taken over: {}", problem.cause))
            }
            Ok(()) if patterns.is_empty() => {}
            Ok(()) => {
                grant.except.extend(patterns);
                rules.insert(rule);
            }
        }
    }
    rules
}

/// A confined server's rules are fixed when it starts, so other users' instances must start again
/// to lose sight of a folder that has just become one user's.
fn restart_local_servers(settings: &Settings) -> Result<()> {
    let (found, storage) = (discover(settings, &Files::default()), Storage::new(settings));
    let is_remote = |it: &Endpoint| matches!(it, Endpoint::Remote(_) | Endpoint::OpenApi(_));
    let local = Vec::from_iter(found.servers.values().filter(|it| !is_remote(&it.launch.endpoint)));
    for server in &local {
        restarts::request(&server.name, &storage.database, &settings.paths)?;
    }
    if !local.is_empty() {
        printer::line(
            "Local servers restart. Other users' can then reach it only if their entry names it, \
             or may write a folder above it.",
        );
    }
    Ok(())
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
        let undo = if grant.write && !grant.undo { ", without undo" } else { "" };
        let except = if grant.except.is_empty() { "" } else { ", except " };
        let except = format!("{except}{}", grant.except.join(" "));
        [grant.path.display().to_string(), format!("{access}{users}{undo}{except}")]
    };
    printer::table(["FOLDER", "ACCESS"], listed.iter().map(row));
    for problem in listed.iter().filter_map(|listed| listed.problem.as_ref()) {
        printer::remark(format!("warning: {problem}"));
    }
}
