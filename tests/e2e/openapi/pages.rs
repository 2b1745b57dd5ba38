//! Lists that come in pages, from HTTP APIs and from MCP tools.

use serde_json::json;

use super::{KEY, Site, described, parameter};
use crate::support::{Home, PYTHON, assert_contains, repository};

const ALL: &str = "[0, 1, 2, 3, 4, 5, 6]";
const MORE: &str = "has more pages than were read";
const NO_WAY: &str = "showed no way to ask for another page";

/// Each operation takes a `style` of the fixture's, and is named after its paging parameter.
fn home(site: &Site) -> Home {
    let paths = ["nothing", "page", "cursor", "offset", "after", "start"].map(|name| {
        let kind = if name == "start" { "integer" } else { "string" };
        let paging = json!({"name": name, "in": "query", "schema": {"type": kind}});
        let parameters = [paging, parameter("Sent", "query"), parameter("Sent>", "query")];
        let operation = json!({"operationId": name, "parameters": parameters});
        (format!("/{name}/list/{{style}}"), json!({"get": operation}))
    });
    let base = format!("{}/v1?api_key=${{KEY}}", site.url);
    site.home(&described(paths.into_iter().collect()), json!({"baseUrl": base}))
}

fn ids(arguments: &str) -> String {
    format!("[it['id'] for it in await runtime.all_pages({arguments})]")
}

#[test]
fn all_pages_follows_links_cursors_numbers_and_offsets() {
    let site = Site::new();
    let home = home(&site);
    let mut client = home.start();
    for (call, requests) in [
        ("nothing(style='link')", 3),
        ("nothing(style='elsewhere')", 3),
        ("cursor(style='cursor')", 3),
        ("offset(style='address')", 3),
        ("offset(style='filtered', Sent_gt='May')", 3),
        ("offset(style='plain')", 4),
        ("start(style='counted')", 4),
        ("after(style='plain')", 4),
        ("page(style='nested', page=1)", 4),
        ("page(style='plain', page=1)", 4),
        ("page(style='plain')", 5),
        ("page(style='total')", 5),
        ("page(style='from_zero')", 4),
        ("page(style='not_found', page=1)", 4),
        ("cursor(style='odd'), items='a', cursor=('bookmark', 'cursor')", 3),
    ] {
        let before = site.lines().len();
        assert_eq!(client.ok(&ids(&format!("mcp_api.{call}"))), ALL, "{call}");
        assert_eq!(site.lines().len() - before, requests, "{call}");
    }
    assert!(site.lines().iter().all(|line| line.matches(KEY).count() == 1), "{:?}", site.lines());
    assert_eq!(site.lines().iter().filter(|line| line.contains("Sent%3E=May")).count(), 3);
    assert!(!site.lines().concat().contains("Sent="), "{:?}", site.lines());
    client.run(&ids("mcp_api.cursor(style='odd')")).fails_with("items='a' or items='b'");
    client.run(&ids("await mcp_api.page(style='plain')")).fails_with("without its `await`");
}

#[test]
fn all_pages_says_when_it_may_not_have_everything() {
    let site = Site::new();
    let home = home(&site);
    let mut client = home.start();
    for (call, note) in [
        ("nothing(style='counted')", "states a total of 7, but only 3"),
        ("nothing(style='total')", "states a total of 7, but only 3"),
        ("nothing(style='plain')", NO_WAY),
        ("after(style='newest_first')", NO_WAY),
    ] {
        assert_contains(&client.ok(&ids(&format!("mcp_api.{call}"))), note);
    }
}

#[test]
fn all_pages_keeps_the_plan_in_whose_block_the_call_was_made() {
    let site = Site::new();
    let home = home(&site);
    let code = "with runtime.plan(): pages = runtime.all_pages(mcp_api.page(style='plain'))\n\
        await pages";
    home.start().run(code).fails_with("plan");
    assert!(site.lines().is_empty(), "{:?}", site.lines());
}

#[test]
fn all_pages_is_bounded_and_stops_on_a_page_that_repeats() {
    let site = Site::new();
    let home = home(&site);
    let mut client = home.start();
    assert_eq!(
        client.ok(&ids("mcp_api.nothing(style='stuck')")),
        "[0, 1, 2]\nnote: api.nothing repeated a page, so its list may be incomplete."
    );
    assert_eq!(
        client.ok(&ids("mcp_api.page(style='endless'), max_pages=2")),
        "[0, 1, 2, 3, 4, 5]\nnote: api.page may have more than the 2 page(s) read."
    );
    // A thousand requests would make this the slowest test.
    let lower = "limits = runtime.all_pages.__globals__\nusual, limits['_MOST_PAGES'] = limits['_MOST_PAGES'], 4\nusual";
    assert_eq!(client.ok(lower), "1000");
    client.run(&ids("mcp_api.page(style='endless')")).fails_with("api.page has more than 4 pages");
}

#[test]
fn a_run_that_leaves_pages_unread_is_told() {
    let site = Site::new();
    let home = home(&site);
    let mut client = home.start();
    for style in ["link", "total"] {
        let read = |pages| format!("for n in {pages}: await mcp_api.page(style='{style}', page=n)");
        assert_contains(&client.ok(&read("[1]")), &format!("api.page {MORE}"));
        assert_contains(&client.ok(&read("[1, 2]")), "runtime.all_pages");
        assert_eq!(client.ok(&format!("{}\n0", read("[1, 3, 2]"))), "0");
    }
    for (call, later) in [
        ("cursor(style='cursor'", "cursor"),
        ("offset(style='filtered', Sent_gt='May'", "offset"),
        ("offset(style='address'", "offset"),
    ] {
        let first = format!("r = await mcp_api.{call})");
        assert_contains(&client.ok(&first), MORE);
        assert_eq!(client.ok(&format!("{first}\nr = await mcp_api.{call}, {later}='6')\n0")), "0");
    }
    let two_lists = "await mcp_api.page(style='link'); r = await mcp_api.page(style='plain')";
    assert_contains(&client.ok(two_lists), MORE);
}

#[test]
fn the_token_of_a_link_serves_only_the_call_that_got_it() {
    let site = Site::new();
    let home = home(&site);
    let mut client = home.start();
    client.ok("token = (await mcp_api.page(style='link'))['_meta']['mcp-bridge/http']['nextPage']");
    for call in ["nothing(style='link', _next_page=token)", "page(style='link', _next_page='/a')"] {
        client.run(&format!("await mcp_api.{call}")).fails_with("no longer known");
    }
    assert_eq!(site.lines().len(), 1);
}

#[test]
fn all_pages_walks_mcp_tools_too() {
    let home = Home::new();
    let server = repository().join("tests/fixtures/paged_server.py");
    home.configure("paged", json!({"command": *PYTHON, "args": [server]}));
    let mut client = home.start();
    for tool in ["by_cursor", "beside_content", "graphql", "by_last_id", "with_gap"] {
        assert_contains(&client.ok(&format!("r = await mcp_paged.{tool}()")), MORE);
        assert_eq!(client.ok(&ids(&format!("mcp_paged.{tool}()"))), ALL, "{tool}");
    }
    assert_eq!(client.ok(&ids("mcp_paged.by_blocks()")), ALL);
    let unpaged = client.ok(&ids("mcp_paged.unpaged()"));
    assert_contains(&unpaged, &format!("{ALL}\nnote: paged.unpaged {NO_WAY}"));
    client.run(&ids("mcp_paged.unreachable()")).fails_with("no argument seems to choose one");
}
