//! Decides which base URL each operation is sent to, and which origins get the credentials.

use reqwest::Url;

use super::document::{Document, Version, quoted};
use super::node::Node;
use crate::base::problem::{Problem, Result};
use crate::config::discovery::OpenApi;

const NAME_IT: &str = "give its entry a \"baseUrl\"";

/// The origins that get the entry's headers.
#[derive(Clone)]
pub struct Trusted(Vec<String>);

impl Trusted {
    /// Returns the origins that the entry itself names, in `baseUrl` and `credentialHosts`.
    pub fn by(entry: &OpenApi) -> Self {
        let mut trusted = Self(entry.credential_origins.clone());
        base_url(entry).iter().for_each(|base| trusted.add(base));
        trusted
    }

    pub fn add(&mut self, url: &Url) {
        self.0.push(url.origin().ascii_serialization());
    }

    pub fn covers(&self, url: &Url) -> bool {
        self.0.contains(&url.origin().ascii_serialization())
    }
}

fn base_url(entry: &OpenApi) -> Option<Url> {
    Url::parse(entry.base_url.as_ref()?).ok()
}

pub struct Servers<'a> {
    /// The API's default base URL. An error here affects only operations that name no server of
    /// their own.
    pub base: Result<Url>,
    entry: &'a OpenApi,
    description: &'a Url,
}

impl<'a> Servers<'a> {
    pub fn new(document: &Document<'_>, entry: &'a OpenApi, description: &'a Url) -> Self {
        let declared = || match (document.version, document.root.get("servers").items()) {
            (Version::Swagger2, _) => {
                absolute(&swagger_server(document.root, description), description)
            }
            (_, []) => absolute("/", description),
            (_, [first, ..]) => absolute(&filled_in(first)?, description),
        };
        Self { base: base_url(entry).map_or_else(declared, Ok), entry, description }
    }

    /// Returns an operation's base URL. `overrides` are the `servers` of the operation, then those
    /// of its path.
    pub fn choose(&self, overrides: [&Node<'_>; 2]) -> Result<Url> {
        let Some(own) = overrides.iter().find_map(|servers| servers.items().first()) else {
            return self.base.clone();
        };
        let own = filled_in(own).and_then(|url| absolute(&url, self.description));
        let is_named = |url: &Url| Trusted(self.entry.credential_origins.clone()).covers(url);
        if self.entry.base_url.is_none() || own.as_ref().is_ok_and(is_named) {
            own
        } else {
            self.base.clone()
        }
    }
}

fn filled_in(server: &Node<'_>) -> Result<String> {
    let mut url = server.get("url").text().unwrap_or_default().trim().to_owned();
    for (name, variable) in server.get("variables").members() {
        // Skip a default that itself has a variable, since repeated replacement could multiply the
        // text.
        if let Some(default) = variable.get("default").scalar().filter(|it| !it.contains('{')) {
            url = url.replace(&format!("{{{name}}}"), &default);
        }
    }
    if url.contains('{') {
        let cause = format!("its server {} has a variable with no default", quoted(&url));
        return Err(Problem::new(cause).hint(NAME_IT));
    }
    Ok(if url.is_empty() { "/".to_owned() } else { url })
}

fn swagger_server(root: &Node<'_>, description: &Url) -> String {
    let path =
        format!("/{}", root.get("basePath").text().unwrap_or_default().trim_start_matches('/'));
    let Some(host) = root.get("host").text().filter(|host| !host.is_empty()) else { return path };
    let schemes: Vec<_> = root.get("schemes").items().iter().filter_map(Node::text).collect();
    let is_plain = match schemes[..] {
        [] => description.scheme() == "http",
        _ => !schemes.contains(&"https"),
    };
    format!("{}://{host}{path}", if is_plain { "http" } else { "https" })
}

fn absolute(server: &str, description: &Url) -> Result<Url> {
    let url = description.join(server).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| {
        Problem::new(format!("its server {} is not a whole HTTP address", quoted(server)))
            .hint(NAME_IT)
    })
}
