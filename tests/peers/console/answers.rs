//! What the pages say of requests, jobs and plans, most of all just after an answer.

use std::process::Stdio;

use serde_json::json;

use super::open;
use crate::node;
use crate::support::{Finished, Home, binary};

const WRITE: &str = "await mcp_stub.write(id=1)";
const PLAN: &str =
    "with runtime.plan() as plan:\n  for n in range(1, 5): await mcp_stub.write(id=n)";

fn asking_home() -> Home {
    Home::with_stub().policy("writes = 'ask'").env("USER", "ada")
}

#[test]
fn an_answer_is_shown_with_who_where_and_when_and_an_unused_approval_can_be_withdrawn() {
    let home = asking_home();
    let (mut browser, _console) = open(&home, &[]);
    let mut client = home.start();
    let run = client.run(WRITE).request_id().to_owned();
    browser.visit("/approvals", "await follow('Review'); await press('Deny'); await sees('Denied: Call stub/write');
        await follow('Call stub/write'); await sees(/Denied by ada in the console, \\d+ \\w+, \\d\\d:/); await sees('\"id\": 1')");
    browser.visit(&format!("/runs/{run}"), "await sees('Denied by ada in the console')");
    client.run(WRITE).fails_with("declined");

    client.run(WRITE).fails_with("cannot ask");
    browser.visit("/approvals", "await sees('You have answered this before'); await follow('Review'); await press('Approve');
        await sees('It has not been used yet'); await follow('Call stub/write'); await press('Withdraw the approval');
        await sees('Withdrawn: Call stub/write'); await rows(2)");
    client.run(WRITE).fails_with("cannot ask");
    browser.run("await follow('Review'); await press('Approve'); await sees('not been used yet')");
    let used_by = client.run(WRITE).request_id()[..12].to_owned();
    browser.run(&format!("await sees('It has been used, by run {used_by}'); await follow('Call stub/write'); await sees('Approved by ada'); await gone('Withdraw')"));
    assert_eq!(home.journal("stub", "write"), ["1"]);
}

#[test]
fn a_plan_has_one_request_and_a_denial_says_what_had_been_sent() {
    let home = asking_home();
    let (mut browser, _console) = open(&home, &[]);
    let mut client = home.start();
    client.run(&format!("{PLAN}\nawait plan.apply()"));
    browser.visit("/jobs", "await sees('Waits for you'); await follow('Approvals'); await follow('Review'); await sees('Approve all 4');
        await page.route('**/approvals/*?*', (route) => route.abort())");
    client.run("plan.drop(3); await plan.apply()");
    browser.run("await page.evaluate(() => document.body.classList.add('still')); await page.unrouteAll();
        await page.evaluate(() => document.querySelector('[value=deny]')?.click()); await sees('its plan has changed since');
        await follow('Approvals'); await sees('Send plan 1: 3 writes'); await gone('4 writes'); await follow('Review'); await press('Approve');
        await follow('Jobs and plans'); await sees('Approved')");
    home.open_gate("fail-2");
    client.run("await plan.apply()").fails_with("write 2");
    client.run("plan.drop(2); await plan.apply()").fails_with("cannot ask");
    browser.visit("/approvals", "await follow('Review'); await press('Deny'); await sees('Plan 1 has completed 1 of its 4 writes');
        await gone('not sent'); await page.locator('#done').getByRole('link', {name: 'Plan 1', exact: true}).click();
        await page.locator('.facts').getByText('Denied').waitFor()");
}

#[test]
fn one_approval_of_two_identical_calls_shows_the_write_and_a_double_click_approves_once() {
    let home = asking_home();
    let (mut browser, _console) = open(&home, &[]);
    let mut client = home.start();
    for session in ["one", "two"] {
        client.call(json!({"code": WRITE, "background": true, "session": session})).job();
    }
    browser.visit("/jobs", "await page.getByText('Waits for you').nth(1).waitFor(); await follow('Approvals'); await follow('Review');
        const form = await page.evaluate(() => [document.forms.answer.action, `choice=approve&shown=${document.forms.answer.shown.value}`]);
        await press('Approve'); await sees('It has been used, by run'); await sees('See job'); await sees('a further request for the same thing');
        const again = await page.evaluate(([url, body]) => fetch(url, {method: 'POST', body: new URLSearchParams(body)}).then((it) => it.url), form);
        if (again !== page.url()) throw again;
        await follow('Review'); await sees('The same was asked before. Approved by ada');
        await follow('Jobs and plans'); await sees('Success'); await sees('Waits for you')");
    assert_eq!(home.journal("stub", "write"), ["1"]);
}

#[test]
fn an_answer_in_a_real_clients_question_shows_on_the_open_page() {
    let home = asking_home();
    let (mut browser, _console) = open(&home, &[]);
    let mut command = node(&home, "eliciting_client.cjs");
    command.arg(binary()).arg(WRITE).arg(home.path("answer"));
    let client = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    browser.visit("/approvals", "await follow('Review'); await sees('Arguments')");
    home.write("answer", "");
    browser.run("await sees('Approved by ada in the client'); await page.locator('#answer').waitFor({state: 'detached'})");
    assert_eq!(Finished::awaiting(client).code, 0);
    assert_eq!(home.journal("stub", "write"), ["1"]);
}

#[test]
fn every_search_box_matches_trimmed_words_in_any_order_and_case() {
    let home = Home::new().server("crm", &[]);
    let (mut browser, _console) = open(&home, &[]);
    let mut client = home.start();
    client.ok("with runtime.plan():\n  for n in range(200): await mcp_crm.write(id=f'C-{1000 + n}', name='The \"Big\" deal' if n == 7 else 'other')");
    client.ok("print('Alpha beta')");
    let search = |label: &str, cases: serde_json::Value| {
        format!(
            "for (const [words, count] of {cases}) {{ await page.getByLabel('{label}').fill('none such'); await rows(0); await page.getByLabel('{label}').fill(words); await rows(count) }}"
        )
    };
    let writes = json!([
        ["C-1137 ", 1],
        ["The \"Big\" deal", 1],
        ["deal BIG", 1],
        ["crm/write", 200],
        [" pending c-1001", 1]
    ]);
    browser.visit("/plans/1", &search("Filter by", writes));
    browser.visit(
        "/runs",
        &search("Code or output", json!([[" BETA alpha ", 1], ["range(200) crm", 1]])),
    );
    browser.visit(
        "/server?name=crm",
        &search("Filter", json!([["RECORD stores ", 1], ["crm/delete_all", 1]])),
    );
}

#[test]
fn a_cancelled_job_is_no_failure_and_a_write_in_flight_is_no_mystery() {
    let home = Home::with_stub();
    let (mut browser, _console) = open(&home, &[]);
    let mut client = home.start();
    let job = client.background(
        "with runtime.plan() as plan: await mcp_stub.write(id=1, then='never')\nawait plan.apply()",
    );
    browser.visit("/plans/1", "await sees('Sending'); await gone('Unknown')");
    browser.visit(&format!("/jobs/{job}"), "await press('Cancel job'); await sees('Cancelled'); await gone('Sandbox error');
        await follow('Runs'); await page.locator('tbody').getByText('Cancelled').waitFor();
        await page.getByLabel('Status').selectOption('failed'); await sees('No run matches');
        await follow('Overview'); await sees('0% of runs'); await page.getByLabel('1 runs, 0 failed').waitFor()");
    browser.visit("/plans/1", "await sees('Unknown'); await gone('Sending')");
}

#[test]
fn live_output_follows_its_end_and_shows_no_escapes() {
    let home = Home::with_stub();
    let (mut browser, _console) = open(&home, &[]);
    let mut client = home.start();
    let code = "for gate in 'abc':
    for n in range(100): print(f'line {gate}{n}')
    for n in range(50): print(f'\\r\\x1b[?25l\\x1b[1;32m{n}%\\x1b[0m', end='')
    print(); await mcp_stub.gate(file=gate)";
    let job = client.background(code);
    let distance = "return page.locator('pre.output').evaluate((it) => [it.scrollTop > 0, it.scrollHeight - it.scrollTop - it.clientHeight < 2, /u001b|48%/.test(it.textContent)])";
    assert_eq!(
        browser.visit(&format!("/jobs/{job}"), &format!("await sees(/a99\\s+49%/); {distance}")),
        json!([true, true, false])
    );
    home.open_gate("a");
    assert_eq!(
        browser.run(&format!("await sees(/b99\\s+49%/); {distance}")),
        json!([true, true, false])
    );
    browser.run("await page.locator('pre.output').evaluate((it) => it.scrollTop = 0)");
    home.open_gate("b");
    assert_eq!(
        browser.run(&format!("await sees(/c99\\s+49%/); {distance}")),
        json!([false, false, false])
    );
}
