//! How the users of `serve` share a server: one instance for all, or one each with their own
//! secrets.

use std::collections::BTreeMap;

use serde_json::Value;

use super::definition::{Definition, Endpoint, Sharing};
use crate::base::problem::{Problem, Result};
use crate::base::records::RecordFolder;
use crate::base::secrets::credentials::Finder;
use crate::base::secrets::{Secrets, Source};
use crate::base::settings::{Paths, Settings};
use crate::base::text;

const LONGEST_SECRET: usize = 8192;

pub(super) fn placeholder(variable: &str) -> String {
    format!("${{{variable}}}")
}

impl Sharing {
    pub(super) fn of(entry: &Value) -> Result<Self, String> {
        let is_shared = serde_json::from_value::<Option<bool>>(entry["shared"].clone());
        let per_user = serde_json::from_value::<Option<_>>(entry["perUser"].clone());
        let sharing = Self {
            is_shared: is_shared.map_err(|_| "\"shared\" must be true or false")?.unwrap_or(false),
            per_user: per_user
                .map_err(|_| "\"perUser\" must be a list of variables' names")?
                .unwrap_or_default(),
        };
        if sharing.is_shared && !sharing.per_user.is_empty() {
            return Err("a \"shared\" server cannot have \"perUser\" secrets".to_owned());
        }
        Ok(sharing)
    }

    /// Checks that each `perUser` variable appears only in `env` or `headers`. In an argument or a
    /// URL, a user's value could choose what runs, or where credentials go.
    pub(super) fn check_places(&self, endpoint: &Endpoint) -> Result<(), String> {
        let mut rest = endpoint.clone();
        let settable: String = rest.settable_values().into_iter().map(std::mem::take).collect();
        for variable in &self.per_user {
            let placeholder = placeholder(variable);
            if format!("{rest:?}").contains(&placeholder) || !settable.contains(&placeholder) {
                return Err(format!(
                    "{placeholder} is per user, so it must be in \"env\" or \"headers\", and nowhere else"
                ));
            }
        }
        Ok(())
    }
}

impl Endpoint {
    fn settable_values(&mut self) -> Vec<&mut String> {
        match self {
            Self::Local(local) => local.env.values_mut().flatten().collect(),
            Self::Remote(remote) => remote.headers.values_mut().collect(),
            Self::OpenApi(api) => api.headers.values_mut().collect(),
            Self::Unusable(_) => Vec::new(),
        }
    }
}

/// One user's values for `perUser` variables, by server and variable. Its methods do blocking file
/// I/O.
pub struct OwnSecrets(RecordFolder<BTreeMap<String, String>>);

impl OwnSecrets {
    pub fn of(paths: &Paths) -> Self {
        Self(RecordFolder::new(paths.state_dir.join("secrets")))
    }

    pub fn read(&self, server: &str) -> Result<BTreeMap<String, String>> {
        Ok(self.0.read(&text::digest(server, 32))?.unwrap_or_default())
    }

    /// Stores a user's value for a server's variable. An empty value deletes the stored one.
    pub fn set(&self, server: &str, variable: &str, value: &str) -> Result<()> {
        if value.len() > LONGEST_SECRET || value.contains(char::is_control) {
            let hint = format!("paste it as one line of at most {LONGEST_SECRET} bytes");
            return Err(Problem::new(format!("that cannot be the value of {variable}")).hint(hint));
        }
        let _lock = self.0.lock()?;
        let mut values = self.read(server)?;
        values.insert(variable.to_owned(), value.to_owned());
        values.retain(|_, value| !value.is_empty());
        self.0.write(&text::digest(server, 32), &values)
    }
}

impl Definition {
    /// Returns this definition with one user's secrets filled in, or marked unusable if one is
    /// missing. This does blocking file I/O.
    pub(super) fn for_member(&self, member: &Settings) -> Self {
        self.with_own_secrets(member).unwrap_or_else(|problem| {
            let mut unusable = self.clone();
            unusable.launch.endpoint = Endpoint::Unusable(problem);
            unusable
        })
    }

    fn with_own_secrets(&self, member: &Settings) -> Result<Self> {
        let mut own = self.clone();
        for variable in &self.launch.sharing.per_user {
            let missing = || {
                let page = member.principal.server_page(&self.name).unwrap_or_default();
                Problem::new(format!("it needs the user's own {variable}"))
                    .hint(format!("the user can set it at {page}"))
            };
            let value = OwnSecrets::of(&member.paths)
                .read(&self.name)?
                .remove(variable)
                .ok_or_else(missing)?;
            let mut finder = Finder::default();
            finder.stored(variable, &value);
            let source = Source::Stored { server: self.name.clone(), variable: variable.clone() };
            Secrets::of(member).remember(source, finder.finish());
            for text in own.launch.endpoint.settable_values() {
                *text = text.replace(&placeholder(variable), &value);
            }
        }
        Ok(own)
    }
}
