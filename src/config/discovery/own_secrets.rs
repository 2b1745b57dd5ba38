//! The values that one user of `serve` has stored for servers' `perUser` variables. Each goes only
//! to the program or address that it was stored for, whatever has that server's name later.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::definition::{Definition, Endpoint, Local};
use crate::base::problem::{Problem, Result};
use crate::base::records::RecordFolder;
use crate::base::secrets::credentials::looks_secret;
use crate::base::settings::Paths;
use crate::base::{json, text};

const LONGEST_SECRET: usize = 8192;
/// How long secrets outlast their server, so that a mistake in an edit does not lose them.
const KEPT_UNUSED: SignedDuration = SignedDuration::from_hours(7 * 24);

/// The parts of a variable's name which say that its value is where requests go.
#[rustfmt::skip]
const ADDRESS_WORDS: &[&str] = &[
    "ADDR", "BASE", "DOMAIN", "ENDPOINT", "HOST", "INSTANCE", "ORIGIN", "SERVER", "SITE", "URI", "URL",
];

type Values = BTreeMap<String, String>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Record {
    recipient: String,
    values: Values,
    /// When the server was first found to be gone or replaced.
    unused_since: Option<Timestamp>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Stored {
    Current(Record),
    /// Earlier versions stored the values alone.
    WithoutRecipient(Values),
}

/// Returns a digest of what receives an entry's secrets. It leaves out what changes while the
/// server stays the same, such as a package's version or a log level.
pub(super) fn recipient(endpoint: &Endpoint) -> String {
    let identity = match endpoint {
        Endpoint::Local(Local { command, args, env, cwd, .. }) => {
            let args = Vec::from_iter(args.iter().map(|it| without_version(it)));
            let addresses = env.iter().filter(|(name, value)| is_address(name, value.as_deref()));
            let addresses = Vec::from_iter(addresses);
            json::encode(&(command, args, addresses, cwd.as_ref().map(|it| it.to_string_lossy())))
        }
        Endpoint::Remote(remote) => without_keys(&remote.url),
        Endpoint::OpenApi(api) => {
            let address = without_keys(api.base_url.as_ref().unwrap_or(&api.location));
            json::encode(&(address, &api.credential_origins))
        }
        Endpoint::Unusable(_) => String::new(),
    };
    text::digest(identity, 16)
}

fn is_address(variable: &str, value: Option<&str>) -> bool {
    let variable = variable.to_uppercase();
    ADDRESS_WORDS.iter().any(|word| variable.contains(word))
        || value.is_some_and(|value| value.contains("://"))
}

/// Removes the operator's own keys from a URL's query. The rest may choose an account or a project.
fn without_keys(url: &str) -> String {
    let is_a_key = |part: &&str| part.split_once('=').is_some_and(|(name, _)| looks_secret(name));
    Vec::from_iter(url.split(['?', '&']).filter(|part| !is_a_key(part))).join("&")
}

/// Removes the version from an argument such as `server@1.2.0` or `server==1.2.0`.
fn without_version(argument: &str) -> &str {
    let is_version = |text: &str| {
        let numbers = Vec::from_iter(text.split('.'));
        text == "latest" || numbers.len() <= 3 && numbers.iter().all(|it| it.parse::<u32>().is_ok())
    };
    match argument.rsplit_once('@').or_else(|| argument.rsplit_once("==")) {
        Some((package, version)) if is_version(version) => package,
        _ => argument,
    }
}

fn id_of(server: &Definition) -> String {
    text::digest(&server.name, 32)
}

/// One user's stored secrets. Its methods do blocking file I/O.
pub struct OwnSecrets(RecordFolder<Stored>);

impl OwnSecrets {
    pub fn of(paths: &Paths) -> Self {
        Self(RecordFolder::new(paths.state_dir.join("secrets")))
    }

    /// Returns the values that were stored for this very server, by variable.
    pub fn read(&self, server: &Definition) -> Result<Values> {
        Ok(match self.0.read(&id_of(server))? {
            Some(Stored::Current(record)) if record.recipient == server.recipient => record.values,
            Some(Stored::WithoutRecipient(values)) => values,
            Some(Stored::Current(_)) | None => Values::new(),
        })
    }

    /// Whether there are values that were stored for another server of this name.
    pub(super) fn were_for_another(&self, server: &Definition) -> bool {
        let stored = self.0.read(&id_of(server));
        matches!(stored, Ok(Some(Stored::Current(it))) if it.recipient != server.recipient)
    }

    /// Stores a user's values for some of a server's variables, all or none. `None` deletes one.
    pub fn set(&self, server: &Definition, changes: &[(String, Option<String>)]) -> Result<()> {
        let _lock = self.0.lock()?;
        let mut values = self.read(server)?;
        for (variable, value) in changes {
            match value {
                _ if !server.launch.sharing.per_user.contains(variable) => {
                    return Err(Problem::new("that is not one of this server's per-user secrets"));
                }
                Some(value) if value.len() > LONGEST_SECRET || value.contains(char::is_control) => {
                    let hint = format!("paste it as one line of at most {LONGEST_SECRET} bytes");
                    return Err(
                        Problem::new(format!("that cannot be the value of {variable}")).hint(hint)
                    );
                }
                Some(value) => values.insert(variable.clone(), value.clone()),
                None => values.remove(variable),
            };
        }
        let record = Record { recipient: server.recipient.clone(), values, unused_since: None };
        self.0.write(&id_of(server), &Stored::Current(record))
    }

    /// Ties the secrets of earlier versions to today's `servers`, and deletes those that no server
    /// has been able to use for a week.
    pub fn review<'a>(&self, servers: impl Iterator<Item = &'a Definition>) -> Result<()> {
        let ids = self.0.ids();
        if ids.is_empty() {
            return Ok(());
        }
        let (_lock, now) = (self.0.lock()?, Timestamp::now());
        let servers = servers.filter(|server| !server.recipient.is_empty());
        let recipients: HashMap<_, _> = servers.map(|it| (id_of(it), &it.recipient)).collect();
        for id in ids {
            let Some(stored) = self.0.read(&id)? else { continue };
            let current = recipients.get(&id).copied();
            let mut record = match &stored {
                Stored::Current(record) => record.clone(),
                Stored::WithoutRecipient(values) => Record {
                    recipient: current.map_or("unknown", String::as_str).to_owned(),
                    values: values.clone(),
                    unused_since: None,
                },
            };
            let is_used = current == Some(&record.recipient);
            record.unused_since = (!is_used).then(|| record.unused_since.unwrap_or(now));
            let has_expired =
                record.unused_since.is_some_and(|it| now.duration_since(it) > KEPT_UNUSED);
            let reviewed = Stored::Current(record);
            if has_expired {
                self.0.remove(&id)?;
            } else if reviewed != stored {
                self.0.write(&id, &reviewed)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_known_by_its_name_or_its_form_and_keeps_its_query() {
        for name in ["API_BASE", "JIRA_DOMAIN", "db_uri", "GITLAB_HOST"] {
            assert!(is_address(name, Some("one.example")), "{name}");
        }
        assert!(is_address("TARGET", Some("https://one.example")));
        assert!(!is_address("LOG_LEVEL", Some("debug")));
        let of = |query: &str| without_keys(&format!("https://one.example/mcp?{query}"));
        assert_eq!(of("project=a&api_key=1"), of("api_key=2&project=a"));
        assert_ne!(of("project=a"), of("project=b"));
    }
}
