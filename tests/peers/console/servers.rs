//! What the pages say of servers, beside a client that has its own view of them.

use serde_json::json;

use super::open;
use crate::support::{Client, Era, Home};

fn client_with(home: &Home, variable: &str, value: &str) -> Client {
    let mut bridge = home.bridge(&[]);
    bridge.env(variable, value);
    Client::start(bridge, Era::Legacy, json!({}))
}

#[test]
fn a_mended_server_is_shown_to_start_and_an_old_error_is_shown_as_old() {
    let home = Home::new();
    home.configure("stub", json!({"command": "pyhton3"}));
    let mut client = home.start();
    client.run("await mcp_stub.echo()").fails_with("not found");
    let (mut browser, _console) = open(&home, &[]);
    browser.run("await sees('does not work'); await follow('stub'); await sees('pyhton3'); await sees('Failed for a client')");
    home.configure("stub", home.stub("stub", &["crash-if=broken"]));
    browser.run("await sees('Idle'); await sees('Stores a record'); await page.locator('.notice.bad').waitFor({state: 'detached'})");
    home.open_gate("broken");
    browser.run("await press('Check now'); await sees('Failed in a check')");
    std::fs::remove_file(home.path("stub/broken")).unwrap();
    browser.run("await press('Check now'); await sees(/An earlier error, \\d+ \\w+, .* It has started since/); await gone('Failed in a check');
        await follow('Overview'); await sees('it starts'); await gone('does not work')");
}

#[test]
fn the_consoles_variables_and_checks_do_not_pass_for_the_clients() {
    let home = Home::new();
    let mut entry = home.stub("stub", &[]);
    entry["env"] = json!({"KEY": "${ONLY_THE_CLIENTS}"});
    home.configure("theirs", entry.clone());
    entry["env"] = json!({"KEY": "${ONLY_THE_CONSOLES}"});
    home.configure("ours", entry);
    let mut client = client_with(&home, "ONLY_THE_CLIENTS", "1");
    client.ok("await mcp_theirs.echo()");
    client.run("await mcp_ours.echo()").fails_with("not set");
    let home = home.env("ONLY_THE_CONSOLES", "1");
    let (mut browser, _console) = open(&home, &[]);
    browser.visit("/server?name=theirs", "await sees('Running'); await sees('The console was started without'); await gone('Unusable')");
    browser.visit("/server?name=ours", "await sees('Failed for a client'); await press('Check now'); await sees('It has started elsewhere since'); await sees('which is not set')");
    client.finish();
    browser.run("await press('Check now'); await sees('An earlier error')");
}

#[test]
fn an_open_console_follows_an_upgrade_and_the_overview_names_what_is_wrong() {
    let tools = |reads: bool| json!([{"name": "echo", "annotations": {"readOnlyHint": reads}}]);
    let home = Home::new().server_with_tools("stub", &tools(true)).policy("writes = 'ask'");
    let list = |home: &Home| {
        home.start()
            .ok("await runtime.list_tools('stub'); await runtime.list_resources('stub'); None")
    };
    list(&home);
    let (mut browser, _console) = open(&home, &[]);
    browser.visit("/server?name=stub", "await sees(/^Allowed$/)");
    let mut upgraded = tools(false);
    upgraded.as_array_mut().unwrap().push(json!({"name": "brand_new"}));
    home.write("stub/stub.tools", upgraded.to_string());
    list(&home);
    browser.run("await sees('mcp_stub.brand_new'); await gone(/^Allowed$/); await sees('Asks')");

    for name in ["a", "b", "c"] {
        home.configure(name, json!({"command": "no-such-server"}));
        home.start().run(&format!("await mcp_{name}.any()")).fails_with("not found");
    }
    home.write("MCPs/torn.json", "{\"mcpServers\": ");
    browser.visit("/", "await page.getByText('does not work').nth(2).waitFor(); await sees('has changed its tools');
        await page.locator('#attention').getByText('torn.json').first().waitFor()");
}
