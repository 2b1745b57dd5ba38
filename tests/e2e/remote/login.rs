//! Logging in to the scripted server, and keeping the login.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{SESSIONS, Scripted, USER_AGENT};
use crate::support::{Finished, PYTHON, assert_contains, await_exit, binary, free_port, succeed};

const VISIT: &str = "import sys, urllib.request as web; \
                     web.build_opener(web.ProxyHandler({})).open(sys.argv[1])";

impl Scripted {
    fn needing_login() -> Self {
        let mut far = Self::on("json");
        far.script(json!({"epoch": 1}));
        let browser = format!("#!/bin/sh\nexec {} -c '{VISIT}' \"$1\"", PYTHON.display());
        let browser = far.home.write_program("browser", &browser);
        far.home = far.home.env("BROWSER", browser);
        far
    }

    /// Returns what the authorization server was asked for.
    fn log_in(&self) -> Value {
        succeed(&mut self.home.bridge(&["login", "far"]));
        self.journal("authorize").last().unwrap().parse().unwrap()
    }

    fn token_file(&self) -> PathBuf {
        let files = std::fs::read_dir(self.home.path("MCPs/tokens")).unwrap();
        let mut paths = files.map(|file| file.unwrap().path());
        paths.find(|path| path.extension() == Some("json".as_ref())).unwrap()
    }
}

#[test]
fn a_login_asks_for_the_challenged_scope_and_later_for_the_missing_one() {
    let far = Scripted::needing_login();
    let mut client = far.home.start();
    client.run(SESSIONS).fails_with("it needs a login");
    assert_eq!(far.log_in()["scope"], "read");
    client
        .run("await mcp_far.needs_scope()")
        .fails_with("lack the scope \"write\"")
        .fails_with("`mcp-bridge login far` again");
    assert_eq!(far.log_in()["scope"], "read write");
    client.ok("await mcp_far.needs_scope()");
}

#[test]
fn entries_with_one_url_have_logins_of_their_own() {
    let far = Scripted::needing_login();
    far.home.configure("twin", json!({"url": far.url("json")}));
    far.log_in();
    let mut client = far.home.start();
    client.ok("await mcp_far.session()");
    client.run("await mcp_twin.session()").fails_with("it needs a login");

    succeed(&mut far.home.bridge(&["login", "twin"]));
    succeed(&mut far.home.bridge(&["logout", "far"]));
    let mut client = far.home.start();
    client.ok("await mcp_twin.session()");
    client.run("await mcp_far.session()").fails_with("it needs a login");
}

#[test]
fn a_login_outlasts_a_renaming_until_its_url_has_a_second() {
    let far = Scripted::needing_login();
    let (home, entry) = (&far.home, json!({"url": far.url("json")}));
    let has_a_login = |name: &str| {
        let reply = home.start().run(&format!("await mcp_{name}.session()"));
        let has_one = reply.status() == "success";
        assert!(has_one || reply.text.contains("it needs a login"), "{}", reply.text);
        has_one
    };
    far.log_in();
    // No two entries are configured at once, as if each were in a project of its own.
    let rename = |old: &str, new: &str| {
        std::fs::remove_file(home.path(&format!("MCPs/{old}.json"))).unwrap();
        home.configure(new, entry.clone());
    };
    rename("far", "second");
    assert!(has_a_login("second"));

    succeed(&mut home.bridge(&["login", "second"]));
    rename("second", "third");
    assert!(!has_a_login("third"));
    succeed(&mut home.bridge(&["login", "third"]));
    rename("third", "second");
    assert!(has_a_login("second"));
    succeed(&mut home.bridge(&["logout", "second"]));
    assert!(!has_a_login("second"));
    for name in ["far", "third"] {
        home.configure(name, entry.clone());
        assert!(has_a_login(name), "{name}");
    }
}

#[test]
fn a_later_entry_neither_replaces_a_login_that_names_no_entry_nor_returns_to_it() {
    let far = Scripted::needing_login();
    far.log_in();
    let file = far.token_file();
    let mut stored: Value = std::fs::read_to_string(&file).unwrap().parse().unwrap();
    stored.as_object_mut().unwrap().remove("entry").unwrap();
    let tokens = stored.to_string();
    std::fs::write(&file, &tokens).unwrap();
    far.home.configure("later", json!({"url": far.url("json")}));
    far.home.start().ok("await mcp_later.session()");

    succeed(&mut far.home.bridge(&["login", "later"]));
    far.script(json!({"epoch": 2}));
    far.home.start().ok("await mcp_later.session()");
    assert_eq!(std::fs::read_to_string(&file).unwrap(), tokens);

    succeed(&mut far.home.bridge(&["logout", "later"]));
    far.home.start().run("await mcp_later.session()").fails_with("it needs a login");
}

#[test]
fn a_registered_secret_refreshes_the_login_with_our_name_and_no_proxy() {
    let (mut far, proxy) = (Scripted::needing_login(), Scripted::on("json"));
    far.home = far.home.env("HTTP_PROXY", proxy.url(""));
    far.log_in();
    for epoch in [2, 3] {
        far.script(json!({"epoch": epoch}));
        far.home.start().ok(SESSIONS);
    }
    assert_eq!(far.journal("token refresh_token").len(), 2);
    assert_eq!(proxy.journal("request"), [""; 0]);
    for request in far.journal("request").iter().filter(|it| !it.starts_with("/authorize")) {
        assert_contains(request, USER_AGENT);
    }
}

#[test]
fn a_login_outlives_an_outage_of_its_authorization_server() {
    let far = Scripted::needing_login();
    far.log_in();
    for status in [403, 404] {
        far.script(json!({"epoch": 1, "discovery_status": status}));
        far.home.start().ok(SESSIONS);
        far.script(json!({"epoch": 2, "discovery_status": status}));
        far.home.start().run(SESSIONS).fails_with("the login is kept");
    }
    far.script(json!({"epoch": 2}));
    far.home.start().ok(SESSIONS);
}

#[test]
fn a_refresh_token_is_not_spent_if_the_next_cannot_be_stored() {
    let far = Scripted::needing_login();
    far.log_in();
    far.script(json!({"epoch": 2}));
    // Unlike permissions, this stops root too.
    let on_a_full_disk = r#"trap '' XFSZ; ulimit -f 0; exec "$0" tools far"#;
    let failed = Finished::of(far.home.command("sh").args(["-c", on_a_full_disk]).arg(binary()));
    let complaint = format!("cannot store its login in {}", far.token_file().display());
    assert_contains(&(failed.stdout + &failed.stderr), &complaint);
    assert_eq!(far.journal("token refresh_token").len(), 0);
    far.home.start().ok(SESSIONS);
}

#[test]
fn a_pre_registered_client_returns_to_the_address_that_was_registered() {
    let (far, port) = (Scripted::needing_login(), free_port());
    let configure = |key: &str, value: Value| {
        let oauth = json!({"clientId": "known", "clientSecret": "known-secret", key: value});
        far.home.configure("far", json!({"url": far.url("json"), "oauth": oauth}));
    };
    configure("callbackPort", port.into());
    assert_eq!(far.log_in()["redirect_uri"], format!("http://localhost:{port}/callback"));
    for address in
        [format!("http://127.0.0.1:{port}/oauth/back"), format!("http://localhost:{port}")]
    {
        configure("redirectUri", address.as_str().into());
        assert_eq!(far.log_in()["redirect_uri"], address);
    }
    assert!(!std::fs::read_to_string(far.token_file()).unwrap().contains("known-secret"));
    configure("redirectUri", "https://app.invalid/back".into());
    assert_contains(&far.home.cli(&["login", "far"]).stderr, "does not lead to this machine");
}

#[test]
fn a_login_with_only_the_first_formats_fields_is_used_and_refreshed() {
    let far = Scripted::needing_login();
    let oauth = json!({"clientId": "known", "clientSecret": "known-secret"});
    far.home.configure("far", json!({"url": far.url("json"), "oauth": oauth}));
    far.log_in();
    let tokens = json!({"access_token": "token-1", "refresh_token": "token-1",
        "token_type": "bearer", "expires_in": 3600});
    let credentials = json!({"client_id": "known", "token_response": tokens,
        "granted_scopes": ["read"], "token_received_at": 1_700_000_000,
        "issuer": far.url("").trim_end_matches('/')});
    let stored = json!({"version": 1, "credentials": credentials});
    std::fs::write(far.token_file(), stored.to_string()).unwrap();
    far.home.start().ok(SESSIONS);
    assert_eq!(far.journal("token refresh_token").len(), 1);
}

#[cfg(target_os = "linux")]
#[test]
fn a_logout_is_not_undone_by_a_refresh_that_is_under_way() {
    let far = Scripted::needing_login();
    far.log_in();
    let tokens = far.token_file();
    far.script(json!({"epoch": 2, "holds_tokens": true}));
    let mut client = far.home.start();
    let run = client.begin(json!({"code": SESSIONS}));
    far.home.await_journal("scripted", "token refresh_token", 1);
    let mut logout = far.home.bridge(&["logout", "far"]).spawn().unwrap();
    let waiter = format!(" {} ", logout.id());
    crate::support::eventually("logout has ended, or waits for its turn", || {
        logout.try_wait().unwrap().is_some()
            || std::fs::read_to_string("/proc/locks").unwrap().contains(&waiter)
    });
    far.script(json!({"epoch": 2}));
    client.reply(run);
    assert!(await_exit(&mut logout).success());
    assert!(!tokens.exists());
}
