//! `serve` behind a real nginx, under a path, with Glewlwyd as its OpenID provider.

use serde_json::json;

use crate::browser::Browser;
use crate::support::{Daemon, Finished, Home, free_port, succeed};
use crate::{node, python, tool};

/// Starts Glewlwyd with the user alice, and returns it with its issuer.
fn glewlwyd(disk: &Home, bridge: &str) -> (Daemon, String) {
    let (root, port) = (tool("debian"), free_port());
    succeed(python(disk, "glewlwyd.py").arg("prepare").arg(&root).arg(port.to_string()));
    let libraries = root.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH));
    let mut command = disk.command(root.join("usr/bin/glewlwyd"));
    command.env("LD_LIBRARY_PATH", libraries).args(["--config-file", "glewlwyd.conf"]);
    let daemon = Daemon::listening(&mut command, port);
    succeed(python(disk, "glewlwyd.py").args(["populate", &port.to_string(), bridge]));
    (daemon, format!("http://localhost:{port}/api/oidc"))
}

/// Starts nginx with the `location` that `docs/teams.md` shows.
fn nginx(disk: &Home, port: u16, bridge: &str) -> Daemon {
    let manual = include_str!("../../docs/teams.md");
    let location = manual.split("```nginx").nth(1).unwrap().split("```").next().unwrap();
    let location = location.replace("127.0.0.1:8765", bridge);
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let folders = folders.map(|name| format!("{name}_temp_path {name};")).concat();
    let settings = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}}
        http {{ access_log off; {folders} server {{ listen 127.0.0.1:{port}; {location} }} }}"
    );
    disk.write("nginx.conf", settings);
    let mut command = disk.command(tool("debian/usr/sbin/nginx"));
    command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(disk.path(""));
    Daemon::listening(&mut command, port)
}

#[test]
fn a_client_and_a_browser_sign_in_as_one_user_through_nginx() {
    let (disk, port) = (Home::new(), free_port());
    let url = format!("http://127.0.0.1:{port}/bridge");
    let (_provider, issuer) = glewlwyd(&disk, &url);
    let home = Home::new()
        .env("MCP_BRIDGE_PUBLIC_URL", &url)
        .env("MCP_BRIDGE_OIDC_ISSUER", issuer)
        .env("MCP_BRIDGE_OIDC_SCOPES", "mcp")
        .env("MCP_BRIDGE_OIDC_USER_CLAIM", "login")
        .env("MCP_BRIDGE_OIDC_CLIENT_ID", "console")
        .env("MCP_BRIDGE_OIDC_CLIENT_SECRET", "console-secret");
    let team = home.serve();
    let _proxy = nginx(&disk, port, &team.host);

    let arguments = [&format!("{url}/mcp"), "deliver(b'x', 'hers.txt'); 6 * 7", "editor"];
    let reply = Finished::of(node(&home, "signing_in_client.cjs").args(arguments)).json();
    assert!(reply["text"].as_str().unwrap().starts_with("42"), "{reply}");

    // The browser makes the requests of Glewlwyd's own login page, which is not installed.
    let mut browser = Browser::at(&home, &format!("{url}/runs"));
    let missing = browser.run(
        "await follow('Sign in with your organisation'); await page.waitForURL(/login.html/);
        const login = new URL(page.url()), missing = [];
        await page.request.post(`${login.origin}/api/auth/`, {data: {username: 'alice', password: 'hers'}});
        page.on('response', (it) => it.status() >= 400 && !it.url().endsWith('.ico') && missing.push(it.url()));
        await page.goto(`${login.searchParams.get('callback_url')}&g_continue`);
        await sees('oidc:alice'); await follow('hers.txt'); await sees('Delivered files');
        return missing",
    );
    assert_eq!(missing, json!([]));
    browser.run("await press('Sign out'); await sees('Sign in with your organisation')");
}
