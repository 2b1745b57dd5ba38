//! Reads a description's files, from the disk or the web, and none outside its folder.

use std::io::Read;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use percent_encoding::percent_decode_str;
use reqwest::{Response, Url};
use tokio::sync::{mpsc, oneshot};

use crate::base::limits::DESCRIPTION_BYTES;
use crate::base::problem::{During, Problem, Result};
use crate::base::settings::Settings;
use crate::base::text;
use crate::config::discovery::Files;
use crate::files::grants::Grants;
use crate::os;
use crate::upstream::http::HttpError;

/// The URL at which a download ended after redirects, and its content.
pub type Download = (Url, Bytes);
/// A request to download a URL, which the blocking reader of a description sends to the async
/// runtime.
pub type DownloadRequest = (Url, oneshot::Sender<Result<Download>>);

pub struct Source {
    /// The URL of the main description, after following symbolic links and redirects.
    pub url: Url,
    downloads: mpsc::Sender<DownloadRequest>,
    /// What remains of the size limit, which covers all of the description's files together.
    bytes_left: usize,
    /// The folders that sandboxes mount, outer ones first, each with whether code may write there.
    shared: Vec<(PathBuf, bool)>,
}

impl Source {
    /// Reads the main description, and returns its text with the source for its other files. It
    /// blocks.
    pub fn open(
        url: Url,
        downloads: mpsc::Sender<DownloadRequest>,
        settings: &Settings,
    ) -> Result<(Self, String)> {
        let mut source = Self { url, downloads, bytes_left: DESCRIPTION_BYTES, shared: Vec::new() };
        let content = match file_of(&source.url) {
            Some(path) => {
                let grants = Grants::read(settings, &Files::default());
                source.shared.extend(grants.usable().map(|it| (it.path.clone(), it.write)));
                source
                    .shared
                    .extend(os::paths::real(&settings.paths.projects_dir()).map(|it| (it, true)));
                let path = os::paths::real(&path)
                    .during(text::escape_controls(&path.to_string_lossy()))?;
                source.url = Url::from_file_path(&path).unwrap_or(source.url);
                source.read_file(&path)?
            }
            None => {
                let (url, content) = source.download(&source.url)?;
                // Adopt a redirected URL only within one origin. Relative server URLs resolve
                // against it, so a redirect could otherwise choose who gets the credentials.
                if url.origin() == source.url.origin() {
                    source.url = url;
                }
                content
            }
        };
        let text = source.decode(&content)?;
        Ok((source, text))
    }

    /// Reads a file that a `$ref` names, which must lie in the description's folder. It blocks.
    pub fn read_part(&mut self, url: &Url) -> Result<String> {
        let outside = || Problem::new("it is outside the description's folder");
        if !is_beside(url, &self.url) {
            return Err(outside());
        }
        let content = match file_of(url) {
            Some(path) => {
                let path = os::paths::real(&path).map_err(|error| Problem::from_error(&error))?;
                let real = Url::from_file_path(&path).map_err(|()| outside())?;
                if !is_beside(&real, &self.url) {
                    return Err(outside());
                }
                self.read_file(&path)?
            }
            None => self.download(url)?.1,
        };
        self.decode(&content)
    }

    fn download(&self, url: &Url) -> Result<Download> {
        let (reply, answer) = oneshot::channel();
        let _ = self.downloads.blocking_send((url.clone(), reply));
        answer.blocking_recv().unwrap_or_else(|_| Err(Problem::new("nobody waits for it")))
    }

    /// Reads one of the description's files from disk. `path` must have no symbolic links in it.
    fn read_file(&self, path: &Path) -> Result<Bytes> {
        // Refuse a description that sandboxed code can edit, since the code could then choose the
        // operations and who gets the credentials.
        if let Some((folder, true)) = self.shared.iter().rfind(|(it, _)| path.starts_with(it)) {
            let cause = format!("it lies in {}, where sandboxed code may write", folder.display());
            return Err(Problem::new(cause).hint("name a copy outside that folder, or a URL"));
        }
        let metadata = path.metadata().during("it cannot be read")?;
        // Only regular files are read, since a pipe or a device could block indefinitely.
        if !metadata.is_file() {
            return Err(Problem::new("it is not a regular file"));
        }
        if metadata.len() > self.bytes_left as u64 {
            return Err(too_large());
        }
        let mut content = Vec::with_capacity(metadata.len() as usize);
        let file = std::fs::File::open(path).map(|file| file.take(self.bytes_left as u64 + 1));
        file.and_then(|mut file| file.read_to_end(&mut content)).during("it cannot be read")?;
        Ok(content.into())
    }

    fn decode(&mut self, content: &[u8]) -> Result<String> {
        let left = self.bytes_left.checked_sub(content.len());
        self.bytes_left = left.unwrap_or_default();
        left.ok_or_else(too_large)?;
        text::decode(content).ok_or_else(|| {
            Problem::new("it is not UTF-8, or UTF-16 with a byte-order mark")
                .hint("save it as UTF-8")
        })
    }
}

fn file_of(url: &Url) -> Option<PathBuf> {
    (url.scheme() == "file").then(|| url.to_file_path().ok())?
}

/// Whether `url` is in the folder of `description`, or below it.
pub fn is_beside(url: &Url, description: &Url) -> bool {
    let place =
        |url: &Url| (url.scheme().to_owned(), url.host().map(|it| it.to_owned()), url.port());
    let path = |url: &Url| percent_decode_str(url.path()).decode_utf8_lossy().into_owned();
    let (ours, theirs) = (path(description), path(url));
    let folder = &ours[..ours.rfind('/').map_or(0, |slash| slash + 1)];
    let climbs = |rest: &str| rest.split(['/', '\\']).any(|step| step == "..");
    place(url) == place(description) && theirs.strip_prefix(folder).is_some_and(|it| !climbs(it))
}

pub async fn content_of(mut response: Response) -> Result<Download> {
    if response.content_length().is_some_and(|length| length > DESCRIPTION_BYTES as u64) {
        return Err(too_large());
    }
    let mut content = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|it| HttpError::from(it).problem)? {
        content.extend_from_slice(&chunk);
        if content.len() > DESCRIPTION_BYTES {
            return Err(too_large());
        }
    }
    Ok((response.url().clone(), content.into()))
}

pub fn too_large() -> Problem {
    let limit = text::byte_size(DESCRIPTION_BYTES as u64);
    Problem::new(format!("it is over the limit of {limit} for a description"))
        .hint("use a copy with fewer operations, or one whose references are not expanded")
}
