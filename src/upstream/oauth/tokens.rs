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
use crate::config::discovery::{Definition, Discovery, Endpoint, Remote};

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

/// Where an entry's login is stored. Both names include the URL, so that a server which takes
/// another's name does not get that one's token.
#[derive(Clone)]
pub struct TokenFile {
    /// The login of every entry at this URL that has none of its own. It outlasts a renaming.
    of_the_url: PathBuf,
    of_the_entry: PathBuf,
}

/// Whom a new login is stored for.
#[derive(Clone, Copy)]
pub enum LoginOwner {
    Url,
    Entry,
}

impl LoginOwner {
    /// Entries with one URL may be different accounts, so none may replace or get another's login.
    pub fn of(server: &str, remote: &Remote, discovery: &Discovery) -> Self {
        let shares_the_url = |other: &Definition| matches!(&other.launch.endpoint, Endpoint::Remote(it) if it.url == remote.url && it.may_need_login());
        let mut others = discovery.servers.iter().filter(|(name, _)| *name != server);
        if others.any(|(_, other)| shares_the_url(other)) { Self::Entry } else { Self::Url }
    }
}

/// The lock that allows changing a token file. A refresh token may work only once, so bridges must
/// refresh one at a time.
pub struct LockedTokens<'a> {
    file: &'a TokenFile,
    _lock: FileLock,
}

impl TokenFile {
    pub fn of(server: &str, remote: &Remote, paths: &Paths) -> Self {
        let path =
            |key: &str| paths.state_dir.join(format!("tokens/{}.json", text::digest(key, 32)));
        Self {
            of_the_url: path(&remote.url),
            of_the_entry: path(&format!("{}\0{server}", remote.url)),
        }
    }

    /// Returns the file that the entry uses. This does blocking file I/O.
    fn in_use(&self) -> &Path {
        if self.of_the_entry.exists() { &self.of_the_entry } else { &self.of_the_url }
    }

    /// All logins at one URL share a lock, since an entry may move from the one file to the other.
    fn lock(&self) -> io::Result<FileLock> {
        FileLock::exclusive(&self.of_the_url.with_extension("lock"))
    }

    pub fn exists(&self) -> bool {
        self.in_use().exists()
    }

    /// Deletes every login that the entry could use, since it must not go on as another account.
    /// It first waits for any refresh in progress, which would recreate the file.
    pub fn remove(&self) -> io::Result<()> {
        let _turn = self.lock();
        let mut stored =
            [&self.of_the_url, &self.of_the_entry].into_iter().filter(|it| it.exists());
        stored.try_for_each(std::fs::remove_file)
    }

    /// Reads the stored login. A damaged file counts as no login, so that a new login replaces it.
    pub async fn load(&self) -> Result<Option<Stored>> {
        let file = self.clone();
        sync::blocking(move || {
            let path = file.in_use();
            match std::fs::read(path) {
                Ok(bytes) => Ok(serde_json::from_slice(&bytes).ok()),
                Err(error)
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
                {
                    Ok(None)
                }
                Err(error) => Err(error).during(format_args!("cannot read {}", path.display())),
            }
        })
        .await?
    }

    pub async fn turn(&self) -> Result<LockedTokens<'_>> {
        Ok(LockedTokens { file: self, _lock: self.change(Self::lock).await? })
    }

    async fn change<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let file = self.clone();
        let changing = sync::blocking(move || {
            work(&file)
                .during(format_args!("cannot store its login in {}", file.in_use().display()))
        });
        changing.await?.map_err(|it| it.hint("make that folder writable, or free some disk space"))
    }
}

impl LockedTokens<'_> {
    /// Replaces the login that the entry uses.
    pub async fn save(&self, stored: &Stored) -> Result<()> {
        self.write(stored, TokenFile::in_use).await
    }

    pub async fn save_new(&self, stored: &Stored, owner: LoginOwner) -> Result<()> {
        match owner {
            // An entry that already has a file of its own keeps it, since it reads no other.
            LoginOwner::Url => self.save(stored).await,
            LoginOwner::Entry => self.write(stored, |file| &file.of_the_entry).await,
        }
    }

    async fn write(&self, stored: &Stored, path: fn(&TokenFile) -> &Path) -> Result<()> {
        let content = json::encode_bytes(stored);
        self.file
            .change(move |file| files::write_atomically(path(file), &content, files::PRIVATE))
            .await
    }
}
