//! The console in headless Chromium, beside real bridges.

mod answers;
mod runs;
mod servers;
mod teams;

use serde_json::json;

use crate::browser::Browser;
use crate::support::{Client, Console, Era, Home, PYTHON, eventually, free_port, succeed};

fn open(home: &Home, arguments: &[&str]) -> (Browser, Console) {
    let console = Console::start(home, &[&["--no-open"], arguments].concat());
    (Browser::at(home, &console.address), console)
}

#[test]
fn requests_come_and_go_and_are_answered_by_keyboard() {
    let home = Home::with_stub().policy("writes = 'ask'");
    let (mut browser, _console) = open(&home, &[]);
    browser.run("await follow('Approvals'); await sees('Nothing is waiting for you')");
    let mut client = home.start();
    let record = "with runtime.plan() as plan:\n  for n in range(1, 451): await mcp_stub.write(id=n, team='odd' if n == 333 else 'usual')";
    let job = client.background(&format!("{record}\nlen(await plan.apply())"));
    assert_eq!(
        browser.run("await sees('Send plan 1: 450 writes'); return page.title()"),
        "(1) Approvals · mcp-bridge"
    );
    browser.run("await follow('Review'); await rows(200); await follow('Next'); await follow('Next'); await sees('page 3 of 3'); await rows(50);
        await page.getByLabel('Filter by').fill('odd'); await rows(1); await page.reload(); await rows(1); await sees('333');
        for (let n = 0; await page.evaluate(() => document.activeElement.value) !== 'approve'; n++) {
            if (n > 20) throw 'the button cannot be reached';
            await page.keyboard.press('Tab');
        }
        await page.keyboard.press('Enter'); await sees('Approved: Send plan 1')");
    assert!(client.look(&job, 60).success().starts_with("450"));

    let write = "await mcp_stub.write(id='last')";
    client.run(write);
    browser.run("await follow('Review'); await sees('\"id\": \"last\"'); await press('Deny'); await sees('The call was not sent')");
    client.run(write).fails_with("the user declined it");
    client.run(write);
    let address = browser.run(
        "await follow('Review'); await sees('Arguments'); return new URL(page.url()).pathname",
    );
    succeed(&mut home.bridge(&["deny", address.as_str().unwrap().rsplit('/').next().unwrap()]));
    assert_eq!(
        browser.run("await sees('with a command'); return page.title()"),
        "Denied: Call stub/write · mcp-bridge"
    );
    let home = home.env("MCP_BRIDGE_APPROVAL_TIMEOUT", "1");
    let refusal = home.start().run("await mcp_stub.write(id='late')").text;
    browser.visit(
        &format!("/approvals/{}", &refusal.split("bridge approve ").nth(1).unwrap()[..12]),
        "await sees('has expired')",
    );
}

#[test]
fn runs_are_filtered_opened_and_kept_current_without_disturbing_the_reader() {
    let home = Home::with_stub();
    let (mut browser, _console) = open(&home, &[]);
    browser.run("await follow('Runs'); await sees('No runs yet')");
    let mut client = home.start();
    client.run("await mcp_stub.echo(colour='teal')  # look\nprint('Needle'); deliver(b'<b>bold</b>', 'page.html'); 1 / 0");
    Client::start_as("other-app", home.bridge(&[]), Era::Legacy, json!({})).ok("2");
    (0..60).for_each(|number| drop(client.ok(&format!("filler = {number}"))));
    browser.run("await sees('filler = 59'); await rows(50); await follow('Older runs'); await rows(12); await page.goBack(); await rows(50);
        for (const [label, wanted, count] of [['Code or output', 'needle', 1], ['Client', 'other-app', 1], ['Last day', '2001-01-01', 0], ['First day', '2999-01-01', 0]]) {
            await page.getByLabel(label).fill(wanted); await rows(count); await page.getByLabel(label).fill(''); await rows(50);
        }
        await page.getByLabel('Code or output').pressSequentially('fil'); await page.waitForURL(/q=fil/);
        await page.evaluate(() => scrollTo(0, 600))");
    client.ok("filler = 'new'");
    let kept = "await sees(\"'new'\"); return page.evaluate(() => [document.activeElement.value, scrollY >= 600])";
    assert_eq!(browser.run(kept), json!(["fil", true]));
    browser.run("await page.getByText('filler = 40').selectText()");
    client.ok("filler = 'newer'");
    assert_eq!(
        browser.run("await sees('newer'); return page.evaluate(() => String(getSelection()))"),
        "filler = 40"
    );

    let opened = browser.visit("/runs", "await page.getByLabel('Server').selectOption('stub'); await rows(1);
        await page.getByLabel('Status').selectOption('timeout'); await sees('No run matches');
        await page.getByLabel('Status').selectOption('error'); await follow('mcp_stub.echo');
        await sees('ZeroDivisionError'); await page.locator('summary').click(); await sees('\"colour\": \"teal\"');
        const [download] = await Promise.all([page.waitForEvent('download'), follow('page.html')]);
        return [await page.innerText('.comment'), download.suggestedFilename(), /[\\d.]+ m?s$/.test(await page.innerText('summary'))]");
    assert_eq!(opened, json!(["# look", "page.html", true]));
    browser.run("await page.goBack(); await rows(1); if (!page.url().includes('status=error')) throw page.url()");
}

#[test]
fn a_job_is_watched_and_cancelled_and_a_stopped_plan_says_why() {
    let home = Home::with_stub();
    let (mut browser, _console) = open(&home, &[]);
    browser.run(
        "await follow('Jobs and plans'); await sees('No jobs yet'); await sees('No plans yet')",
    );
    let mut client = home.start();
    home.open_gate("fail-3");
    client.run("with runtime.plan() as plan:\n  for n in range(1, 6): await mcp_stub.write(id=n)\nawait plan.apply()");
    browser.run("await sees('2 of 5, 1 failed'); await follow('Plan 1'); await sees('Write 3 of 5 (stub.write) failed: record 3 is locked')");
    let job = client.background("print(6 * 7); await mcp_stub.write(id=0, then='go'); print(8 * 9); await asyncio.sleep(600)");
    browser.run("await page.goBack(); await follow('print(6 * 7)'); await sees(/^42$/)");
    home.open_gate("go");
    browser.run(
        "await sees(/^42\\s72$/); await press('Cancel job'); await sees('The job was cancelled')",
    );
    client.look(&job, 60).fails_with("cancelled");
}

#[test]
fn servers_show_their_state_their_error_and_their_tools_with_the_policy() {
    let home = Home::new().policy("ask = ['stub/write']\ndeny = ['stub/delete_all']");
    let (mut browser, _console) = open(&home, &[]);
    browser.run("await follow('Servers'); await sees('No servers were found')");
    home.configure("stub", home.stub("stub", &[]));
    home.configure("broken", json!({"command": *PYTHON, "args": ["-c", "exit('no licence')"]}));
    home.configure("missing", json!({"command": "no-such-server"}));
    browser.run("await follow('broken'); await press('Check now'); await sees('Failed'); await sees('[mcp:broken] no licence');
        await follow('Servers'); await follow('missing'); await press('Check now'); await sees(\"Give the command's full path\");
        await follow('Servers'); await follow('stub'); await sees('~/MCPs/stub.json'); await press('Check now');
        await page.getByLabel('Filter').fill('stores a record'); await rows(1); await sees('Asks'); await sees('Idle');
        await follow('Servers'); await page.getByLabel('Search every').fill('erase records'); await sees('deny = [\"stub/delete_all\"]');
        await page.getByLabel('Search every').fill(''); await rows(3)");
    let mut client = home.start();
    client.ok("await mcp_stub.echo()");
    browser.run("await sees('Running')");
    client.kill();
    browser.run("await sees('Idle')");
}

#[test]
fn the_overview_counts_real_bytes_and_outlives_a_lost_connection() {
    let (home, port) =
        (Home::with_stub().policy("deny = ['stub/nothing']"), free_port().to_string());
    home.write("data/file", "");
    succeed(home.bridge(&["folders", "add"]).arg(home.path("data")));
    let (mut browser, mut console) = open(&home, &["--port", &port]);
    browser.run("await sees('No runs yet'); await sees('it starts'); await sees('matches no tool'); await sees(/data$/); await sees('only the standard library')");
    let mut client = home.start();
    // The server returns it twice: as text, and as structured content.
    client.ok("len((await mcp_stub.echo(text='x' * 2**20)).text) > 0");
    client.run("1 / 0");
    browser.run("await sees('Tools returned 2.0 MiB; those runs replied with 5 B'); await sees('50% of runs');
        await page.getByLabel('2 runs, 1 failed').click(); await rows(2); await page.goBack();
        await press('Check again'); await sees('it starts');
        await page.context().setOffline(true); await sees('connection to the console is lost'); await page.context().setOffline(false)");
    client.run("1");
    assert_eq!(browser.run("await sees('33% of runs'); return page.innerText('#connection')"), "");
    console.process.0.kill().unwrap();
    console.process.0.wait().unwrap();
    console = Console::start(&home, &["--no-open", "--port", &port]);
    browser.run(&format!("await sees('was restarted'); await (await page.context().newPage()).goto({:?}); await page.locator('#connection:empty').waitFor({{state: 'attached'}})", console.address));
}

#[test]
fn hostile_text_stays_text_and_other_pages_get_nothing() {
    let attack = "<img src=x onerror=\"document.title='owned'\">\u{202e}\u{1b}";
    let tools = json!([{"name": "write", "description": attack, "inputSchema": {}}]);
    let home = Home::new().server_with_tools("stub", &tools).policy("writes = 'ask'");
    let mut entry = home.stub("other", &[]);
    entry["env"] = json!({"API_TOKEN": "tok-<12345678>"});
    home.configure("other", entry);
    let mut client = Client::start_as(attack, home.bridge(&[]), Era::Legacy, json!({}));
    let code = format!(
        "text = {} + 'tok-<12345678>'; print(text)\nwith runtime.plan() as plan: await mcp_stub.write(id=text)\nawait mcp_stub.write(id=text)",
        json!(attack)
    );
    let job = client.call(json!({"code": code, "background": true, "session": attack})).job();
    let (mut browser, console) = open(&home, &[]);
    let request = browser.run("await follow('Approvals'); await follow('Review'); await sees('Arguments'); return new URL(page.url()).pathname");
    let check = "await sees('<img src=x'); const html = await page.content();
        return [await page.locator('main img').count(), /[\\u202e\\u001b]|12345678/.test(html), html.includes('\\\\u202e')]";
    let check = |browser: &mut Browser, path: &str| {
        assert_eq!(browser.visit(path, check), json!([0, false, true]), "{path}")
    };
    for path in [
        "/approvals",
        request.as_str().unwrap(),
        "/jobs",
        &format!("/jobs/{job}"),
        "/plans/1",
        "/server?name=stub",
    ] {
        check(&mut browser, path);
    }

    // A page on another port of this machine counts as the same site, so the cookie goes with its requests.
    let (target, other) = (
        format!("http://{}{}", console.host, request.as_str().unwrap()),
        format!("http://127.0.0.1:{}/", free_port()),
    );
    let page = format!(
        "<iframe src='{target}'></iframe><form method=post action='{target}'><button name=choice value=approve>Go</button></form>"
    );
    let foreign = format!("await page.route('{other}', (route) => route.fulfill({{contentType: 'text/html', body: {page:?}}})); await page.goto('{other}');
        const framed = await page.frames()[1].getByText('Arguments').count();
        await press('Go'); await sees('only from its own pages'); return framed");
    let inline = "return page.evaluate(() => { document.body.appendChild(document.createElement('script')).text = 'window.ran = 1'; return [window.ran ?? 0, document.cookie.replace(/mcp-bridge-zone=[^;]*/, '')] })";
    assert_eq!(browser.run(inline), json!([0, ""]));
    assert_eq!(browser.run("return [...hosts]"), json!([console.host]));
    assert_eq!(browser.run(&foreign), 0);
    succeed(&mut home.bridge(&["jobs", "cancel", &job]));
    check(&mut browser, "/runs");
    check(&mut browser, &format!("/runs/{job}"));
    assert!(home.journal("stub", "write").is_empty());
    browser.run("await page.context().clearCookies(); await page.reload(); await sees(\"needs the console's key\")");
}

/// Set `MCP_BRIDGE_TEST_SCREENSHOTS` to a folder to see them too.
#[test]
fn every_page_is_accessible_wide_and_narrow_in_light_and_dark() {
    let home = Home::new()
        .server("tracker", &[])
        .policy("ask = ['tracker/write']\ndeny = ['tracker/delete_all']")
        .server("store", &[]);
    home.configure("wiki", json!({"command": "wiki-server"}));
    home.write("sales/file", "");
    home.write("sales/notes.txt", "kept\nold\n");
    succeed(home.bridge(&["folders", "add", "--write"]).arg(home.path("sales")));
    let mut client = Client::start_as("claude-ai", home.bridge(&[]), Era::Legacy, json!({}));
    let run = client.run("pages = await asyncio.gather(*(mcp_tracker.echo(page=n, text='x' * 50_000) for n in range(12)))\n# Only the total goes back to the model.\ndeliver(b'id,total', 'summary.csv')\nprint(f\"{len(pages)} pages\")");
    client.run("await mcp_wiki.search(query='roadmap')");
    home.open_gate("fail-3");
    client.run("with runtime.plan() as plan:\n  for n in range(1, 6): await mcp_store.write(id=n)\nawait plan.apply()");
    client.run("await mcp_tracker.write(id=7, title='Ship the report')");
    let mut second = home.start();
    let job = second.background("with runtime.plan() as plan:\n  for n in range(200): await mcp_tracker.write(id=1400 + n, state='closed', labels=['stale']); plan.describe(f'Issue {n} is stale', before={'state': 'open'})\nprint('200 issues are stale')\nawait plan.apply()");
    let changes = client.run("import os; os.chdir(runtime.folders()[0]['path'])\nopen('notes.txt', 'w').write('kept\\nnew\\n'); os.rename('file', 'moved'); None");
    let changes = format!("/runs/{}", &changes.request_id()[..12]);
    let pending = home.cli(&["approvals", "--json"]).json()[0]["id"].as_str().unwrap().to_owned();
    succeed(&mut home.bridge(&["approve", &pending, "--yes"]));
    home.write("report.py", "def main(month: str, top: int = 10):\n    'The sales of a month.'\n    return f'{top} rows for {month}'");
    succeed(home.bridge(&["workflow", "add", "report"]).arg(home.path("report.py")));
    succeed(&mut home.bridge(&["workflow", "run", "report", "month=May"]));
    let (mut browser, _console) = open(&home, &[]);
    let plan = browser.run("await sees('it starts'); await follow('Approvals'); await sees('200 writes'); return page.getByText('Review').last().getAttribute('href')");
    let difference =
        browser.visit(&changes, "return page.getByText('Difference').getAttribute('href')");
    let pages = [
        ("overview", "/"),
        ("approvals", "/approvals"),
        ("approval", plan.as_str().unwrap()),
        ("answered", &format!("/approvals/{pending}")),
        ("runs", "/runs"),
        ("run", &format!("/runs/{}", run.request_id())),
        ("changes", &changes),
        ("difference", difference.as_str().unwrap()),
        ("undo", &format!("{changes}/undo")),
        ("jobs", "/jobs"),
        ("job", &format!("/jobs/{job}")),
        ("plan", "/plans/1"),
        ("workflows", "/workflows"),
        ("workflow", "/workflows/report"),
        ("servers", "/servers"),
        ("server", "/server?name=tracker"),
        ("failed-server", "/server?name=wiki"),
        ("bad-address", "/plans/x"),
    ];
    for (width, scheme) in [(1200, "light"), (360, "dark"), (1200, "dark"), (360, "light")] {
        browser.run(&format!("await page.setViewportSize({{width: {width}, height: 760}}); await page.emulateMedia({{colorScheme: '{scheme}'}})"));
        for (name, path) in pages {
            let faults = browser.visit(path, "return faults()");
            if let Ok(folder) = std::env::var("MCP_BRIDGE_TEST_SCREENSHOTS") {
                browser.run(&format!(
                    "await page.screenshot({{path: '{folder}/{name}-{width}-{scheme}.png'}})"
                ));
            }
            assert_eq!(faults, json!([]), "{name} at {width} in {scheme}");
        }
    }
}

#[test]
fn a_desktop_client_that_cannot_ask_gets_one_page_in_the_browser() {
    let home = Home::with_stub().policy("untrusted = ['stub/probe']");
    let opener = home.write_program("browser", "#!/bin/sh\necho \"$1\" >> \"$HOME/opened\"");
    let home = home.env("BROWSER", opener).env("MCP_BRIDGE_REPLY_WITHIN", "600");
    let opened = || home.read("opened").lines().map(str::to_owned).collect::<Vec<_>>();
    let write =
        |to| json!({"code": format!("await mcp_stub.write(id='{to}', to='{to}@a.example')")});
    let mut client = Client::start_as("claude-ai", home.bridge(&[]), Era::Legacy, json!({}));
    client.ok("print((await mcp_stub.probe()).text)");

    let call = client.begin(write("al"));
    eventually("the browser is opened", || opened().len() == 1);
    let mut browser = Browser::at(&home, &opened()[0]);
    let look =
        "await sees('stub/probe'); await sees('stub/write with al@a.example'); return faults()";
    assert_eq!(browser.run(look), json!([]));
    browser.run("await press('Approve always'); await sees('Allowed always')");
    client.reply(call).success();
    client.call(write("al")).success();

    let call = client.begin(write("eve"));
    browser.run("await follow('Review'); await press('Deny'); await sees('The call was not sent')");
    client.reply(call).fails_with("the user declined it");
    assert_eq!(opened().len(), 1);

    browser
        .run("await press('Forget'); await gone('Allowed always'); await page.goto('about:blank')");
    let call = client.begin(write("al"));
    eventually("the closed page is opened again", || opened().len() == 2);
    browser.run(&format!("await page.goto({:?}); await press(/^Approve$/)", opened()[1]));
    client.reply(call).success();
    assert_eq!(home.journal("stub", "write"), ["al", "al", "al"]);
}

#[test]
fn a_changed_tool_is_seen_and_accepted() {
    let tools = |description: &str| json!([{"name": "echo", "description": description}]);
    let home = Home::new().server_with_tools("stub", &tools("Repeats."));
    succeed(&mut home.bridge(&["servers", "check"]));
    home.write("stub/stub.tools", tools("Repeats <b>twice</b>.").to_string());
    succeed(&mut home.bridge(&["servers", "check"]));
    let (mut browser, _console) = open(&home, &[]);
    let accept =
        "await sees('+ description: \"Repeats <b>twice</b>.\"'); await press('Accept the changes');
        await page.locator('#accept').waitFor({state: 'detached'})";
    browser.visit("/server?name=stub", accept);
    assert_eq!(home.cli(&["servers", "changes", "--json"]).json(), json!({}));
}

#[test]
fn writes_are_unticked_across_pages_and_filters() {
    let home = Home::with_stub().policy("writes = 'ask'");
    let (mut browser, _console) = open(&home, &[]);
    let mut client = home.start();
    let record = "with runtime.plan() as plan:\n  for n in range(1, 211): await mcp_stub.write(id=n); plan.describe(f'<b>Issue {n}', before=[-n])";
    let job = client.background(&format!("{record}\nawait plan.apply(); None"));
    let faults = browser.run("await follow('Approvals'); await follow('Review'); await sees('<b>Issue 2'); await sees('[-2]');
        const box = (n) => page.getByLabel(`Send write ${n}`, { exact: true });
        await box(3).uncheck(); await box(4).uncheck(); await follow('Next'); await rows(10); await box(205).uncheck();
        await page.getByLabel('Filter by').fill('[-4] issue'); await rows(1); await box(4).check();
        await page.getByRole('button', { name: 'Approve 208 of 210' }).waitFor();
        const found = await faults(); await press('Approve'); await sees('These writes were left out: 3, 205'); return found");
    assert_eq!(faults, json!([]));
    assert!(client.look(&job, 60).success().contains("which are not sent: 3, 205."));
    assert_eq!(home.journal("stub", "write").len(), 208);
}

#[test]
fn a_runs_file_changes_are_compared_and_undone() {
    let home = Home::new();
    home.write("data/notes", "kept\n<i>old</i>\n");
    home.write("data/other", "mine");
    succeed(&mut home.bridge(&["folders", "add", "~/data", "--write"]));
    let (mut browser, _console) = open(&home, &[]);
    let code = "import os; os.chdir(runtime.folders()[0]['path'])\nfor name in ('notes', 'other'): open(name, 'w').write('kept\\nnew\\n')";
    let mut client = home.start();
    client.ok(code);
    home.write("data/other", "edited since");
    let seen = browser.run("await follow('Runs'); await follow('import os'); await sees('2 overwritten in ~/data');
        const found = await faults(); await follow('Difference'); await sees('before the run');
        const lines = await page.locator('del, ins').allTextContents(); found.push(...await faults());
        await page.goBack(); await follow('Undo'); await sees('It has changed since'); found.push(...await faults());
        await press('Restore 1 path'); await sees('Restored 1 path'); return [lines, found]");
    assert_eq!(seen, json!([["-<i>old</i>\n", "+new\n"], []]));
    assert_eq!(
        [home.read("data/notes"), home.read("data/other")],
        ["kept\n<i>old</i>\n", "edited since"]
    );
    browser.run("await follow('Take this back'); await press('Restore 1 path'); await sees('Restored 1 path')");
    assert_eq!(home.read("data/notes"), "kept\nnew\n");
}
