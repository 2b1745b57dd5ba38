//! A workflow's whole life: from a real client's model, through Chromium, to a schedule and a
//! second user.

use std::process::Stdio;

use serde_json::json;

use crate::applications::converse;
use crate::browser::Browser;
use crate::report::home_with_the_shop;
use crate::support::{Console, Daemon, assert_contains, eventually, succeed};

const EXAMPLE: &str = include_str!("../../examples/monthly_report.py");

#[test]
fn the_report_is_proposed_approved_scheduled_and_shared() {
    assert!(
        include_str!("../../docs/workflows.md")
            .contains(EXAMPLE.split_once("\"\"\"\n\n").unwrap().1)
    );
    let home = home_with_the_shop();
    home.write(
        "sales/2026.csv",
        "date,sku,quantity\n2026-09-05,1,2\n2026-10-05,1,10\n2026-10-06,2,3\n",
    );
    succeed(home.bridge(&["folders", "add"]).arg(home.path("sales")));
    succeed(home.bridge(&["folders", "add", "--user", "bob"]).arg(home.path("sales")));
    succeed(&mut home.bridge(&["packages", "add", "pandas", "openpyxl", "matplotlib"]));

    let code = EXAMPLE.replace("/srv/", &format!("{}/", home.path("").display()));
    let build =
        format!("{code}\nplt.rcParams['font.family'] = 'DejaVu Serif'\nawait main('2026-10')");
    let propose = "await runtime.propose_workflow('monthly-report', main, '* * * * * *', arguments={'month': '2026-10'})";
    let results = converse(&home, "claude-code", "claude", &[&build, propose]);
    assert_contains(results.last().unwrap()["text"].as_str().unwrap(), "waits for approval");

    let console = Console::start(&home, &["--no-open"]);
    let mut browser = Browser::at(&home, &console.address);
    let review = browser.visit("/approvals", "await follow('Review'); await sees('Add workflow'); return [await page.innerText('main'), await faults()]");
    for part in [
        "files/read_text_file (reads)",
        "sales (reads)",
        "openpyxl==",
        "* * * * * *",
        "DejaVu Serif",
    ] {
        assert_contains(review[0].as_str().unwrap(), part);
    }
    assert_eq!(review[1], json!([]));
    browser.run("await press('Approve'); await sees('No scheduler is running')");

    let scheduler = Daemon(home.bridge(&["scheduler"]).stderr(Stdio::null()).spawn().unwrap());
    let runs =
        || home.cli(&["workflow", "history", "monthly-report", "--json", "--limit=200"]).json();
    let has_a_run =
        |status: &str| runs().as_array().unwrap().iter().any(|run| run["status"] == status);
    // One run is enough. It installs the packages, which may take longer than one wait allows.
    eventually("a run has begun", || has_a_run("running"));
    succeed(&mut home.bridge(&["workflow", "unschedule", "monthly-report"]));
    while has_a_run("running") {
        std::thread::sleep(std::time::Duration::from_millis(500));
    }
    drop(scheduler);
    assert!(has_a_run("success"), "{}", runs());
    assert!(
        std::fs::read(home.path("MCPs/outputs/sales-2026-10 (2).xlsx")).unwrap().starts_with(b"PK")
    );
    let faults = browser.run(
        "await sees('Revenue in 2026-10: 42'); await sees('sales-2026-10 (2).xlsx'); return faults()",
    );
    assert_eq!(faults, json!([]));
    assert_eq!(browser.visit("/workflows", "await sees('Success'); return faults()"), json!([]));
    browser.run("await follow('monthly-report'); await page.getByLabel('Users of serve').fill('bob'); await press('Share with these'); await page.waitForSelector('input[value=bob]')");
    drop(browser);

    let token = home.token("bob");
    let team = home.serve();
    let mut browser = Browser::at(&home, &format!("http://{}/workflows", team.host));
    browser.run(&format!("await page.getByLabel('Token').fill({token:?}); await press('Sign in'); await press('Review'); await press('Approve')"));
    browser.run("await page.locator('#run').getByLabel('month').fill('2026-09'); await press('Run now'); \
        await page.locator('#runs .badge:not(.busy)').waitFor({timeout: 600_000}); await sees('Revenue in 2026-09: 6')");
    assert!(home.path(&format!("{}/outputs/sales-2026-09.xlsx", home.folder_of("bob"))).exists());
}
