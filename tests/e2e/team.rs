//! `mcp-bridge serve`. `tests/peers` adds an OpenID provider, real clients and a browser.

mod access;
mod clients;
mod failures;
mod isolation;
mod limits;
mod protocol;
mod proxies;
mod restrictions;
mod servers;
mod soak;

use serde_json::{Value, json};

use crate::support::Home;

fn home_with_a_shared_stub() -> Home {
    let home = Home::new();
    let mut entry = home.stub("stub", &[]);
    entry["shared"] = true.into();
    home.configure("stub", entry);
    home
}

fn two_users(home: &Home) -> [String; 2] {
    ["alice", "bob"].map(|user| home.token(user))
}

fn ping() -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": "ping"})
}

/// The ID in a refusal's link to its request for approval.
fn request_in(refusal: &str) -> &str {
    &refusal.split("/approvals/").nth(1).unwrap()[..12]
}
