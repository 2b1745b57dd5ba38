//! The list of runs and a run's page, and what holds for every page.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::json;

use super::open;
use crate::support::{Home, assert_contains};

#[test]
fn a_runs_link_gives_its_own_bytes_or_says_that_they_are_gone() {
    let home = Home::new();
    let mut client = home.start();
    let first = client.run("deliver(b'first', 'report.txt')").request_id().to_owned();
    std::fs::remove_file(home.path("MCPs/outputs/report.txt")).unwrap();
    let second = client.run("deliver(b'later', 'report.txt')").request_id().to_owned();
    let (mut browser, _console) = open(&home, &[]);
    let fetch =
        "const link = await page.getByRole('link', {name: 'report.txt'}).getAttribute('href');
        return page.evaluate((link) => fetch(link).then((it) => it.text()), link)";
    assert_eq!(browser.visit(&format!("/runs/{second}"), fetch), "later");
    browser.visit(
        &format!("/runs/{first}"),
        "await follow('report.txt'); await sees('That file is gone')",
    );
}

#[test]
fn a_run_is_listed_while_it_goes_and_after_its_bridge_was_killed() {
    let home = Home::with_stub();
    let (mut browser, _console) = open(&home, &[]);
    let mut client = home.start();
    client.begin(json!({"code": "await mcp_stub.write(id=1, then='never')", "timeout": 100}));
    browser.visit("/runs", "await page.locator('tbody').getByText('Running').waitFor(); await follow('mcp_stub.write'); await sees('in flight')");
    client.kill();
    browser.run("await sees('Its bridge ended before the run did'); await sees('no answer'); await follow('Runs');
        await page.getByLabel('Status').selectOption('failed'); await page.locator('tbody').getByText('Cut off').waitFor();
        await follow('Overview'); await sees('100% of runs')");
}

#[test]
fn a_slow_or_failed_call_is_found_among_many_and_refusals_are_counted() {
    let home = Home::with_stub().policy("deny = ['stub/delete_all']");
    let code = "for n in range(700):
    await (mcp_stub.rendezvous(parties=1, ms=1500) if n == 650 else mcp_stub.echo(n=n))
for call in [mcp_stub.delete_all] * 300 + [mcp_stub.fail]:
    try: await call()
    except runtime.MCPError: pass";
    let mut client = home.start();
    let run = client.call(json!({"code": code, "timeout": 100})).request_id().to_owned();
    client.finish();
    let (mut browser, _console) = open(&home, &[]);
    let seen = browser.visit(&format!("/runs/{run}"), "await sees('300 times'); await sees('701 of 701, 1 failed');
        const first = (text) => page.locator('.call').first().getByText(text).first().waitFor();
        await page.getByLabel('Order').selectOption('slowest'); await first('stub.rendezvous');
        await page.getByLabel('Order').selectOption('failed'); await first('no such row');
        await page.getByLabel('Filter by').fill('echo 699'); await sees('1 of 701');
        return page.evaluate(() => [document.querySelectorAll('.line').length, getComputedStyle(document.querySelector('.line'), '::before').content, document.querySelector('.python').getBoundingClientRect().top + scrollY < innerHeight])");
    assert_eq!((&seen[0], &seen[2]), (&json!(5), &json!(true)));
    assert_contains(seen[1].as_str().unwrap(), "counter(line)");
}

#[test]
fn days_are_the_readers_own() {
    let home = Home::new();
    home.start().ok("1");
    let (mut browser, _console) = open(&home, &[]);
    // At any time, the day in one of these zones is not the day in UTC.
    for zone in ["Pacific/Kiritimati", "Pacific/Pago_Pago"] {
        browser.run(&format!("const session = await page.context().newCDPSession(page); await session.send('Emulation.setTimezoneOverride', {{timezoneId: '{zone}'}});
            await follow('Runs'); await rows(1);
            const day = await page.locator('time').evaluate((it) => new Date(it.dateTime).toLocaleDateString('sv'));
            await page.getByLabel('First day').fill('2999-01-01'); await rows(0);
            await page.getByLabel('Last day').fill(day); await page.getByLabel('First day').fill(day); await rows(1);
            await follow('Overview'); await page.locator(`a[href$='to=${{day}}'][title*='1 runs']`).waitFor(); await session.detach()"));
    }
}

#[test]
fn another_server_on_this_machine_gets_no_cookie() {
    let home = Home::new();
    let (mut browser, _console) = open(&home, &[]);
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}/approvals", other.local_addr().unwrap());
    let request = std::thread::spawn(move || {
        let mut heads = other.incoming().map(|stream| {
            let mut stream = stream.unwrap();
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = String::from_iter(lines.take_while(|line| !line.is_empty()));
            let _ = stream.write_all(
                b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: 5\r\n\r\nother",
            );
            head
        });
        heads.find(|head| !head.is_empty()).unwrap()
    });
    browser.run(&format!("await sees('Granted folders'); await page.evaluate(() => {{ location = '{address}' }}); await sees(/^other$/)"));
    let head = request.join().unwrap().to_lowercase();
    assert!(
        head.starts_with("get /approvals") && !head.contains("cookie") && !head.contains("visit-"),
        "{head}"
    );
    browser.visit("/runs", "await sees('No runs yet')");
}

#[test]
fn bad_addresses_the_keyboard_and_long_names_are_handled() {
    let name = "a_tool_with_a_very_long_name_".repeat(4);
    let home = Home::new()
        .server_with_tools("stub", &json!([{"name": name, "inputSchema": {}}]))
        .policy("writes = 'ask'");
    home.start().run(&format!("with runtime.plan() as plan:\n  for n in range(60): await mcp_stub.{name}(id=n)\nawait plan.apply()"));
    let (mut browser, _console) = open(&home, &[]);
    for address in ["/plans/x", "/runs?before=never", "/plans/1?page=-1", "/examine"] {
        browser.visit(address, "await sees('This address'); await sees('choose a page above')");
    }
    let seen = browser.visit("/approvals", "await follow('Review'); await page.getByLabel('Send write 60').focus();
        let hidden = 0;
        for (let n = 0; n < 40; n++) {
            await page.keyboard.press('Shift+Tab');
            hidden += await page.evaluate(() => document.activeElement.getBoundingClientRect().top < document.querySelector('header').getBoundingClientRect().bottom);
        }
        return [hidden, await page.locator('td.wide').first().evaluate((it) => it.offsetWidth > 500), await faults()]");
    assert_eq!(seen, json!([0, true, []]));
}
