//! A change to a client's file: worked out first, then made atomically and with a backup.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::section::{Change, Section};
use super::{json, toml};
use crate::base::problem::{During, Problem, Result};
use crate::base::settings::{Paths, Settings};
use crate::base::{files, text};
use crate::config::discovery::document::{Document, Format};
use crate::os;
use crate::os::Status;

#[derive(Clone)]
pub struct Edit {
    pub path: PathBuf,
    client: &'static str,
    original: Option<Vec<u8>>,
    pub before: String,
    pub after: String,
}

fn refusal(problem: Problem, path: &Path) -> Problem {
    problem.during(path.display()).hint("mend the file first; nothing was changed")
}

impl Edit {
    pub fn open(path: &Path, client: &'static str) -> Result<Self> {
        let original = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => None,
            read => Some(read.during("cannot read it").map_err(|it| refusal(it, path))?),
        };
        let before = text::decode(original.as_deref().unwrap_or_default())
            .ok_or_else(|| refusal(Problem::new("it is not text"), path))?;
        Ok(Self { path: path.to_owned(), client, original, after: before.clone(), before })
    }

    pub fn change(&mut self, section: Section<'_>, changes: &[Change<'_>]) -> Result<()> {
        let edit = if Format::of(&self.path) == Format::Toml { toml::edit } else { json::edit };
        self.after = edit(&self.after, section, changes).map_err(|it| refusal(it, &self.path))?;
        Ok(())
    }

    /// Returns the map of servers in the edited text, or null if it has none.
    pub fn servers(&self, section: Section<'_>) -> Value {
        let document = Document::parse(&self.after, Format::of(&self.path), None);
        let document = document.map(|document| document.value).unwrap_or_default();
        let keys = section.dialect.section(&document, section.project);
        keys.iter().fold(&document, |value, key| &value[key]).clone()
    }

    pub fn changes_anything(&self) -> bool {
        self.before != self.after
    }

    /// Backs up the file and writes the edit. Returns the backup's path, if there was a file to
    /// back up.
    pub fn apply(&self, settings: &Settings) -> Result<Option<PathBuf>> {
        let backup =
            self.original.as_deref().map(|it| self.back_up(it, &settings.paths)).transpose()?;
        // Write to a link's target, so that a file kept in a dotfiles repository stays linked.
        let path = os::paths::real(&self.path).unwrap_or(self.path.clone());
        // Check that the file is unchanged since it was read, since Claude Code rewrites its file
        // constantly.
        if fs::read(&path).ok() != self.original {
            let cause = format!("{} changed meanwhile, so it was left alone", path.display());
            return Err(Problem::new(cause).hint("try again"));
        }
        let mode = Status::at(&path).map_or(files::PRIVATE, |file| file.mode & 0o777);
        let content = text::encode_like(self.original.as_deref().unwrap_or_default(), &self.after);
        files::write_atomically(&path, &content, mode)
            .during(format_args!("cannot write {}", path.display()))?;
        Ok(backup)
    }

    fn back_up(&self, original: &[u8], paths: &Paths) -> Result<PathBuf> {
        let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.6f");
        let extension = self.path.extension().unwrap_or_default().display();
        let backup = paths.backups_dir().join(format!("{}-{time}.{extension}", self.client));
        files::write_atomically(&backup, original, files::PRIVATE)
            .during(format_args!("cannot write {}", backup.display()))?;
        Ok(backup)
    }

    /// The text of each of the client's backups, newest first.
    pub fn backups(&self, paths: &Paths) -> impl Iterator<Item = String> + use<> {
        let all = fs::read_dir(paths.backups_dir()).into_iter().flatten().flatten();
        let ours = all.filter(|file| file.file_name().to_string_lossy().starts_with(self.client));
        let mut paths: Vec<_> = ours.map(|file| file.path()).collect();
        paths.sort();
        paths.into_iter().rev().filter_map(|path| text::decode(&fs::read(path).ok()?))
    }
}
