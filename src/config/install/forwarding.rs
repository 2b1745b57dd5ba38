//! Makes Codex and Gemini pass on the variables that servers use. They start the bridge with a
//! reduced environment, so its entry must name each variable. The values are never written.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::base::settings::Environment;
use crate::config::discovery::dialect::Dialect;
use crate::config::discovery::sources::LOCATION_VARIABLES;
use crate::config::discovery::{Discovery, Endpoint, Inherit, names_in_env_vars};

/// The proxy and certificate variables that the bridge needs to reach a remote server as the client
/// would.
#[rustfmt::skip]
pub const NETWORK_VARIABLES: [&str; 11] = [
    "ALL_PROXY", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_DIR", "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS", "all_proxy", "http_proxy", "https_proxy", "no_proxy",
];

/// Returns the needed variables that would not reach a bridge started by `entry`.
pub fn missing<'a>(
    dialect: Dialect,
    entry: &Value,
    found: &'a Discovery,
    environment: &Environment,
) -> BTreeSet<&'a str> {
    let used = found.servers.values().flat_map(|server| &server.variables).map(String::as_str);
    let mut names: BTreeSet<_> = match dialect {
        Dialect::Codex => {
            let mut endpoints = found.servers.values().map(|server| &server.launch.endpoint);
            let has_remote = endpoints
                .any(|endpoint| matches!(endpoint, Endpoint::Remote(_) | Endpoint::OpenApi(_)));
            let network = NETWORK_VARIABLES.into_iter().filter(|_| has_remote);
            // Without the location variables, the bridge would look for clients' files in the wrong
            // place.
            let our_own = LOCATION_VARIABLES.into_iter().chain(network);
            used.chain(our_own.filter(|name| environment.get(name).is_some())).collect()
        }
        // Name every variable for Gemini, which also withholds those whose values look like
        // secrets.
        Dialect::Gemini => used.collect(),
        _ => return BTreeSet::new(),
    };
    names.retain(|name| !Inherit::Minimal.passes(name) && entry["env"].get(name).is_none());
    for name in names_in_env_vars(entry) {
        names.remove(name);
    }
    names
}

/// Adds to `fields` the settings that make the client pass on the variables `names`, keeping those
/// that `entry` already passes.
pub fn add(names: &BTreeSet<&str>, dialect: Dialect, entry: &Value, fields: &mut Value) {
    if dialect == Dialect::Codex && !names.is_empty() {
        let present = entry["env_vars"].as_array().into_iter().flatten().cloned();
        fields["env_vars"] = present.chain(names.iter().map(|name| json!(name))).collect();
        return;
    }
    for name in names {
        fields["env"][name] = format!("${{{name}}}").into();
    }
}
