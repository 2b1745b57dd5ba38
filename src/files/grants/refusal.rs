//! The folders that cannot be granted, and why.

use std::path::{Path, PathBuf};

use super::Grant;
use super::paths::{Route, mount_points};
use crate::base::problem::{Problem, Result};
use crate::base::settings::Settings;
use crate::config::discovery::sources;
use crate::os::{self, SYSTEM, System};

/// The sandbox's own directories, which a granted folder may neither contain nor lie in.
#[rustfmt::skip]
const SANDBOX_TREES: &[&str] = &[
    "/workspace", "/projects", "/packages", "/ipc", "/proc", "/sys", "/dev", "/opt/python",
    "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib32",
    "/usr/lib64", "/usr/local/bin", "/usr/local/lib", "/nix/store", "/etc/alternatives",
    "/etc/fonts",
];
/// The sandbox's directories that a granted folder may lie in, but may not contain.
const SANDBOX_DIRECTORIES: &[&str] = &["/tmp", "/var/tmp", "/etc", "/run"];

const NARROWER: &str = "grant only the folder that has the files to work on";

pub struct Limits {
    state: PathBuf,
    /// The paths that no grant may expose, each with a description for the error message.
    private: Vec<(PathBuf, &'static str)>,
    program: Option<PathBuf>,
    mount_points: Vec<PathBuf>,
}

impl Limits {
    pub fn of(settings: &Settings) -> Self {
        let own = [
            settings.paths.config_dir.clone(),
            settings.paths.folders_path(),
            settings.paths.policy_path(),
            settings.paths.projects_dir(),
            settings.paths.packages_dir(),
            settings.paths.cache_dir(),
            settings.paths.undo_dir(),
            settings.paths.trace_log_path.clone(),
            settings.paths.file_log_path.clone(),
            settings.paths.execution_log_dir.clone(),
        ];
        let own = own.into_iter().map(|path| (path, "the bridge's own state"));
        let configs = sources::places_of_the_user(settings).into_iter();
        let private = own.chain(configs.map(|path| (path, "a client's configuration")));
        Self {
            state: Route::of(&settings.paths.config_dir).end,
            private: private
                .flat_map(|(path, what)| Route::of(&path).places().map(move |path| (path, what)))
                .collect(),
            program: std::env::current_exe().ok().map(|program| Route::of(&program).end),
            mount_points: mount_points().unwrap_or_default(),
        }
    }

    pub fn check(&self, grant: &Grant) -> Result<()> {
        let checked = check_path(&grant.path).and_then(|()| self.check_content(grant));
        let checked = checked.and_then(|()| check_system(grant, SYSTEM));
        checked.map_err(|problem| problem.during(format!("cannot grant {}", grant.path.display())))
    }

    fn check_content(&self, Grant { path, write, .. }: &Grant) -> Result<()> {
        let refuse = |cause: String, hint| Err(Problem::new(cause).hint(hint));
        if let Some((held, what)) = self.private.iter().find(|(held, _)| held.starts_with(path)) {
            return refuse(format!("it holds {what}, {}", held.display()), NARROWER);
        }
        let state = (&self.state, "the bridge's own state");
        let mut trees = [state].into_iter().chain(self.private.iter().map(|it| (&it.0, it.1)));
        if let Some((tree, what)) = trees.find(|(tree, _)| path.starts_with(tree)) {
            let cause = format!("it lies in {what}, {}", tree.display());
            return refuse(cause, "move the files elsewhere");
        }
        let mut own = SANDBOX_TREES.iter().chain(SANDBOX_DIRECTORIES);
        if let Some(own) = own.find(|own| Path::new(own).starts_with(path)) {
            return refuse(format!("it would cover the sandbox's own {own}"), NARROWER);
        }
        if let Some(own) = SANDBOX_TREES.iter().find(|own| path.starts_with(own)) {
            let cause = format!("it would cover part of the sandbox's own {own}");
            return refuse(cause, "move the files elsewhere");
        }
        // Refuse a folder with a mount inside, since container engines would include that mount
        // without making it read-only.
        if let Some(inner) = self.mount_points.iter().find(|it| it.starts_with(path) && *it != path)
        {
            let cause = format!("another file system is mounted inside it, at {}", inner.display());
            return refuse(cause, "grant the folders in it one by one");
        }
        let read_only = "grant it without --write";
        if *write && path.iter().any(|name| name.eq_ignore_ascii_case(".git")) {
            return refuse("git's own files stay read-only".to_owned(), read_only);
        }
        match self.program.as_ref().filter(|program| *write && program.starts_with(path)) {
            Some(ours) => refuse(format!("code could replace {}", ours.display()), read_only),
            None => Ok(()),
        }
    }
}

/// Refuses a grant whose promises cannot be kept on this system.
fn check_system(grant: &Grant, system: System) -> Result<()> {
    let refuse = |cause, hint| Err(Problem::new(cause).hint(hint));
    if system != System::Linux && grant.except.iter().any(|pattern| !pattern.is_ascii()) {
        let cause =
            "this system ignores the case of all letters, and an exception only that of A to Z";
        return refuse(cause, "put * in the place of the other letters");
    }
    if system == System::Windows && grant.write && grant.undo {
        let hint = "grant it without --write and have results delivered, or add --no-undo";
        return refuse("changes in a folder cannot be undone on Windows", hint);
    }
    if system == System::Windows && !os::paths::in_sandbox(&grant.path).starts_with("/mnt/") {
        return refuse("engines share only the folders on a local drive", "copy the files to one");
    }
    Ok(())
}

fn check_path(path: &Path) -> Result<()> {
    if !path.is_absolute() {
        return Err(
            Problem::new("the path is relative").hint("give the whole path, or start it with ~/")
        );
    }
    if path.to_str().is_none_or(|path| path.contains(char::is_control)) {
        return Err(Problem::new("its path is not plain text").hint("rename the folder"));
    }
    let real = path.read_dir().and_then(|_| os::paths::real(path)).map_err(|error| match error
        .kind()
    {
        std::io::ErrorKind::NotFound => Problem::new("it does not exist"),
        std::io::ErrorKind::NotADirectory => {
            Problem::new("it is not a folder").hint("grant the folder that holds it")
        }
        _ => Problem::from_error(&error),
    })?;
    // Refuse a path with a symbolic link in it, since whoever could change the link would choose
    // what is granted.
    if real != path {
        let problem = Problem::new(format!("it leads to {}", real.display()));
        return Err(problem.hint("grant that path instead"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exception_must_be_ascii_where_the_system_ignores_case() {
        let grant = Grant { except: vec!["Löhne".to_owned()], ..Grant::new("/a", false) };
        assert_eq!(check_system(&grant, System::Linux), Ok(()));
        assert!(check_system(&grant, System::MacOs).unwrap_err().cause.contains("A to Z"));
    }

    #[test]
    fn a_folder_may_be_a_mount_but_not_hold_one() {
        let mount_points = vec!["/mnt/disk".into()];
        let limits =
            Limits { state: "/s".into(), private: Vec::new(), program: None, mount_points };
        let check = |path: &str| limits.check_content(&Grant::new(path, false));
        assert_eq!(check("/mnt/disk"), Ok(()));
        assert!(check("/mnt").unwrap_err().cause.ends_with("mounted inside it, at /mnt/disk"));
    }
}
