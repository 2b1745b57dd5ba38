//! Finding what a service can do, on each of the user's accounts and among the saved tools.

use serde_json::json;

use super::home_with_forges;
use crate::support::{Home, assert_contains};

#[test]
fn a_tool_is_found_by_what_its_input_can_say() {
    let home = home_with_forges(&["forge"]);
    let mut client = home.start();
    for (query, tool) in [
        ("close issue", "issueEditIssue"),
        ("reopen an issue", "issueEditIssue"),
        ("archive a repo", "repoEdit"),
        ("who is notified", "repoEdit"),
        ("stop the stopwatch", "issueStopStopWatch"),
    ] {
        let first = client.value(&format!("runtime.search_tool_docs_sync('{query}')[0]['tool']"));
        assert_eq!(first, tool, "{query}");
    }
}

#[test]
fn a_hit_names_the_other_accounts_that_the_run_may_use() {
    let home = home_with_forges(&["home", "secret", "work"]).policy("deny = ['secret/*']");
    let mut client = home.start();
    let hits = client.value("await runtime.search_tool_docs('edit issue at work', limit=2)");
    assert_eq!([&hits[0]["server"], &hits[0]["tool"]], ["work", "issueEditIssue"]);
    assert!(hits[0]["description"].as_str().unwrap().ends_with(" Also on mcp_home."), "{hits}");
    assert_ne!(hits[1]["tool"], "issueEditIssue");
    let search = "print(await runtime.search_tool_docs('edit issue'))";
    let alone = client.call(json!({"code": search, "servers": "work"})).success();
    assert!(alone.contains("issue_edit_issue") && !alone.contains("Also on"), "{alone}");
    assert_contains(&home.cli(&["search", "edit issue at home"]).stdout, "Also on mcp_work.");
}

#[test]
fn one_name_on_unrelated_servers_is_not_one_tool() {
    let tools = |about| json!([{"name": "search", "description": about, "inputSchema": {}}]);
    let home = Home::new().server_with_tools("mail", &tools("Finds letters."));
    let home = home.server_with_tools("maps", &tools("Finds places."));
    assert_eq!(
        home.start()
            .value("[hit['description'] for hit in await runtime.search_tool_docs('search')]"),
        json!(["Finds letters.", "Finds places."])
    );
}

#[test]
fn the_search_command_finds_saved_tools_as_code_does() {
    let home = Home::with_stub().env("MCP_BRIDGE_MAX_OUTPUT", "2000");
    let others = (0..99).map(|it| format!("def other_{it}():\n    'Does something else.'\n"));
    let wanted =
        "async def weekly_profile(team: str):\n    'Sums up the week.'\ndef _weekly(): pass\n";
    home.write("MCPs/user_tools/user_tools.py", String::from_iter(others) + wanted);
    let hits = home.cli(&["search", "--json", "weekly profile"]).json();
    assert_eq!(hits, home.start().value("await runtime.search_tool_docs('weekly profile')"));
    assert_eq!([&hits[0]["tool"], &hits[1]["tool"]], ["weekly_profile", "get-user.Info"]);
    assert_eq!(
        home.cli(&["search", "week"]).stdout,
        "await weekly_profile(team: str)\n    Sums up the week.\n"
    );
    let without_a_sandbox =
        home.env("MCP_BRIDGE_PYTHON", "/nowhere").env("MCP_BRIDGE_RUNTIME", "builtin");
    let found = without_a_sandbox.cli(&["search", "profile"]);
    assert_contains(&found.stdout, "get_user_info");
    assert_contains(&found.stderr, "the saved tools cannot be listed");
}
