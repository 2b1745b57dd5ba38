//! The settings that only `mcp-bridge serve` reads.

use std::time::Duration;

use reqwest::Url;

use super::Environment;
use super::syntax::{COUNT, Reader, Syntax};
use crate::base::problem::{Problem, Result};

#[derive(Debug, Clone)]
pub struct TeamSettings {
    /// The address at which users reach the bridge, without a slash at its end.
    pub public_url: Option<String>,
    pub provider: Option<ProviderSettings>,
    pub admins: Vec<String>,
    pub requests_per_second: usize,
    /// The time allowed for a request's headers to arrive, and again for its body.
    pub request_timeout: Duration,
    /// How long a connection is kept open between requests.
    pub keep_alive_time: Duration,
    pub drain_time: Duration,
    pub server_idle_timeout: Option<Duration>,
}

#[derive(Debug, Clone)]
pub struct ProviderSettings {
    pub issuer: String,
    /// The accepted audiences. An access token must name one of them.
    pub audiences: Vec<String>,
    /// The scopes that clients are told to ask for, and that the console asks for.
    pub scopes: Vec<String>,
    pub user_claim: String,
    pub groups_claim: String,
    /// The OAuth client ID under which the console is registered with the identity provider.
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
}

const SITE: Syntax<String> =
    Syntax("an address such as https://bridge.example.com or https://example.com/bridge", |text| {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
        let path = url.path().trim_end_matches('/');
        let path = path.strip_suffix("/mcp").unwrap_or(path);
        // The path goes into pages, routes and cookies as it is.
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "/-._~".contains(it);
        (path.chars().all(is_plain) && !path.contains("//"))
            .then(|| url.origin().ascii_serialization() + path)
    });
const SCOPES: Syntax<Vec<String>> =
    Syntax("scopes with spaces between them, such as openid mcp:tools", |text| {
        let scopes = text.split([' ', ',']).filter(|scope| !scope.is_empty());
        let is_plain = |it: char| it.is_ascii_graphic() && !"\"\\".contains(it) || it == ' ';
        let scopes = Vec::from_iter(scopes.map(str::to_owned));
        (text.chars().all(is_plain) && !scopes.is_empty()).then_some(scopes)
    });
const ISSUER: Syntax<String> =
    Syntax("the provider's https:// address, exactly as its tokens give it", |text| {
        Url::parse(text).ok().filter(is_private_in_transit).map(|_| text.to_owned())
    });

pub fn is_private_in_transit(url: &Url) -> bool {
    let is_local = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
    url.scheme() == "https" || url.scheme() == "http" && is_local
}

impl TeamSettings {
    pub fn read(environment: &Environment) -> Result<Self> {
        let (read, text) = (Reader(environment), |name| environment.get(name).map(str::to_owned));
        let public_url = read.value("MCP_BRIDGE_PUBLIC_URL", SITE)?;
        let provider = match (read.value("MCP_BRIDGE_OIDC_ISSUER", ISSUER)?, &public_url) {
            (None, _) => None,
            (Some(_), None) => {
                return Err(Problem::new("MCP_BRIDGE_OIDC_ISSUER needs MCP_BRIDGE_PUBLIC_URL")
                    .hint("set that to the address at which users reach the bridge"));
            }
            (Some(issuer), Some(site)) => Some(ProviderSettings {
                issuer,
                audiences: text("MCP_BRIDGE_OIDC_AUDIENCE").map_or_else(
                    || ["/mcp", "/", ""].map(|path| format!("{site}{path}")).into(),
                    |audience| vec![audience],
                ),
                scopes: read
                    .value("MCP_BRIDGE_OIDC_SCOPES", SCOPES)?
                    .unwrap_or(vec!["openid".into()]),
                user_claim: text("MCP_BRIDGE_OIDC_USER_CLAIM").unwrap_or("sub".into()),
                groups_claim: text("MCP_BRIDGE_OIDC_GROUPS_CLAIM").unwrap_or("groups".into()),
                client_id: text("MCP_BRIDGE_OIDC_CLIENT_ID"),
                client_secret: text("MCP_BRIDGE_OIDC_CLIENT_SECRET"),
            }),
        };
        let admins = environment.get("MCP_BRIDGE_ADMINS").unwrap_or_default().split(',');
        Ok(Self {
            public_url,
            provider,
            admins: admins.map(|name| name.trim().to_owned()).collect(),
            requests_per_second: read.value("MCP_BRIDGE_MAX_RATE", COUNT)?.unwrap_or(50),
            request_timeout: read.duration("MCP_BRIDGE_REQUEST_TIMEOUT", 20)?,
            // Load balancers keep connections for up to 600 seconds, and answer 502 if ours closes
            // first.
            keep_alive_time: read.duration("MCP_BRIDGE_KEEP_ALIVE_TIME", 620)?,
            drain_time: read.duration("MCP_BRIDGE_DRAIN_TIME", 20)?,
            server_idle_timeout: read.idle_timeout("MCP_BRIDGE_SERVER_IDLE_TIMEOUT", 600)?,
        })
    }
}
