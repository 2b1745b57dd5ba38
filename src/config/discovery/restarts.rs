//! The user's requests to restart servers, which reach running bridges through a watched file.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::files::Files;
use crate::base::problem::{During, Result};
use crate::base::request::random_id;
use crate::base::settings::Settings;
use crate::base::{files, json};

const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Restarts {
    version: u32,
    /// For each server, an ID that is new with each request.
    servers: BTreeMap<String, String>,
}

impl Restarts {
    /// A damaged file holds no request, and the next request replaces it.
    pub fn read(settings: &Settings, files: &Files) -> Self {
        let text = files.text(&settings.restarts_path()).unwrap_or_default();
        serde_json::from_str(&text).unwrap_or_default()
    }

    pub fn request(server: &str, settings: &Settings) -> Result<()> {
        let path = settings.restarts_path();
        let _lock = files::lock(&path.with_extension("lock")).during(path.display())?;
        let mut restarts =
            Self { version: FORMAT_VERSION, ..Self::read(settings, &Files::default()) };
        restarts.servers.insert(server.to_owned(), random_id());
        files::write_atomically(&path, json::encode(&restarts).as_bytes(), files::PRIVATE)
            .during(path.display())
    }

    pub fn since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a String> {
        let new = self.servers.iter().filter(|(name, id)| earlier.servers.get(*name) != Some(id));
        new.map(|(name, _)| name)
    }
}
