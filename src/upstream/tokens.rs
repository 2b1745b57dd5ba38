//! A remote server's OAuth tokens on disk: private, and shared by every bridge of the user.

use std::io::ErrorKind;
use std::path::PathBuf;

use async_trait::async_trait;
use rmcp::transport::{AuthError, CredentialRefreshGuard, CredentialStore, StoredCredentials};
use serde::{Deserialize, Serialize};

use crate::discovery::Remote;
use crate::settings::Settings;
use crate::{files, json, sync, text};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Content {
    version: u32,
    credentials: StoredCredentials,
}

pub struct TokenFile(PathBuf);

impl TokenFile {
    /// Named after the URL, so that a server which takes another's name does not get its token.
    pub fn of(remote: &Remote, settings: &Settings) -> Self {
        Self(settings.state_dir.join(format!("tokens/{}.json", text::digest(&remote.url, 32))))
    }

    pub fn exists(&self) -> bool {
        self.0.exists()
    }

    pub fn remove(&self) -> std::io::Result<()> {
        std::fs::remove_file(&self.0)
    }

    fn failure(&self, error: impl std::fmt::Display) -> AuthError {
        AuthError::InternalError(format!("{}: {error}", self.0.display()))
    }
}

#[async_trait]
impl CredentialStore for TokenFile {
    /// A damaged file is as good as none: a new login replaces it.
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        match std::fs::read(&self.0) {
            Ok(bytes) => Ok(serde_json::from_slice::<Content>(&bytes)
                .ok()
                .map(|content| content.credentials)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(self.failure(error)),
        }
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        let (path, content) =
            (self.0.clone(), json::encode(&Content { version: FORMAT_VERSION, credentials }));
        let saving = sync::blocking(move || {
            files::write_atomically(&path, content.as_bytes(), files::PRIVATE)
        });
        saving.await.map_err(|problem| self.failure(problem))?.map_err(|error| self.failure(error))
    }

    async fn clear(&self) -> Result<(), AuthError> {
        self.remove().map_err(|error| self.failure(error))
    }

    /// A refresh token may be good for one use, so bridges take turns and read it afresh.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        let path = self.0.with_extension("lock");
        let lock = sync::blocking(move || files::lock(&path))
            .await
            .map_err(|problem| self.failure(problem))?;
        Ok(Some(CredentialRefreshGuard::new(lock.map_err(|error| self.failure(error))?)))
    }
}
