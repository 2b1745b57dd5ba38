//! The report example at full size, on whichever runtime the tests are pointed at.

use std::io::Write;

use serde_json::json;

use crate::support::{Bridge, Home, succeed};
use crate::{home_with_an_index, tool};

const EXAMPLE: &str = include_str!("../../examples/report.py");

/// The shop's prices, behind the real filesystem server.
pub fn home_with_the_shop() -> Home {
    let home = home_with_an_index();
    let products =
        json!([{"sku": 1, "name": "tea", "price": 3}, {"sku": 2, "name": "coffee", "price": 4}]);
    home.write("shop/products.json", products.to_string());
    let command = tool("node_modules/.bin/mcp-server-filesystem");
    home.configure("files", json!({"command": command, "args": [home.path("shop")]}));
    home
}

#[test]
fn a_200_mb_file_and_a_real_servers_data_become_a_sheet_and_a_chart() {
    assert!(include_str!("../../README.md").contains(EXAMPLE.rsplit("\"\"\"\n\n").next().unwrap()));
    let home = home_with_the_shop();
    home.write("sales/2026.csv", "date,sku,quantity,customer\n");
    let rows =
        "2026-01-05,1,2,customer-0000000000000001\n2026-01-06,2,1,customer-0000000000000002\n"
            .repeat(10_000);
    let mut file = std::fs::File::options().append(true).open(home.path("sales/2026.csv")).unwrap();
    (0..250).for_each(|_| file.write_all(rows.as_bytes()).unwrap());
    assert!(file.metadata().unwrap().len() > 200_000_000);
    succeed(home.bridge(&["folders", "add"]).arg(home.path("sales")));
    succeed(&mut home.bridge(&["packages", "add", "pandas", "openpyxl", "matplotlib"]));

    let mut client = home.start();
    client.ok("1");
    let before = client.memory_megabytes("VmHWM");
    let code = EXAMPLE.replace("/srv/", &format!("{}/", home.path("").display()));
    let reply = client.call(json!({"code": code, "timeout": 120}));
    assert!(reply.text.starts_with("25000000 "), "{}", reply.text);
    for (name, signature) in [("report.xlsx", &b"PK"[..]), ("revenue.png", b"\x89PNG")] {
        assert!(
            std::fs::read(home.path("MCPs/outputs").join(name)).unwrap().starts_with(signature)
        );
    }
    // A debug build starts out far larger than a release, so the growth is what is held.
    let peak = client.memory_megabytes("VmHWM");
    #[allow(clippy::print_stdout, reason = "the figure of a release build goes into the docs")]
    {
        println!("peak resident memory: {peak} MB");
    }
    assert!(peak < before + 10, "{before} MB grew to {peak} MB");
}
