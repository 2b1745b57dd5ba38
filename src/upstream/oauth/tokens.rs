//! A remote server's OAuth tokens on disk: private, and shared by every bridge of the user.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use oauth2::TokenResponse;
use rmcp::transport::StoredCredentials;
use serde::{Deserialize, Serialize};

use crate::base::file_lock::FileLock;
use crate::base::problem::{During, Result};
use crate::base::settings::Paths;
use crate::base::{files, json, sync, text};
use crate::config::discovery::Remote;

const FORMAT_VERSION: u32 = 1;
/// A token is refreshed this long before it expires, or half-way through its life if that is short.
const MARGIN_SECONDS: u64 = 30;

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
    /// Whether the latest refresh was refused.
    #[serde(default)]
    pub is_refused: bool,
}

impl Stored {
    pub fn new(credentials: StoredCredentials) -> Self {
        Self {
            version: FORMAT_VERSION,
            credentials,
            client_secret: None,
            challenge: None,
            wanted_scopes: Vec::new(),
            is_refused: false,
        }
    }

    /// Returns the access token, unless it is about to expire.
    pub fn fresh_token(&self) -> Option<&str> {
        let StoredCredentials { token_response, token_received_at, .. } = &self.credentials;
        let (tokens, now) =
            (token_response.as_ref()?, jiff::Timestamp::now().as_second().unsigned_abs());
        let age = token_received_at.map(|received| now.saturating_sub(received));
        let lifetime = tokens.expires_in().map(|lifetime| lifetime.as_secs());
        let is_stale = age
            .zip(lifetime)
            .is_some_and(|(age, lifetime)| age >= lifetime - MARGIN_SECONDS.min(lifetime / 2));
        (!is_stale).then(|| tokens.access_token().secret().as_str())
    }

    /// Whether only a new login can give a token that works, as far as is known.
    pub fn has_expired(&self) -> bool {
        let can_refresh =
            self.credentials.token_response.as_ref().is_some_and(|it| it.refresh_token().is_some());
        self.is_refused || (self.fresh_token().is_none() && !can_refresh)
    }
}

pub struct TokenFile(PathBuf);

/// The lock that allows changing a token file. A refresh token may work only once, so bridges must
/// refresh one at a time.
pub struct LockedTokens<'a> {
    file: &'a TokenFile,
    _lock: FileLock,
}

impl TokenFile {
    /// Returns a server's token file. It is named after the URL and the account, so that a server
    /// which takes another's name does not get that one's token.
    pub fn of(remote: &Remote, paths: &Paths) -> Self {
        Self(paths.state_dir.join(format!("tokens/{}.json", text::digest(remote.login_key(), 32))))
    }

    pub fn exists(&self) -> bool {
        self.0.exists()
    }

    /// Deletes the token file, first waiting for any refresh in progress, which would recreate it.
    pub fn remove(&self) -> io::Result<()> {
        let _turn = FileLock::exclusive(&self.0.with_extension("lock"));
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
        let lock = self.change(|path| FileLock::exclusive(&path.with_extension("lock"))).await?;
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
