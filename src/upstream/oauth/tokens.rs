//! A remote server's OAuth tokens on disk: private, and shared by every bridge of the user.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rmcp::transport::StoredCredentials;
use serde::{Deserialize, Serialize};

use crate::base::problem::{During, Result};
use crate::base::settings::Paths;
use crate::base::{files, json, sync, text};
use crate::config::discovery::Remote;

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Stored {
    version: u32,
    pub credentials: StoredCredentials,
    /// The client secret from the bridge's dynamic registration. A secret in the server's entry is
    /// not copied here.
    pub client_secret: Option<String>,
    /// The server's `WWW-Authenticate` header, which may be the only way to find its token
    /// endpoint.
    pub challenge: Option<String>,
    /// The scopes that the server has demanded since this login, which the next login will request.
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

/// The lock that allows changing a token file. A refresh token may work only once, so bridges must
/// refresh one at a time.
pub struct LockedTokens<'a> {
    file: &'a TokenFile,
    _lock: File,
}

impl TokenFile {
    /// Returns a server's token file. It is named after the URL, so that a server which takes
    /// another's name does not get that one's token.
    pub fn of(remote: &Remote, paths: &Paths) -> Self {
        Self(paths.state_dir.join(format!("tokens/{}.json", text::digest(&remote.url, 32))))
    }

    pub fn exists(&self) -> bool {
        self.0.exists()
    }

    /// Deletes the token file, first waiting for any refresh in progress, which would recreate it.
    pub fn remove(&self) -> io::Result<()> {
        let _turn = files::lock(&self.0.with_extension("lock"));
        std::fs::remove_file(&self.0)
    }

    /// Reads the stored login. A damaged file counts as no login, so that a new login replaces it.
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
