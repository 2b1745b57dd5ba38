//! A server as its configuration defines it, whichever client's dialect it was written in.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use super::confinement::Confinement;
use super::tool_filter::{AskRules, ToolFilter};
use crate::base::problem::Problem;
use crate::base::secrets::credentials::{Finder, is_secret_header, looks_secret};
use crate::base::settings::Environment;
use crate::base::{json, text};
use crate::os::process::ESSENTIAL_VARIABLES;

/// An environment variable set for every server, so that a bridge which is started as a server
/// through a wrapper script knows not to load servers itself.
pub const NESTING_MARKER: &str = "MCP_BRIDGE_NESTED";

#[derive(Debug, Clone, PartialEq)]
pub struct Definition {
    pub name: String,
    pub description: String,
    pub source: PathBuf,
    pub launch: Launch,
    pub ask_rules: AskRules,
    /// The names of the environment variables that the server's entry uses, whether or not they are
    /// set.
    pub variables: BTreeSet<String>,
    /// Those of `variables` that have neither a value nor a default.
    pub unset_variables: BTreeSet<String>,
    /// For an entry with `perUser` secrets, a digest of the program or address that gets them.
    pub recipient: String,
    /// A digest of the entry as it is written, which is the same whatever a bridge's variables are.
    pub entry_digest: String,
}

/// The part of a definition whose change restarts the server.
#[derive(Debug, Clone, PartialEq)]
pub struct Launch {
    pub endpoint: Endpoint,
    pub tool_filter: ToolFilter,
    pub startup_timeout: Option<Duration>,
    pub call_timeout: Option<Duration>,
    pub roots: RootsChoice,
    /// The most calls that the server may have in progress at once, if its entry sets a limit.
    pub concurrency: Option<NonZeroU16>,
    pub sharing: Sharing,
}

/// How a server is shared among users. Only `serve` reads this.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Sharing {
    pub is_shared: bool,
    /// The variables that each user sets for themselves. The definition holds placeholders for them
    /// until a user's values are filled in.
    pub per_user: Vec<String>,
}

/// Which folders a server is told to work in.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum RootsChoice {
    /// The server gets the client's roots, unless its arguments name a folder.
    #[default]
    Automatic,
    OfTheClient,
    Withheld,
    Listed(Vec<String>),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Endpoint {
    Local(Local),
    Remote(Remote),
    OpenApi(OpenApi),
    /// The server is listed, but any use of it fails with this error.
    Unusable(Problem),
}

#[derive(Clone, PartialEq)]
pub struct Local {
    pub command: String,
    pub args: Vec<String>,
    /// The entry's environment variables. A value of `None` unsets an inherited variable.
    pub env: BTreeMap<String, Option<String>>,
    pub inherit: Inherit,
    pub cwd: Option<PathBuf>,
    pub confinement: Option<Confinement>,
}

/// This text names a server's stored tools and shapes, which its confinement does not change.
impl fmt::Debug for Local {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, args, env, inherit, cwd, confinement: _ } = self;
        let mut text = formatter.debug_struct("Local");
        text.field("command", command).field("args", args).field("env", env);
        text.field("inherit", inherit).field("cwd", cwd).finish()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Remote {
    pub url: String,
    pub headers: BTreeMap<String, String>,
    /// A shell command that prints more headers as JSON.
    pub headers_helper: Option<String>,
    /// Whether to try HTTP+SSE before Streamable HTTP. The other is tried if the first fails.
    pub prefers_sse: bool,
    /// The OAuth client's settings, or `None` if the entry switches OAuth off.
    pub oauth: Option<OAuthClient>,
}

/// An HTTP API that is defined by an OpenAPI description.
#[derive(Debug, Clone, PartialEq, serde::Serialize)]
pub struct OpenApi {
    /// The `http`, `https` or `file` URL of the OpenAPI description.
    pub location: String,
    pub base_url: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub headers_helper: Option<String>,
    /// The origins that get the headers, besides that of the base URL.
    pub credential_origins: Vec<String>,
    /// Whether the user vouches that GET and HEAD only read.
    pub has_safe_gets: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct OAuthClient {
    /// The registered client ID. Without one, the bridge registers itself dynamically.
    pub id: Option<String>,
    pub secret: Option<String>,
    pub scope: Option<String>,
    /// The local port for the login's redirect, or zero for any free port.
    pub callback_port: u16,
    /// The exact redirect URI that the client was registered with, if the entry gives one.
    pub redirect_uri: Option<String>,
}

impl Remote {
    /// Whether the entry has no credential of its own, and so may use a login.
    pub fn may_need_login(&self) -> bool {
        let has_a_key = self.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"));
        self.oauth.is_some() && self.headers_helper.is_none() && !has_a_key
    }
}

impl Definition {
    pub fn confinement(&self) -> Option<&Confinement> {
        let Endpoint::Local(local) = &self.launch.endpoint else { return None };
        local.confinement.as_ref()
    }

    /// Returns a digest that changes whenever the entry names a different server or other
    /// credentials. It is computed from secrets, so it must be kept private.
    pub fn fingerprint(&self, ours: &Environment) -> String {
        let identity = match &self.launch.endpoint {
            Endpoint::Local(local @ Local { command, args, env, .. }) => {
                json::encode(&(command, args, env, local.directory(ours).to_string_lossy()))
            }
            Endpoint::Remote(Remote { url, headers, headers_helper, .. }) => {
                json::encode(&(url, headers, headers_helper))
            }
            Endpoint::OpenApi(api) => json::encode(api),
            Endpoint::Unusable(_) => String::new(),
        };
        text::digest(identity, 16)
    }

    /// Returns the secrets in this entry, which redaction must hide.
    pub fn secrets(&self) -> Vec<String> {
        let mut finder = Finder::default();
        let (headers, helper) = match &self.launch.endpoint {
            Endpoint::Local(Local { command, args, env, .. }) => {
                finder.command_line(command, args);
                for (name, value) in env {
                    finder.variable(name, value.as_deref().unwrap_or_default());
                }
                return finder.finish();
            }
            Endpoint::Remote(Remote { url, headers, headers_helper, oauth, .. }) => {
                finder.private_url(url);
                oauth.iter().flat_map(|it| &it.secret).for_each(|it| finder.credential(it));
                (headers, headers_helper)
            }
            Endpoint::OpenApi(api) => {
                api.base_url.iter().chain([&api.location]).for_each(|url| finder.text(url));
                (&api.headers, &api.headers_helper)
            }
            Endpoint::Unusable(_) => return Vec::new(),
        };
        headers.iter().for_each(|(name, value)| finder.header(name, value));
        helper.iter().for_each(|command| finder.text(command));
        finder.finish()
    }

    /// Returns the credentials that can change without making this a different server. The names of
    /// stored files depend on this selection, so it must not grow when redaction learns of more
    /// secrets.
    pub fn replaceable_credentials(&self) -> Vec<&str> {
        match &self.launch.endpoint {
            Endpoint::Local(local) => {
                let secret = local.env.iter().filter(|(name, _)| looks_secret(name));
                secret.filter_map(|(_, value)| value.as_deref()).collect()
            }
            Endpoint::Remote(remote) => {
                let in_url = query_secrets(&remote.url);
                let client_secret =
                    remote.oauth.as_ref().and_then(|client| client.secret.as_deref());
                header_secrets(&remote.headers).chain(in_url).chain(client_secret).collect()
            }
            Endpoint::OpenApi(api) => {
                let urls = [&api.location].into_iter().chain(&api.base_url);
                header_secrets(&api.headers)
                    .chain(urls.flat_map(|url| query_secrets(url)))
                    .collect()
            }
            Endpoint::Unusable(_) => Vec::new(),
        }
    }
}

fn query_secrets(url: &str) -> impl Iterator<Item = &str> {
    let query = url.split(['?', '&']).skip(1).filter_map(|pair| pair.split_once('='));
    query.filter(|(name, _)| looks_secret(name)).map(|(_, value)| value)
}

/// Returns each header value that is a credential, and also the token in a value such as
/// `Bearer TOKEN`.
fn header_secrets(headers: &BTreeMap<String, String>) -> impl Iterator<Item = &str> {
    let values = headers.iter().filter(|(name, value)| is_secret_header(name, value));
    values.flat_map(|(_, value)| {
        [value.as_str(), value.split_once(' ').map_or("", |(_, token)| token)]
    })
}

/// How much of the bridge's environment a server gets: what its own client would give it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Inherit {
    Baseline,
    Minimal,
    AllButSecrets,
    All,
}

const MINIMAL: &[&str] =
    &["HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"];
#[rustfmt::skip]
const BASELINE: &[&str] = &[
    "LANGUAGE", "TEMP", "TMP", "ALL_PROXY", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY",
    "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR",
    "SSL_CERT_FILE", "NPM_CONFIG_CAFILE", "NPM_CONFIG_REGISTRY", "PIP_CERT", "PIP_EXTRA_INDEX_URL",
    "PIP_FIND_LINKS", "PIP_INDEX_URL", "PIP_TRUSTED_HOST", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL",
    "UV_INDEX", "UV_INDEX_URL", "UV_NATIVE_TLS",
];

impl Inherit {
    pub fn passes(self, name: &str) -> bool {
        match self {
            _ if ESSENTIAL_VARIABLES.contains(&name) => true,
            Self::All => true,
            Self::AllButSecrets => !looks_secret(name),
            Self::Minimal => MINIMAL.contains(&name),
            Self::Baseline => {
                MINIMAL.contains(&name)
                    || BASELINE.iter().any(|known| known.eq_ignore_ascii_case(name))
                    || ["LC_", "XDG_"].iter().any(|prefix| name.starts_with(prefix))
            }
        }
    }
}

impl Local {
    pub fn directory(&self, ours: &Environment) -> PathBuf {
        ours.working_dir.join(self.cwd.clone().unwrap_or_default())
    }

    /// Returns each argument as a possible path, taking the part after `=` and expanding `~`.
    pub fn paths(&self, ours: &Environment) -> impl Iterator<Item = PathBuf> {
        let values = self.args.iter().filter_map(|argument| argument.rsplit('=').next());
        values.filter(|value| !value.is_empty()).map(|value| ours.expand_home(value).into())
    }

    /// Returns the server's complete environment: the inherited variables and the entry's own.
    pub fn environment<'a>(&'a self, ours: &'a Environment) -> BTreeMap<&'a str, &'a str> {
        let inherited = ours
            .variables
            .iter()
            .filter(|(name, _)| self.inherit.passes(name) && !self.env.contains_key(*name));
        let own = self.env.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        let variables = inherited.chain(own).map(|(name, value)| (name.as_str(), value.as_str()));
        variables.chain([(NESTING_MARKER, "1")]).collect()
    }
}
