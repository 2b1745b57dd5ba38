//! How the users of `serve` share a server: one instance for all, or one each with their own
//! secrets.

use serde_json::Value;

use super::definition::{Definition, Endpoint, Sharing};
use super::own_secrets::OwnSecrets;
use crate::base::problem::{Problem, Result};
use crate::base::secrets::credentials::Finder;
use crate::base::secrets::{Secrets, Source};
use crate::base::settings::Settings;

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
        let (mut own, stored) = (self.clone(), OwnSecrets::of(&member.paths));
        for variable in &self.launch.sharing.per_user {
            let missing = || {
                let page = member.principal.server_page(&self.name).unwrap_or_default();
                let why = match stored.were_for_another(self) {
                    true => " again, since its program or address has changed",
                    false => "",
                };
                Problem::new(format!("it needs the user's own {variable}{why}"))
                    .hint(format!("the user can set it at {page}"))
            };
            let value = stored.read(self)?.remove(variable).ok_or_else(missing)?;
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
