//! A remote server's OAuth tokens on disk: private, and shared by every bridge of the user.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rmcp::transport::StoredCredentials;
use serde::{Deserialize, Serialize};

use crate::base::problem::{During, Result};
use crate::base::settings::Settings;
use crate::base::{files, json, sync, text};
use crate::config::discovery::Remote;

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Stored {
    version: u32,
    pub credentials: StoredCredentials,
    /// The secret that came with the bridge's own registration. One from an entry is not copied.
    pub client_secret: Option<String>,
    /// The server's `WWW-Authenticate` header, which may be the only way to its token endpoint.
    pub challenge: Option<String>,
    /// What the server has asked for since, which the next login requests.
    #[serde(default)]
    pub wanted_scopes: Vec<String>,
}

impl Stored {
    pub fn new(credentials: StoredCredentials) -> Self {
        Self {
            version: FORMAT_VERSION,
            credentials,
            client_secret: None,
            challenge: None,
            wanted_scopes: Vec::new(),
        }
    }
}

pub struct TokenFile(PathBuf);

/// The right to change the file. A refresh token may be good for one use, so bridges take turns.
pub struct LockedTokens<'a> {
    file: &'a TokenFile,
    _lock: File,
}

impl TokenFile {
    /// Named after the URL, so that a server which takes another's name does not get its token.
    pub fn of(remote: &Remote, settings: &Settings) -> Self {
        Self(settings.state_dir.join(format!("tokens/{}.json", text::digest(&remote.url, 32))))
    }

    pub fn exists(&self) -> bool {
        self.0.exists()
    }

    /// Waits for a refresh that is under way, which would bring the file back.
    pub fn remove(&self) -> io::Result<()> {
        let _turn = files::lock(&self.0.with_extension("lock"));
        std::fs::remove_file(&self.0)
    }

    /// A damaged file is as good as none: a new login replaces it.
    pub async fn load(&self) -> Result<Option<Stored>> {
        let path = self.0.clone();
        match sync::blocking(move || std::fs::read(path)).await? {
            Ok(bytes) => Ok(serde_json::from_slice(&bytes).ok()),
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Ok(None)
            }
            Err(error) => Err(error).during(format_args!("cannot read {}", self.0.display())),
        }
    }

    pub async fn turn(&self) -> Result<LockedTokens<'_>> {
        let lock = self.change(|path| files::lock(&path.with_extension("lock"))).await?;
        Ok(LockedTokens { file: self, _lock: lock })
    }

    async fn change<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = self.0.clone();
        let changed = sync::blocking(move || work(&path)).await?;
        let changed =
            changed.during(format_args!("cannot store its login in {}", self.0.display()));
        changed.map_err(|it| it.hint("make that folder writable, or free some disk space"))
    }
}

impl LockedTokens<'_> {
    pub async fn save(&self, stored: &Stored) -> Result<()> {
        let content = json::encode_bytes(stored);
        self.file.change(move |path| files::write_atomically(path, &content, files::PRIVATE)).await
    }
}
