//! A remote server's OAuth tokens on disk: private, and shared by every bridge of the user.

use std::fs;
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
    /// The name of the entry that logged in, if it is known.
    entry: Option<String>,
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
            entry: None,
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

/// Where an entry's login is stored. A URL's only login is named after the URL, so that it outlasts
/// a renaming of the entry. Once a URL has several entries, or logins under several names, these
/// may be different accounts, and each login is named after its entry too. No login is named after
/// an entry alone, because a server that took another's name would get that one's token.
#[derive(Clone)]
pub struct TokenFile {
    directory: PathBuf,
    url_digest: String,
    entry: String,
}

/// The lock that allows changing a token file. A refresh token may work only once, so bridges must
/// refresh one at a time.
pub struct LockedTokens<'a> {
    file: &'a TokenFile,
    _lock: FileLock,
}

impl TokenFile {
    pub fn of(server: &str, remote: &Remote, paths: &Paths) -> Self {
        Self {
            directory: paths.state_dir.join("tokens"),
            url_digest: text::digest(&remote.url, 32),
            entry: server.to_owned(),
        }
    }

    fn url_path(&self) -> PathBuf {
        self.directory.join(format!("{}.json", self.url_digest))
    }

    fn entry_path(&self, entry: &str) -> PathBuf {
        self.directory.join(format!("{}-{}.json", self.url_digest, text::digest(entry, 32)))
    }

    /// Returns the entry's own file if it has one, and otherwise the URL's. It blocks.
    fn path_in_use(&self) -> PathBuf {
        Some(self.entry_path(&self.entry)).filter(|it| it.exists()).unwrap_or(self.url_path())
    }

    /// All logins at one URL share a lock, since a login may move from one file to another.
    fn lock(&self) -> io::Result<FileLock> {
        FileLock::exclusive(&self.url_path().with_extension("lock"))
    }

    pub fn exists(&self) -> bool {
        self.path_in_use().exists()
    }

    /// Deletes every login that the entry could use, since it must not go on as another account.
    /// It first waits for any refresh in progress, which would recreate the file.
    pub fn remove(&self) -> io::Result<()> {
        let _turn = self.lock();
        let paths = [self.url_path(), self.entry_path(&self.entry)];
        paths.iter().filter(|it| it.exists()).try_for_each(fs::remove_file)
    }

    pub async fn load(&self) -> Result<Option<Stored>> {
        let file = self.clone();
        let loading = sync::blocking(move || {
            let path = file.path_in_use();
            read(&path).during(format_args!("cannot read {}", path.display()))
        });
        loading.await?
    }

    pub async fn turn(&self) -> Result<LockedTokens<'_>> {
        Ok(LockedTokens { file: self, _lock: self.change(Self::lock).await? })
    }

    /// Returns the file for a new login. If that is the entry's own, the login in the URL's file
    /// moves to the file of the entry that made it, so that no third entry can use it. It blocks.
    fn make_place_for_a_login(&self, shares_its_url: bool) -> io::Result<PathBuf> {
        let earlier_entry = read(&self.url_path())?.and_then(|it| it.entry);
        let is_second = earlier_entry.as_ref().is_some_and(|it| *it != self.entry);
        let start_of_entry_files = format!("{}-", self.url_digest);
        let has_entry_files = fs::read_dir(&self.directory)?
            .flatten()
            .any(|it| it.file_name().to_string_lossy().starts_with(&start_of_entry_files));
        if !(shares_its_url || is_second || has_entry_files) {
            return Ok(self.url_path());
        }
        if let Some(entry) = earlier_entry {
            fs::rename(self.url_path(), self.entry_path(&entry))?;
        }
        Ok(self.entry_path(&self.entry))
    }

    async fn change<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let file = self.clone();
        let changing = sync::blocking(move || {
            work(&file)
                .during(format_args!("cannot store its login in {}", file.path_in_use().display()))
        });
        changing.await?.map_err(|it| it.hint("make that folder writable, or free some disk space"))
    }
}

impl LockedTokens<'_> {
    /// Replaces the login that the entry uses.
    pub async fn save(&self, stored: &Stored) -> Result<()> {
        self.write(stored, |file| Ok(file.path_in_use())).await
    }

    /// Stores a login that the entry has just made. `shares_its_url` says whether another
    /// configured entry has the same URL.
    pub async fn save_new(&self, mut stored: Stored, shares_its_url: bool) -> Result<()> {
        stored.entry = Some(self.file.entry.clone());
        self.write(&stored, move |file| file.make_place_for_a_login(shares_its_url)).await
    }

    async fn write(
        &self,
        stored: &Stored,
        path: impl FnOnce(&TokenFile) -> io::Result<PathBuf> + Send + 'static,
    ) -> Result<()> {
        let content = json::encode_bytes(stored);
        self.file
            .change(move |file| files::write_atomically(&path(file)?, &content, files::PRIVATE))
            .await
    }
}

/// Reads a token file. A damaged one counts as no login, so that a new login replaces it.
fn read(path: &Path) -> io::Result<Option<Stored>> {
    match fs::read(path) {
        Ok(bytes) => Ok(serde_json::from_slice(&bytes).ok()),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}
