//! How much the model must read of signatures, searches and `help`.

use serde_json::{Value, json};

use super::home_with_forges;
use crate::support::{Home, assert_contains};

#[test]
fn a_long_signature_loses_its_inner_fields_and_keeps_its_outer_ones() {
    let home = home_with_forges(&["forge"]);
    let mut client = home.start();
    for detail in ["summary", "full"] {
        let docs = format!("runtime.query_tool_docs_sync('forge', 'issueListIssues', '{detail}')");
        let signature = client.ok(&format!("print({docs}[0]['signature'])"));
        for part in ["limit: str = ...", "'assignee': ", "'number': ", "'title': ", "'user': "] {
            assert_contains(&signature, part);
        }
        assert!(signature.len() <= 1000 && !signature.contains("avatar_url"), "{signature}");
    }
}

#[test]
fn a_default_search_is_short_and_still_names_the_main_fields() {
    let home = home_with_forges(&["forge"]);
    let mut client = home.start();
    for query in ["list issues", "things of a repository", "edit"] {
        let printed = client.ok(&format!("print(await runtime.search_tool_docs('{query}'))"));
        assert!(printed.len() < 2500, "{}: {printed}", printed.len());
    }
    let hits = client.value("await runtime.search_tool_docs('list issues')");
    assert_eq!((hits.as_array().unwrap().len(), &hits[0]["tool"]), (5, &json!("issueListIssues")));
    for part in ["owner: str", "state", "limit", "'number': ", "'title': "] {
        assert_contains(hits[0]["signature"].as_str().unwrap(), part);
    }
    client.ok("import ast\nfor hit in await runtime.search_tool_docs('things'):\n  \
        ast.parse(hit['signature'].replace('await mcp_forge.', 'def ') + ': pass')");
}

#[test]
fn help_fits_a_page_for_any_number_of_tools_and_says_how_to_get_more() {
    let tools = |count| {
        let inputs = Value::from_iter((0..9).map(|it| (format!("option_{it}"), json!({}))));
        Value::from_iter((0..count).map(|number| {
            let (name, description) = (format!("get_part_{number}"), "Gets a part. ".repeat(30));
            json!({"name": name, "description": description, "inputSchema": {"properties": inputs}})
        }))
    };
    let home = home_with_forges(&["forge"]);
    let home = home.server_with_tools("some", &tools(30)).server_with_tools("many", &tools(150));
    let mut client = home.start();
    for (server, shown) in
        [("some", "get_part_29: Gets a part"), ("many", "get_part_149"), ("forge", "repo* (401)")]
    {
        let help = client.ok(&format!("help(mcp_{server})"));
        assert!(help.len() < 4000, "{}: {help}", help.len());
        for part in [shown, "search_tool_docs", &format!("help(mcp_{server}.NAME)")] {
            assert_contains(&help, part);
        }
    }
    assert!(!Home::with_stub().start().ok("help(mcp_stub)").contains("shortened"));
}
