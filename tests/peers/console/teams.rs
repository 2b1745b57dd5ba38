//! The console under `serve`.

use serde_json::json;

use crate::browser::Browser;
use crate::support::team::Team;
use crate::support::{Era, Home, assert_contains};

fn sign_in(token: &str) -> String {
    format!("await page.getByLabel('Your token').fill({token:?}); await press('Sign in');")
}

fn signed_in(home: &Home, team: &Team, token: &str) -> Browser {
    let mut browser = Browser::at(home, &format!("http://{}/", team.host));
    browser.run(&format!("{} await sees('Granted folders')", sign_in(token)));
    browser
}

#[test]
fn secrets_are_saved_together_kept_by_an_empty_box_and_removed_on_request() {
    let home = Home::new();
    let mut entry = home.stub("stub", &[]);
    (entry["env"], entry["perUser"]) =
        (json!({"A": "${ONE}", "B": "${TWO}"}), json!(["ONE", "TWO"]));
    home.configure("stub", entry);
    let token = home.token("alice");
    let team = home.serve();
    let mut browser = signed_in(&home, &team, &token);
    let box_of = "const box = (name) => page.locator(`input[name=${name}]`); const set = (count) => page.waitForFunction((n) => document.body.innerText.split('Is set').length === n + 1, count);";
    browser.visit("/server?name=stub", &format!("{box_of} await sees('Unusable'); await box('ONE').fill('1'); await box('TWO').fill('2'); await press('Save');
        await sees('Saved.'); await set(2); await sees('Stores a record'); await gone('Unusable');
        await press('Save'); await sees('Nothing was changed'); await set(2);
        await box('TWO').fill('3'); await box('TWO').press('Enter'); await sees('Saved.'); await set(2)"));
    let values = "[(await mcp_stub.probe()).data['env'][name] for name in 'AB']";
    assert_eq!(team.client(&token, Era::Legacy).value(values), json!(["1", "3"]));
    browser.run(&format!("{box_of} await press('Remove ONE'); await sees('has been removed'); await set(1); await sees('Not set')"));
}

#[test]
fn an_admin_sees_everybodys_state_and_another_accounts_links_say_so() {
    let home = Home::with_stub().policy("writes = 'ask'").env("MCP_BRIDGE_ADMINS", "alice");
    home.write("MCPs/torn.json", "{\"mcpServers\": ");
    let [alice, bob] = ["alice", "bob"].map(|user| home.token(user));
    let team = home.serve();
    let mut his = team.client_with(&bob, Era::Legacy, json!({}));
    let file = his.run("deliver(b'his', 'a.txt'); 1 / 0").fields["files"][0]["url"].take();
    let job = his.background("await mcp_stub.write(id=1)");
    team.client(&alice, Era::Legacy).ok("deliver(b'hers', 'a.txt')");
    let mut browser = signed_in(&home, &team, &alice);
    browser.run("await sees('A job waits for bob to answer'); await page.getByLabel('3 runs, 1 failed').waitFor(); await sees('torn.json')");
    browser.run("await follow('Runs'); await sees('Waits for its user'); await follow('await mcp_stub.write(id=1)'); await sees('of bob'); await sees('Waits for its user')");
    let note = his.look(&job, 0).text;
    let request = note
        .split("open ")
        .nth(1)
        .unwrap()
        .split(['.', '\n'])
        .take(4)
        .collect::<Vec<_>>()
        .join(".");
    browser.run(&format!("await visit({request:?}); await sees('may be for another account; you are signed in as alice')"));
    browser
        .run(&format!("await page.goto({file}); await sees('That file is gone, or is not yours')"));
    assert!(!team.visit(&bob, "GET /", "").text.contains("torn.json"));
}

#[test]
fn signing_in_ends_on_a_page_and_two_bridges_leave_each_other_alone() {
    let (home, other_home) = (Home::new(), Home::new());
    let name = "a.user.with.a.long.name.that.does.not.fit@example.test";
    let (token, other_token) = (home.token(name), other_home.token("bob"));
    let (team, other_team) = (home.serve(), other_home.serve());
    let file =
        team.client(&token, Era::Legacy).run("deliver(b'x', 'a.txt')").fields["files"][0]["url"]
            .take();
    let mut browser = Browser::at(&home, file.as_str().unwrap());
    let download = format!(
        "const download = page.waitForEvent('download'); {} await sees('has begun'); return (await download).suggestedFilename()",
        sign_in(&token)
    );
    assert_eq!(browser.run(&download), "a.txt");
    browser.run(&format!("await sees('Signed in as {name}'); await visit('http://{}/'); {} await sees('Signed in as bob')", other_team.host, sign_in(&other_token)));
    browser.visit("/", &format!("await sees('Signed in as {name}')"));

    // The visit ends while a page with a form is open.
    browser.run(&format!("await page.route('**/visit-*/', (route) => route.abort()); await page.context().clearCookies(); await press('Check again');
        await page.unrouteAll(); {} await sees('Granted folders')", sign_in(&token)));
}

#[test]
fn no_page_tells_a_user_to_run_a_command() {
    let home = Home::new();
    let token = home.token("alice");
    let team = home.serve();
    let mut browser = signed_in(&home, &team, &token);
    assert_contains(
        browser
            .run("await sees('only the standard library'); return page.innerText('main')")
            .as_str()
            .unwrap(),
        "Code sees none of your files.",
    );
    let missing = [
        "/jobs/0",
        "/plans/9",
        "/runs/0",
        "/runs/0/undo",
        "/approvals/0",
        "/workflows/none",
        "/server?name=none",
    ];
    for path in
        ["/", "/approvals", "/runs", "/jobs", "/workflows", "/servers"].into_iter().chain(missing)
    {
        let text = browser.visit(path, "return page.innerText('main')");
        assert!(!text.as_str().unwrap().contains("mcp-bridge "), "{path}: {text}");
    }
}
