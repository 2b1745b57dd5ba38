//! Which delivery of a name a link means. A name is free again once its file has been deleted, and
//! every user has their own.

use std::fs::File;
use std::io::{self, Seek};

use jiff::Timestamp;
use percent_encoding::utf8_percent_encode;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::ESCAPED_IN_A_LINK;

const DIGEST_CHARS: usize = 16;

/// The query of a download's address. An empty one means whichever file has the name now.
#[derive(Default, Serialize, Deserialize)]
pub struct Version {
    pub digest: Option<String>,
    /// When the file was delivered, for a record that has no digest.
    pub delivered: Option<Timestamp>,
}

pub(super) fn digest_of(hasher: Sha256) -> String {
    format!("{:x}", hasher.finalize())[..DIGEST_CHARS].to_owned()
}

impl Version {
    pub fn with_digest(digest: Option<String>) -> Self {
        Self { digest, delivered: None }
    }

    /// Returns the path and query at which the console serves this version of the file `name`.
    pub fn address(&self, name: &str) -> String {
        let (name, query) =
            (utf8_percent_encode(name, ESCAPED_IN_A_LINK), serde_urlencoded::to_string(self));
        format!("/files/{name}?{}", query.unwrap_or_default()).trim_end_matches('?').to_owned()
    }

    /// This reads the file, and leaves it at its start.
    pub(super) fn is_in(&self, mut file: &File) -> io::Result<bool> {
        let Some(digest) = &self.digest else {
            let modified = Timestamp::try_from(file.metadata()?.modified()?).ok();
            return Ok(self.delivered.is_none_or(|it| {
                modified.is_some_and(|at| at.as_millisecond() <= it.as_millisecond())
            }));
        };
        let mut hasher = Sha256::new();
        io::copy(&mut file, &mut hasher).and_then(|_| file.rewind())?;
        Ok(digest_of(hasher) == *digest)
    }
}
