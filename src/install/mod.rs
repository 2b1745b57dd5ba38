//! Registers the bridge in a client's configuration, changing nothing else in the file.

mod json;
mod toml;

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::discovery::dialect::Dialect;
use crate::discovery::document::Format;
use crate::discovery::sources::{self, Location};
use crate::problem::{During, Problem, Result};
use crate::settings::{Environment, Settings};
use crate::{files, text};

const ENTRY: &str = "mcp-bridge";

#[derive(Debug, Clone)]
pub struct ClientFile {
    pub client: &'static str,
    pub path: PathBuf,
    dialect: Dialect,
}

/// Each client's files, in the client's own order of priority.
pub fn client_files(environment: &Environment) -> Vec<ClientFile> {
    let files =
        sources::of_other_clients(environment).into_iter().filter_map(|source| {
            match source.location {
                Location::File(path) => {
                    Some(ClientFile { client: source.client?, path, dialect: source.dialect })
                }
                _ => None,
            }
        });
    files.collect()
}

pub struct Registration {
    pub program: String,
    pub arguments: Vec<String>,
    pub env: Vec<(String, String)>,
}

impl Registration {
    /// The fields to set, in the client's own shape.
    fn fields(&self, dialect: Dialect) -> Value {
        let (mut fields, env_key) = match dialect {
            Dialect::OpenCode => {
                let command = [std::slice::from_ref(&self.program), &self.arguments].concat();
                (json!({"type": "local", "command": command}), "environment")
            }
            Dialect::ClaudeCode | Dialect::VsCode => {
                (json!({"type": "stdio", "command": self.program, "args": self.arguments}), "env")
            }
            _ => (json!({"command": self.program, "args": self.arguments}), "env"),
        };
        if !self.env.is_empty() {
            fields[env_key] = self.env.iter().cloned().collect();
        }
        fields
    }
}

/// A change that has been worked out, and not yet made.
pub struct Edit {
    path: PathBuf,
    client: &'static str,
    original: Option<Vec<u8>>,
    pub before: String,
    pub after: String,
}

impl ClientFile {
    /// Sets the bridge's entry, or removes it if there is no `registration`.
    pub fn edit(&self, registration: Option<&Registration>) -> Result<Edit> {
        let refuse = |problem: Problem| {
            problem.during(self.path.display()).hint("mend the file first; nothing was changed")
        };
        let original = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound && !self.path.is_symlink() => None,
            read => Some(read.during("cannot read it").map_err(refuse)?),
        };
        let before = text::decode(original.as_deref().unwrap_or_default())
            .ok_or_else(|| refuse(Problem::new("it is not text")))?;
        let fields = registration.map(|registration| registration.fields(self.dialect));
        let edit = if Format::of(&self.path) == Format::Toml { toml::edit } else { json::edit };
        let after = edit(&before, self.dialect, fields.as_ref()).map_err(refuse)?;
        // Through a link, so that a dotfiles repository keeps its file.
        let path = self.path.canonicalize().unwrap_or(self.path.clone());
        Ok(Edit { path, client: self.client, original, before, after })
    }

    pub fn has_bridge(&self) -> bool {
        self.edit(None).is_ok_and(|removal| removal.changes_anything())
    }
}

impl Edit {
    pub fn changes_anything(&self) -> bool {
        self.before != self.after
    }

    /// Returns where the backup is, if there was a file to back up.
    pub fn apply(&self, settings: &Settings) -> Result<Option<PathBuf>> {
        let backup = self
            .original
            .as_deref()
            .map(|original| self.back_up(original, &settings.state_dir))
            .transpose()?;
        // Claude Code rewrites its file all the time.
        if fs::read(&self.path).ok() != self.original {
            return Err(Problem::new(format!(
                "{} changed meanwhile, so it was left alone",
                self.path.display()
            ))
            .hint("try again"));
        }
        let mode = fs::metadata(&self.path)
            .map_or(files::PRIVATE, |file| file.permissions().mode() & 0o777);
        let content = text::encode_like(self.original.as_deref().unwrap_or_default(), &self.after);
        files::write_atomically(&self.path, &content, mode)
            .during(format_args!("cannot write {}", self.path.display()))?;
        Ok(backup)
    }

    fn back_up(&self, original: &[u8], state_dir: &Path) -> Result<PathBuf> {
        let (time, extension) = (
            jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.6f"),
            self.path.extension().unwrap_or_default(),
        );
        let backup =
            state_dir.join(format!("backups/{}-{time}.{}", self.client, extension.display()));
        files::write_atomically(&backup, original, files::PRIVATE)
            .during(format_args!("cannot write {}", backup.display()))?;
        Ok(backup)
    }
}

fn not_a_map(key: &str) -> Problem {
    Problem::new(format!("\"{key}\" holds something other than names and values"))
}
