//! `serve` with a real OpenID provider, the official client, TLS and a browser.

use serde_json::{Value, json};

use crate::browser::Browser;
use crate::support::team::{Team, console_routes};
use crate::support::{
    Daemon, Era, Finished, Home, PYTHON, assert_contains, eventually, free_port, repository,
    succeed,
};
use crate::{node, node22};

struct Organisation {
    home: Home,
    address: String,
    issuer: String,
    provider: Option<Daemon>,
}

impl Organisation {
    fn new(home: Home) -> Self {
        let (address, port) = (format!("127.0.0.1:{}", free_port()), free_port());
        let (origin, issuer) = (format!("http://{address}"), format!("http://localhost:{port}"));
        let mut command = node22(&home);
        command
            .arg(repository().join("tests/peers/oidc_provider.cjs"))
            .args([&port.to_string(), &origin]);
        let home = home
            .env("MCP_BRIDGE_PUBLIC_URL", origin)
            .env("MCP_BRIDGE_OIDC_ISSUER", &issuer)
            .env("MCP_BRIDGE_OIDC_CLIENT_ID", "console")
            .env("MCP_BRIDGE_OIDC_CLIENT_SECRET", "console+se/cr:et%");
        Self { home, address, issuer, provider: Some(Daemon::listening(&mut command, port)) }
    }

    fn serve(&self) -> Team<'_> {
        self.home.serve_with(&["--listen", &self.address])
    }

    fn ask_provider(&self, path: &str) -> String {
        let script = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode(), end='')";
        succeed(self.home.command(&*PYTHON).args(["-c", script, &format!("{}{path}", self.issuer)]))
    }

    /// Bob's, unless `claims` say otherwise. A null leaves a claim out.
    fn forge(&self, claims: Value) -> String {
        self.ask_provider(&format!(
            "/forge?{}",
            serde_urlencoded::to_string([("claims", claims.to_string())]).unwrap()
        ))
    }

    fn sign_in_and_run(&self, team: &Team, code: &str) -> Value {
        Finished::of(node(&self.home, "signing_in_client.cjs").args([&team.url, code])).json()
    }
}

#[test]
fn the_official_client_signs_in_before_and_after_a_rotation_of_keys() {
    let organisation = Organisation::new(Home::with_stub().policy("[groups.ops]\nwrites = 'deny'"));
    let (home, team) = (&organisation.home, organisation.serve());
    let first = organisation.sign_in_and_run(&team, "save_memory('who', 'alice'); print((await mcp_stub.probe()).text); await mcp_stub.write(id=1)");
    let (text, token) = (first["text"].as_str().unwrap(), first["token"].as_str().unwrap());
    assert_contains(text, "writes = \"deny\"");
    assert!(text.contains("\"env\"") && !text.contains(token));
    for other in [organisation.forge(json!({})), home.token("alice")] {
        assert_eq!(team.client(&other, Era::Modern).value("load_memory('who')"), Value::Null);
    }
    organisation.ask_provider("/rotate");
    assert_eq!(organisation.sign_in_and_run(&team, "load_memory('who')")["text"], "'alice'");
    assert_eq!(team.initialize(token, "2025-11-25").status, 401);
    assert_eq!(
        home.command("grep").args(["-rq", token]).arg(home.path("MCPs")).status().unwrap().code(),
        Some(1)
    );
}

#[test]
fn every_route_refuses_a_token_that_is_wrong_in_any_way() {
    let mut organisation = Organisation::new(Home::new());
    let wrong = [
        json!({"exp": 1_000_000_000}),
        json!({"exp": null}),
        json!({"nbf": 9_000_000_000_u64}),
        json!({"aud": "https://other.test/mcp"}),
        json!({"aud": "console"}),
        json!({"aud": null}),
        json!({"iss": "https://other.test"}),
        json!({"iss": null}),
        json!({"sub": null}),
    ];
    let (mut wrong, good) =
        (wrong.map(|claims| organisation.forge(claims)).to_vec(), organisation.forge(json!({})));
    let [header, claims, signature] = good.split('.').collect::<Vec<_>>()[..] else { panic!() };
    let others = organisation.forge(json!({"sub": "alice"})).split('.').nth(1).unwrap().to_owned();
    let (none, symmetric) = ("eyJhbGciOiJub25lIn0", "eyJhbGciOiJIUzI1NiJ9");
    wrong.extend([
        format!("{header}.{others}.{signature}"),
        format!("{none}.{claims}."),
        format!("{symmetric}.{claims}.{signature}"),
    ]);
    let provider = organisation.provider.take();
    let team = organisation.serve();
    assert_eq!(team.initialize(&good, "2025-11-25").status, 200);
    let mut routes = console_routes();
    routes.retain(|route| !route.contains('.'));
    for route in routes.iter().map(String::as_str).chain(["/mcp"]) {
        for (token, method) in wrong.iter().flat_map(|token| [(token, "GET"), (token, "POST")]) {
            let response = team.visit(token, &format!("{method} {route}"), "");
            assert_eq!(response.status, 401, "{method} {route} {token}");
            assert_contains(response.header("www-authenticate"), "error=\"invalid_token\"");
            assert_contains(
                response.header("www-authenticate"),
                "/.well-known/oauth-protected-resource/mcp\"",
            );
        }
    }
    drop(provider);
    assert_eq!(team.initialize(&good, "2025-11-25").status, 200);
    drop(team);
    assert_eq!(organisation.serve().initialize(&good, "2025-11-25").status, 503);
}

#[test]
fn a_token_that_does_not_name_its_groups_lifts_no_groups_restriction() {
    let policy = "default = 'deny'\nallow = ['stub/write']\n\
        [groups.interns]\nwrites = 'deny'\n[groups.ops]\nallow = ['stub/echo']";
    let organisation = Organisation::new(Home::with_stub().policy(policy));
    let team = organisation.serve();
    for (groups, may) in [
        (json!(["ops"]), [true, true]),
        (json!([]), [true, false]),
        (json!("ops,interns"), [false, true]),
        (json!(["/Interns"]), [false, false]),
        (json!({"ops": true}), [false, false]),
        (Value::Null, [false, false]),
    ] {
        let mut client = team.client(&organisation.forge(json!({"groups": groups})), Era::Modern);
        let calls = ["await mcp_stub.write(id=1)", "await mcp_stub.echo()"];
        assert_eq!(calls.map(|call| client.run(call).status() == "success"), may, "{groups}");
    }
    for withheld in [json!({"_claim_names": {"groups": "src1"}}), json!({"hasgroups": true})] {
        let refusal = team.initialize(&organisation.forge(withheld), "2025-11-25");
        assert_eq!(refusal.status, 403);
        assert_contains(&refusal.text, "left this user's groups out of the token");
    }
}

#[test]
fn a_providers_user_is_listed_revoked_and_restored() {
    let organisation = Organisation::new(Home::with_stub());
    let (home, team) = (&organisation.home, organisation.serve());
    let token = organisation.forge(json!({"groups": ["ops"], "exp": 9_000_000_000.5, "nbf": 0.5}));
    let mut client = team.client(&token, Era::Legacy);
    let run =
        client.begin(json!({"code": "await mcp_stub.write(id=1, then='never')", "timeout": 120}));
    home.await_journal("stub", "write", 1);
    let listed = home.cli(&["token", "list", "--json"]).json();
    assert_eq!([&listed[0]["user"], &listed[0]["groups"]], [&json!("oidc:bob"), &json!(["ops"])]);
    succeed(&mut home.bridge(&["token", "revoke", "oidc:bob"]));
    assert_eq!(team.initialize(&token, "2025-11-25").status, 403);
    client.reply(run).fails_with("the run was interrupted");
    succeed(&mut home.bridge(&["token", "restore", "oidc:bob"]));
    assert_eq!(team.initialize(&token, "2025-11-25").status, 200);
}

#[test]
fn a_console_visit_outlasts_its_id_token_and_the_log_says_why_a_sign_in_failed() {
    let mut organisation = Organisation::new(Home::new());
    let (team, sign_in) = (organisation.serve(), "await follow('Sign in with your organisation');");
    let mut browser = Browser::at(&organisation.home, &format!("http://{}/", team.host));
    browser.run(&format!("{sign_in} await sees('oidc:alice')"));
    // The provider's ID tokens last three seconds.
    let later = organisation.forge(json!({"exp": jiff::Timestamp::now().as_second() + 4}));
    eventually("a later token has expired", || {
        std::thread::sleep(std::time::Duration::from_millis(200));
        team.visit(&later, "GET /jobs", "").status == 401
    });
    browser.visit("/runs", "await sees('No runs yet')");

    drop(team);
    organisation.home = organisation.home.env("MCP_BRIDGE_OIDC_CLIENT_SECRET", "wrong");
    let _team = organisation.serve();
    browser.visit("/", &format!("{sign_in} await page.waitForURL(/callback/)"));
    organisation.home.await_log("invalid_client");
}

#[test]
fn a_sign_in_can_be_begun_in_two_tabs() {
    let organisation = Organisation::new(Home::new());
    let team = organisation.serve();
    let mut browser = Browser::at(&organisation.home, &format!("http://{}/runs", team.host));
    browser.run("const start = new URL(await page.getByRole('link', {name: 'Sign in with'}).getAttribute('href'), page.url()).href;
        const begin = async () => (await page.context().request.get(start, {maxRedirects: 0})).headers().location;
        const [first, second] = [await begin(), await begin()];
        for (const address of [first, second]) { await page.goto(address); await sees('No runs yet') }");
}

#[test]
fn a_link_leads_through_the_providers_sign_in_to_the_users_own_login_and_secret() {
    let (home, port) = (Home::new().unguarded(), free_port());
    let _private = Daemon::listening(node(&home, "oauth_server.cjs").arg(port.to_string()), port);
    let url = format!("http://127.0.0.1:{port}/mcp");
    home.configure(
        "private",
        json!({"url": url, "headers": {"X-Team": "${TEAM}"}, "perUser": ["TEAM"]}),
    );
    let organisation = Organisation::new(home);
    let team = organisation.serve();
    let [alice, bob] =
        [json!({"sub": "alice"}), json!({})].map(|claims| organisation.forge(claims));
    let (mut hers, call) =
        (team.client(&alice, Era::Legacy), "print((await mcp_private.team()).text)");
    let link = format!("http://{}/server?name=private", team.host);
    hers.run(call).fails_with(&link);
    let mut browser = Browser::at(&organisation.home, &link);
    browser.run(
        "await follow('Sign in with your organisation'); await sees('oidc:alice');
        await page.getByLabel('TEAM').first().fill('north'); await press('Save'); await sees('Is set')",
    );
    hers.run(call).fails_with(&format!("sign in at {link}"));
    browser.run("await press('Sign in to private'); await sees(/^Signed in$/)");
    assert_eq!(hers.ok(call), "north");
    let forget = "import sys, urllib.request as r; r.urlopen(sys.argv[1])";
    succeed(organisation.home.command(&*PYTHON).args([
        "-c",
        forget,
        &url.replace("/mcp", "/forget"),
    ]));
    hers.run(call).fails_with("needs a login");
    browser.run("await sees('Your sign-in has expired'); await press('Sign in to private'); await sees(/^Signed in$/)");
    assert_eq!(hers.ok(call), "north");

    team.visit(&bob, "POST /server/secret?name=private", "TEAM=south");
    let mut his = team.client(&bob, Era::Legacy);
    his.run(call).fails_with("needs a login");
    // A link that he began gives neither of them a login.
    let begun = team.visit(&bob, "POST /server/login?name=private", "");
    browser.run(&format!(
        "await page.goto({:?}); await sees('You did not begin this sign-in')",
        begun.header("refresh").split_once('=').unwrap().1
    ));
    his.run(call).fails_with("needs a login");
    browser.visit("/sign-in/callback?code=x&state=y", "await sees('did not begin that sign-in')");
    browser.visit(
        "/server?name=private",
        "await press('Sign out of private'); await sees('Not signed in')",
    );
    hers.run(call).fails_with("needs a login");
}

/// Set `MCP_BRIDGE_TEST_SCREENSHOTS` to a folder to see them too.
#[test]
fn a_token_opens_the_console_until_it_is_revoked_and_the_teams_pages_are_accessible() {
    let home = Home::new().policy("writes = 'ask'").env("MCP_BRIDGE_ADMINS", "alice");
    home.configure("wiki", json!({"url": "https://wiki.test", "headers": {"X-Key": "${WIKI_KEY}"}, "perUser": ["WIKI_KEY"]}));
    let home = home.server("stub", &[]);
    let token = home.token("alice");
    let team = home.serve();
    let mut client = team.client_with(&token, Era::Legacy, json!({}));
    let refusal = client.run("deliver(b'x', 'a.txt'); await mcp_stub.write(id=1)").text;
    let link = refusal.split("open ").nth(1).unwrap().split(',').next().unwrap();
    let mut browser = Browser::at(&home, link);
    let look = |browser: &mut Browser, name: &str| {
        for (width, scheme) in [(360, "dark"), (1200, "light")] {
            let faults = browser.run(&format!("await page.setViewportSize({{width: {width}, height: 760}}); await page.emulateMedia({{colorScheme: '{scheme}'}}); return faults()"));
            if let Ok(folder) = std::env::var("MCP_BRIDGE_TEST_SCREENSHOTS") {
                browser.run(&format!(
                    "await page.screenshot({{path: '{folder}/team-{name}-{width}.png'}})"
                ));
            }
            assert_eq!(faults, json!([]), "{name} at {width}");
        }
    };
    let sign_in = |token: &str| {
        format!("await page.getByLabel('Your token').fill({token:?}); await press('Sign in');")
    };
    browser.run(&(sign_in("wrong") + "await sees('unknown or revoked')"));
    look(&mut browser, "sign-in");
    browser.run(&(sign_in(&token) + "await press('Approve'); await sees('Approved')"));
    client.ok("await mcp_stub.write(id=1)");
    browser.run("await follow('Runs'); await rows(2)");
    look(&mut browser, "runs");
    let download = "await follow('a.txt'); await sees('Delivered files'); const [file] = await Promise.all([page.waitForEvent('download'), follow('a.txt')]); return file.failure()";
    assert_eq!(browser.run(download), Value::Null);
    browser.visit("/server?name=wiki", "await sees('Not set')");
    look(&mut browser, "server");
    browser.run(&format!(
        "await press('Sign out'); {} await sees('Granted folders')",
        sign_in(&token)
    ));
    home.cli(&["token", "revoke", "alice"]);
    browser.run("await sees('Your token')");
}

#[test]
fn it_speaks_tls() {
    let home = Home::new();
    let make = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem";
    succeed(home.command("openssl").args(make.split(' ')));
    let token = home.token("alice");
    let team = home.serve_with(&[
        "--listen",
        "127.0.0.1:0",
        "--tls-cert",
        "cert.pem",
        "--tls-key",
        "key.pem",
    ]);
    let script = "import ssl, sys, urllib.request as r; trust = ssl.create_default_context(cafile='cert.pem')\n\
        print(r.urlopen(r.Request(sys.argv[1], headers={'Authorization': 'Bearer ' + sys.argv[2]}), context=trust).read())";
    let page = team.url.replace("/mcp", "/runs");
    assert!(page.starts_with("https://"));
    assert_contains(
        &succeed(home.command(&*PYTHON).args(["-c", script, &page, &token])),
        "No runs yet",
    );
}
