//! Finds a server's authorization server, and limits where the search may lead.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use reqwest::Url;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use rmcp::transport::AuthorizationManager;
use rmcp::transport::auth::{AuthorizationMetadata, InMemoryCredentialStore, OAuthAddressPolicy};

use crate::base::problem::{During, Problem, Result};
use crate::base::settings::Environment;
use crate::config::discovery::Remote;
use crate::upstream::network;

pub const REQUEST_DEADLINE: Duration = Duration::from_secs(30);

pub struct Authority {
    pub manager: AuthorizationManager,
    pub metadata: AuthorizationMetadata,
    /// An in-memory copy of the login for rmcp. rmcp never gets the token file, since it deletes
    /// credentials that it cannot match to the server.
    pub store: InMemoryCredentialStore,
}

impl Authority {
    /// Discovers a server's authorization server. `challenge` is the server's `WWW-Authenticate`
    /// header.
    pub async fn find(
        remote: &Remote,
        challenge: Option<&str>,
        environment: &Environment,
    ) -> Result<Self> {
        const SETTING_UP: &str = "cannot set up OAuth";
        let url = Url::parse(&remote.url).during("its URL is invalid")?;
        let addresses = Addresses::new(&url, environment);
        let policy = addresses.policy;
        let client = network::client_builder(environment).dns_resolver(Arc::new(addresses));
        let client = client.timeout(REQUEST_DEADLINE).build().during(SETTING_UP)?;
        let manager = AuthorizationManager::new_allowing_private_addresses(url).await;
        let mut manager = manager.during(SETTING_UP)?;
        manager.with_client(client).during(SETTING_UP)?;
        let found = manager.resolve_metadata_from_challenge(challenge).await;
        // Keep the server's URL out of the error, since its path or query may hold a credential.
        let hide_url = |it: Problem| Problem::new(it.cause.replace(&remote.url, "its URL"));
        let metadata =
            found.during("cannot find its authorization server").map_err(hide_url)?.metadata;
        // Check the endpoints here too, since a literal IP address never reaches the DNS resolver's
        // check.
        for endpoint in metadata.registration_endpoint.iter().chain([&metadata.token_endpoint]) {
            if Url::parse(endpoint).is_ok_and(|endpoint| !policy.allows_url(&endpoint)) {
                return Err(Problem::new(out_of_bounds(endpoint)));
            }
        }
        let store = InMemoryCredentialStore::new();
        manager.set_metadata(metadata.clone());
        manager.set_credential_store(store.clone());
        Ok(Self { manager, metadata, store })
    }
}

/// A DNS resolver that limits where OAuth discovery may lead. The internet and intranets are
/// allowed. Link-local addresses, where clouds keep credentials, are not, and neither is this
/// machine unless the server runs here.
#[derive(Clone)]
struct Addresses {
    policy: OAuthAddressPolicy,
    /// The hosts that are always allowed because the user named them: the server's and the
    /// proxies'.
    chosen: Vec<String>,
}

impl Addresses {
    fn new(server: &Url, environment: &Environment) -> Self {
        let chosen = network::proxy_hosts(environment).chain(server.host_str().map(str::to_owned));
        let policy = OAuthAddressPolicy::new(server).allowing_private_addresses();
        Self { policy, chosen: chosen.collect() }
    }

    fn allows(&self, host: &str, address: &SocketAddr) -> bool {
        self.chosen.iter().any(|chosen| chosen == host)
            || self.policy.allows_resolved_ip(address.ip())
    }
}

impl Resolve for Addresses {
    fn resolve(&self, name: Name) -> Resolving {
        let addresses = self.clone();
        Box::pin(async move {
            let host = name.as_str();
            let found = tokio::net::lookup_host((host, 0)).await?;
            let allowed: Vec<_> = found.filter(|address| addresses.allows(host, address)).collect();
            if allowed.is_empty() {
                return Err(out_of_bounds(host).into());
            }
            Ok(Box::new(allowed.into_iter()) as Addrs)
        })
    }
}

fn out_of_bounds(address: &str) -> String {
    format!("its login leads to {address}, a loopback or link-local address, which is not followed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_may_lead_to_an_intranet_but_not_to_this_machine() {
        let server = Url::parse("https://wiki.corp.example/mcp").unwrap();
        let addresses = Addresses::new(&server, &Environment::default());
        let allows = |host, ip: [u8; 4]| addresses.allows(host, &(ip, 0).into());
        assert!(allows("wiki.corp.example", [10, 0, 0, 7]));
        assert!(allows("wiki.corp.example", [127, 0, 1, 1]));
        assert!(allows("sso.corp.example", [192, 168, 0, 7]));
        assert!(!allows("sso.corp.example", [127, 0, 0, 1]));
        assert!(!allows("sso.corp.example", [169, 254, 0, 7]));
    }
}
