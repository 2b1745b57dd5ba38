//! Works out what one instance of a confined server may reach. All of it blocks on file operations.

use std::path::{Path, PathBuf};

use super::own_folders::{OwnFolders, with_home};
use super::private_paths::{PrivatePaths, state_folders};
use crate::base::problem::{During, Problem, Result};
use crate::base::settings::Settings;
use crate::config::discovery::{Confinement, Local};
use crate::files::grants::paths::Route;
use crate::os::confinement::{Access, Program};
use crate::os::files::create_pointer;

pub struct Instance<'a> {
    /// The entry, already pointed at `own`.
    pub local: &'a Local,
    pub rules: &'a Confinement,
    pub own: &'a OwnFolders,
    pub settings: &'a Settings,
}

fn real(path: &Path) -> PathBuf {
    Route::of(path).end
}

fn is_in_any(path: &Path, folders: &[PathBuf]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}

impl Instance<'_> {
    pub fn program(&self, path: PathBuf) -> Result<Program> {
        let ours = &self.settings.environment;
        let variables = self.local.environment(ours).into_iter();
        let in_arguments = self.local.paths(ours).filter(|path| path.is_absolute());
        let folders =
            [in_arguments.collect(), self.listed(&self.rules.allow_write), vec![self.directory()]];
        let mut program = Program {
            args: self.local.args.clone(),
            environment: variables.map(|(name, value)| (name.into(), value.into())).collect(),
            directory: self.directory(),
            needed_folders: self.own.needed_for(&folders.concat(), &self.in_env(), ours),
            access: Access {
                own: vec![self.own.home.clone(), real(self.own.temporary.path())],
                has_network: self.rules.has_network,
                ..Access::default()
            },
            path,
        };
        if self.rules.is_for_a_team {
            self.keep_from_other_users(&mut program)?;
        } else {
            program.access.writable = self.outermost(&self.listed(&self.rules.allow_write));
        }
        self.add_denials(&mut program.access)?;
        Ok(program)
    }

    fn directory(&self) -> PathBuf {
        self.local.directory(&self.settings.environment)
    }

    /// Returns the paths of one of the entry's lists. Under `serve`, a relative one starts from the
    /// server's working folder, and on stdio from the project, as in VS Code.
    fn listed(&self, texts: &[String]) -> Vec<PathBuf> {
        let ours = &self.settings.environment;
        let base =
            if self.rules.is_for_a_team { self.directory() } else { ours.working_dir.clone() };
        let path = |text: &String| ours.expand_home(&with_home(text, &self.own.home, ours));
        texts.iter().map(|text| base.join(path(text))).collect()
    }

    fn in_arguments(&self) -> Vec<PathBuf> {
        self.local.paths(&self.settings.environment).map(|it| self.directory().join(it)).collect()
    }

    fn in_env(&self) -> Vec<PathBuf> {
        let ours = &self.settings.environment;
        let values = self.rules.env_values.iter().map(|it| with_home(it, &self.own.home, ours));
        let paths = values.flat_map(|value| Vec::from_iter(std::env::split_paths(&value)));
        paths.filter(|path| path.is_absolute()).collect()
    }

    /// Returns the routes of `paths`, apart from those that pass a link in `writable` or in the
    /// server's home. The server could have made that link, and so chosen what it gets.
    fn sound_routes(&self, paths: &[PathBuf], writable: &[PathBuf]) -> Vec<Route> {
        let is_its_own =
            |link: &PathBuf| link.starts_with(&self.own.home) || is_in_any(link, writable);
        let routes = paths.iter().map(|path| Route::of(path));
        routes.filter(|route| !route.links.iter().any(is_its_own)).collect()
    }

    /// Resolves the paths that the server is to write, and keeps those that lie in no other.
    fn outermost(&self, paths: &[PathBuf]) -> Vec<PathBuf> {
        let ends = Vec::from_iter(paths.iter().map(|path| real(path)));
        let mut sound =
            Vec::from_iter(self.sound_routes(paths, &ends).into_iter().map(|it| it.end));
        let outer = [&sound[..], std::slice::from_ref(&self.own.home)].concat();
        sound.retain(|path| !path.parent().is_some_and(|parent| is_in_any(parent, &outer)));
        sound
    }

    fn keep_from_other_users(&self, program: &mut Program) -> Result<()> {
        let PrivatePaths { always, unless_named } = PrivatePaths::of(self.settings);
        let writable = self.writable_apart_from(&always)?;
        let named =
            [self.in_arguments(), self.in_env(), vec![self.directory(), program.path.clone()]];
        let named = self.sound_routes(&named.concat(), &writable).into_iter();
        let named = Vec::from_iter(named.flat_map(Route::places));
        let is_named = |path: &PathBuf| {
            is_in_any(path, &writable)
                || named.iter().chain(&writable).any(|it| it.starts_with(path))
        };
        let unnamed = unless_named.iter().map(|path| real(path)).filter(|path| !is_named(path));
        // Root could read the disks in `/dev`, and any account its own terminals.
        let hidden = always.iter().map(|path| real(path)).chain(unnamed).chain(["/dev".into()]);
        (program.access.hidden, program.access.writable) = (hidden.collect(), writable);
        for state in state_folders(self.settings).iter().map(|folder| real(folder)) {
            if named.iter().any(|path| *path == state || path.parent() == Some(&state)) {
                self.offer_modules_of(&state, program).during("cannot create its folders")?;
            }
        }
        Ok(())
    }

    /// Returns what the server may write: the folders in its arguments and its `allowWrite`, as far
    /// as they would not let it change the bridge, or its `private` files.
    fn writable_apart_from(&self, private: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let protected = private.iter().cloned().chain(std::env::current_exe().ok());
        let protected = Vec::from_iter(protected.flat_map(|path| Route::of(&path).places()));
        let is_safe = |path: &PathBuf| {
            let path = real(path);
            !protected.iter().any(|it| it.starts_with(&path) || path.starts_with(it))
        };
        let mut allowed = self.listed(&self.rules.allow_write);
        allowed.retain(|path| !path.starts_with(&self.own.home));
        if let Some(path) = allowed.iter().find(|path| !is_safe(path)) {
            let cause = "would let it change the bridge's own files";
            return Err(Problem::new(format!("its \"allowWrite\" {cause}"))
                .privately(format!("{} in its \"allowWrite\" {cause}", path.display()))
                .hint("the operator can name a narrower folder"));
        }
        allowed.extend(self.in_arguments().into_iter().filter(|it| it.is_dir() && is_safe(it)));
        Ok(self.outermost(&allowed))
    }

    /// Lets a script that lies directly in a state folder import the modules beside it. Python
    /// finds them by listing a folder, so it gets one with a link to each.
    fn offer_modules_of(&self, state: &Path, program: &mut Program) -> std::io::Result<()> {
        let folder = tempfile::tempdir_in(&self.own.temporary)?.keep();
        for entry in state.read_dir()?.flatten() {
            if !is_in_any(&real(&entry.path()), &program.access.hidden) {
                create_pointer(&entry.path(), &folder.join(entry.file_name()))?;
            }
        }
        let search_path = program.environment.entry("PYTHONPATH".to_owned()).or_default();
        *search_path = format!("{}:{search_path}", folder.display()).trim_end_matches(':').into();
        Ok(())
    }

    fn add_denials(&self, access: &mut Access) -> Result<()> {
        let [unreadable, unwritable] = [&self.rules.deny_read, &self.rules.deny_write]
            .map(|texts| Vec::from_iter(self.listed(texts).iter().map(|path| real(path))));
        access.writable.retain(|it| !is_in_any(it, &unwritable) && !is_in_any(it, &unreadable));
        let open = [&access.own[..], &access.writable].concat();
        for path in unreadable {
            if self.rules.is_for_a_team && !is_in_any(&path, &open) {
                access.hidden.push(path);
            } else if path.exists() {
                access.covered.push(path);
            }
        }
        for path in unwritable.into_iter().filter(|path| is_in_any(path, &open)) {
            if !path.exists() {
                let cause = "does not exist, so the server could create it";
                return Err(Problem::new(format!("a path in its \"denyWrite\" {cause}"))
                    .privately(format!("{} in its \"denyWrite\" {cause}", path.display()))
                    .hint("create it, or take it out of the list"));
            }
            access.read_only.push(path);
        }
        Ok(())
    }
}
