//! The official conformance suite against `serve`. `conformance-REVISION.yml` names what cannot apply.

use crate::support::{Daemon, Home, free_port, repository, succeed};
use crate::{node, node22, tool};

#[test]
fn the_scenarios_that_apply_pass_for_both_eras() {
    let home = Home::new();
    let (token, port) = (home.token("alice"), free_port());
    let team = home.serve();
    let arguments = [&port.to_string(), team.host.split_once(':').unwrap().1, &token];
    let _proxy = Daemon::listening(node(&home, "token_proxy.cjs").args(arguments), port);
    for revision in ["2025-11-25", "2026-07-28"] {
        succeed(
            node22(&home)
                .arg(tool("node22/node_modules/.bin/conformance"))
                .args([
                    "server",
                    "--url",
                    &format!("http://127.0.0.1:{port}/mcp"),
                    "--requirements",
                    revision,
                ])
                .arg("--expected-failures")
                .arg(repository().join(format!("tests/peers/conformance-{revision}.yml"))),
        );
    }
}
