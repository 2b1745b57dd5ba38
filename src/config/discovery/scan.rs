//! One pass over the configuration files, with the context that they all share.

use std::cell::RefCell;
use std::path::{MAIN_SEPARATOR, Path, PathBuf};
use std::sync::Arc;

use super::dialect::Dialect;
use super::document::Document;
use super::files::Files;
use super::named_secrets::SecretValues;
use super::repository::Repository;
use super::sources::{self, Location, Source};
use crate::base::problem::Result;
use crate::base::settings::Environment;

pub struct Scan<'a> {
    pub environment: &'a Environment,
    pub files: &'a Files,
    pub repository: Repository,
    /// The places where other clients configure servers, highest priority first.
    pub client_sources: Vec<Source>,
    pub is_for_a_team: bool,
    project: String,
    pub(super) secrets: Result<SecretValues>,
    /// The most recent file that exists but could not be read.
    pub(super) unreadable: RefCell<Option<PathBuf>>,
}

impl<'a> Scan<'a> {
    pub fn new(environment: &'a Environment, files: &'a Files) -> Self {
        let repository = Repository::around(&environment.working_dir, files);
        let client_sources = sources::of_other_clients(environment, &repository);
        Self {
            project: repository.main.to_str().unwrap_or_default().replace(MAIN_SEPARATOR, "/"),
            environment,
            files,
            repository,
            client_sources,
            is_for_a_team: false,
            secrets: Ok(SecretValues::new()),
            unreadable: RefCell::default(),
        }
    }

    /// The key under which Claude Code keeps this project's state. It has slashes even on Windows.
    pub fn project(&self) -> &str {
        &self.project
    }

    pub fn document(&self, path: &Path) -> Option<Arc<Document>> {
        let document = self.files.document(path, &self.repository.main);
        if self.files.is_unreadable(path) {
            self.unreadable.replace(Some(path.to_owned()));
        }
        document
    }

    /// Returns a client's project files, or else its user files, highest priority first.
    pub(super) fn documents_of(&self, dialect: Dialect, is_project: bool) -> Vec<Arc<Document>> {
        let sources = self.client_sources.iter();
        sources
            .filter(|source| source.dialect == dialect && source.is_project == is_project)
            .filter_map(|source| match &source.location {
                Location::File(path) => self.document(path),
                _ => None,
            })
            .collect()
    }
}
