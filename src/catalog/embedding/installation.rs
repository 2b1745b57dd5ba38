//! Adds, verifies and removes the search model in the state folder.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::hub::{self, Repository};
use super::model::{self, FILES, OPTIONAL_FILE};
use super::vectors;
use crate::base::file_lock::FileLock;
use crate::base::problem::{During, Problem, Result};
use crate::base::request::Step;
use crate::base::settings::{Environment, Paths};
use crate::base::{files, json, text};
use crate::os;

pub const DEFAULT_MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";
pub const DEFAULT_MODEL_SIZE: &str = "91 MB";
const FORMAT_VERSION: u32 = 1;
const MANIFEST: &str = "manifest.json";
const WHAT_RUNS: &str = "use a BERT model for Sentence Transformers that pools by the mean, with \
                         config.json, tokenizer.json and model.safetensors";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    version: u32,
    pub source: String,
    /// The hash of the model's files. It also names the file that caches the model's vectors.
    pub digest: String,
    /// When the model was added. It lets a running bridge notice that a damaged model was added
    /// again, although the digest is the same.
    added_at: jiff::Timestamp,
}

#[derive(Clone)]
pub struct Installation {
    pub folder: PathBuf,
    pub vectors_dir: PathBuf,
}

enum Source {
    Folder(PathBuf),
    Hub(Repository),
}

impl Installation {
    pub fn new(paths: &Paths) -> Self {
        let folder = paths.state_dir.join("search-model");
        Self { folder, vectors_dir: paths.cache_dir().join("vectors") }
    }

    /// Reads the installed model's manifest. Returns `None` if no model has been added.
    pub fn manifest(&self) -> Result<Option<Manifest>> {
        let bytes = match fs::read(self.folder.join(MANIFEST)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.during(MANIFEST).map_err(damaged)?,
        };
        let manifest: Manifest =
            serde_json::from_slice(&bytes).during(MANIFEST).map_err(damaged)?;
        if manifest.version != FORMAT_VERSION {
            return Err(damaged(Problem::new("another version of mcp-bridge added it")));
        }
        Ok(Some(manifest))
    }

    /// Checks the model's files against the manifest's digest. Damaged weights would still give
    /// numbers, and so a wrong ranking that nobody could explain.
    pub fn verify(&self, manifest: &Manifest) -> Result<()> {
        let is_intact = digest(&self.folder).map_err(damaged)? == manifest.digest;
        is_intact.then_some(()).ok_or_else(|| damaged(Problem::new("its files have changed")))
    }

    /// Installs the model from the folder or Hugging Face repository `name`. The earlier model
    /// stays unless the new one works.
    pub async fn add(
        &self,
        name: &str,
        environment: &Environment,
        show: impl Fn(&Step),
    ) -> Result<Manifest> {
        let folder = environment.absolute(name);
        let (source, name) = if folder.is_dir() {
            (Source::Folder(folder.clone()), folder.display().to_string())
        } else if hub::is_repository_name(name) {
            (Source::Hub(Repository::new(name, environment)?), name.to_owned())
        } else {
            let problem = Problem::new(format!("{} is not a folder", folder.display()));
            return Err(
                problem.hint(format!("name a folder, or a repository such as {DEFAULT_MODEL}"))
            );
        };
        let (_lock, draft) = (self.lock()?, self.draft());
        let added = async {
            self.clear_draft()?;
            source.fill(&draft, &show).await?;
            self.adopt_draft(name.clone())
        };
        let added = added.await.map_err(|problem| problem.during(format!("cannot add {name}")));
        let _ = self.clear_draft();
        added
    }

    fn adopt_draft(&self, source: String) -> Result<Manifest> {
        let (draft, added_at) = (self.draft(), jiff::Timestamp::now());
        let manifest =
            Manifest { version: FORMAT_VERSION, source, digest: digest(&draft)?, added_at };
        let placing = format!("cannot write {}", self.folder.display());
        let content = json::encode(&manifest);
        files::write_atomically(&draft.join(MANIFEST), content.as_bytes(), files::PRIVATE)
            .during(&placing)?;
        remove_folder(&self.folder)?;
        os::files::rename(&draft, &self.folder).during(&placing)?;
        vectors::remove_others(&self.vectors_dir, &manifest.digest);
        Ok(manifest)
    }

    /// Removes the search model and its vectors. Returns whether a model was installed.
    pub fn remove(&self) -> Result<bool> {
        let _lock = self.lock()?;
        self.clear_draft()?;
        remove_folder(&self.vectors_dir)?;
        remove_folder(&self.folder)
    }

    fn lock(&self) -> Result<FileLock> {
        let path = self.folder.with_extension("lock");
        FileLock::exclusive(&path).during(format_args!("cannot lock {}", path.display()))
    }

    /// Returns the folder in which a new model is assembled. Its name is fixed, so that the next
    /// `add` or `remove` deletes what an interrupted one left.
    fn draft(&self) -> PathBuf {
        self.folder.with_extension("draft")
    }

    fn clear_draft(&self) -> Result<bool> {
        remove_folder(&self.draft())
    }
}

impl Source {
    async fn fill(&self, draft: &Path, show: &impl Fn(&Step)) -> Result<()> {
        for file in [OPTIONAL_FILE].into_iter().chain(FILES) {
            let to = draft.join(file);
            files::create_private_dir(to.parent().unwrap_or(draft))
                .during(format_args!("cannot create {}", draft.display()))?;
            let exists = match self {
                Self::Hub(repository) => repository.download(file, &to, show).await?,
                Self::Folder(folder) => match fs::copy(folder.join(file), &to) {
                    Err(error) if error.kind() == ErrorKind::NotFound => false,
                    copied => copied.map(|_| true).during(format_args!("cannot copy {file}"))?,
                },
            };
            if exists {
                model::check(draft, file).map_err(|problem| problem.hint(WHAT_RUNS))?;
            } else if file != OPTIONAL_FILE {
                let problem = Problem::new(format!("{file} was not found"));
                return Err(problem.hint(format!("check the name, and {WHAT_RUNS}")));
            }
        }
        Ok(())
    }
}

pub fn damaged(problem: Problem) -> Problem {
    let hint = "`mcp-bridge search-model add` replaces it";
    problem.during("the search model cannot be used").hint(hint)
}

fn digest(folder: &Path) -> Result<String> {
    let mut digests = Vec::new();
    for file in FILES {
        let (mut content, mut hasher) =
            (File::open(folder.join(file)).during(file)?, Sha256::new());
        io::copy(&mut content, &mut hasher).during(file)?;
        digests.extend(hasher.finalize());
    }
    Ok(text::digest(digests, 32))
}

/// Removes a folder with its contents. Returns whether the folder existed.
fn remove_folder(folder: &Path) -> Result<bool> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        removed => {
            removed.map(|()| true).during(format_args!("cannot remove {}", folder.display()))
        }
    }
}
