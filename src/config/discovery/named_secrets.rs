//! The values that `mcp-bridge secret set` has stored, which an entry names as `${secret:NAME}`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::files::Files;
use super::variable_names::is_name;
use crate::base::file_lock::FileLock;
use crate::base::problem::{During, Problem, Result};
use crate::base::secrets::credentials::SHORTEST_SECRET;
use crate::base::settings::Paths;
use crate::base::{files, records};

/// A private key in PEM form fits several times over.
pub const LONGEST_SECRET: usize = 64 * 1024;

pub type SecretValues = BTreeMap<String, String>;

/// Its methods do blocking file I/O.
pub struct NamedSecrets {
    path: PathBuf,
}

impl NamedSecrets {
    pub fn of(paths: &Paths) -> Self {
        Self { path: paths.state_dir.join("secrets/named.json") }
    }

    pub fn read(&self, files: &Files) -> Result<SecretValues> {
        let Some(text) = files.text_if_present(&self.path) else { return Ok(SecretValues::new()) };
        let text = text.map_err(|problem| problem.during(self.path.display()))?;
        // The parser's own message is left out, because it can quote a value.
        records::decode(text.as_bytes(), &self.path).map_err(|problem| match problem.hint {
            Some(_) => problem,
            None => Problem::new(format!("{} is damaged", self.path.display()))
                .hint("delete it, and set the secrets again"),
        })
    }

    pub fn check_name(name: &str) -> Result<()> {
        // The name is not quoted, because a value may have been typed in its place.
        let problem = Problem::new("a secret's name must be made of letters, digits and `_`")
            .hint("give only a name, such as GITHUB_TOKEN; the value is asked for next");
        is_name(name).then_some(()).ok_or(problem)
    }

    /// Returns whether an earlier value was replaced.
    pub fn set(&self, name: &str, value: String) -> Result<bool> {
        let refuse = |cause: String, hint| Err(Problem::new(cause).hint(hint));
        if value.chars().count() < SHORTEST_SECRET {
            return refuse(
                format!("the value has fewer than {SHORTEST_SECRET} characters"),
                "hiding so short a text would garble replies, so write it into the entry itself",
            );
        }
        if value.len() > LONGEST_SECRET || value.contains('\0') {
            return refuse(
                format!("the value is not a text of at most {LONGEST_SECRET} bytes"),
                "keep it in a file, and give the server that file's path",
            );
        }
        self.update(|values| values.insert(name.to_owned(), value).is_some())
    }

    /// Returns whether there was such a secret.
    pub fn remove(&self, name: &str) -> Result<bool> {
        self.update(|values| values.remove(name).is_some())
    }

    fn update<T>(&self, change: impl FnOnce(&mut SecretValues) -> T) -> Result<T> {
        let attempt = format!("cannot write {}", self.path.display());
        let _lock = FileLock::exclusive(&self.path.with_extension("lock")).during(&attempt)?;
        let mut values = self.read(&Files::default())?;
        let changed = change(&mut values);
        files::write_atomically(&self.path, &records::encode(&values), files::PRIVATE)
            .during(&attempt)?;
        Ok(changed)
    }
}
