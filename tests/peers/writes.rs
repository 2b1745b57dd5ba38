//! Gathered writes on the official servers, which lose those that overlap.

use serde_json::json;

use crate::support::Home;
use crate::tool;

#[test]
fn fifty_gathered_entities_are_all_stored() {
    let home = Home::new();
    let env = json!({"MEMORY_FILE_PATH": home.path("memory.jsonl")});
    home.configure(
        "memory",
        json!({"command": tool("node_modules/.bin/mcp-server-memory"), "env": env}),
    );
    home.start().ok(r#"
entity = lambda n: {"name": str(n), "entityType": "item", "observations": []}
await asyncio.gather(*(mcp_memory.create_entities(entities=[entity(n)]) for n in range(50)))
"#);
    let stored = home.json_lines("memory.jsonl");
    let names =
        stored.iter().map(|entity| entity["name"].as_str().unwrap().parse::<u32>().unwrap());
    assert_eq!(Vec::from_iter(names), Vec::from_iter(0..50));
}

#[test]
fn twenty_gathered_edits_all_apply() {
    let home = Home::new();
    let lines = |word| (0..20).map(|number| format!("{word} {number}.\n\n")).collect::<String>();
    home.write("notes/list.md", lines("open"));
    let command = tool("node_modules/.bin/mcp-server-filesystem");
    home.configure("files", json!({"command": command, "args": [home.path("notes")]}));
    home.start().ok(&format!(
        r#"
edit = lambda n: [{{"oldText": f"open {{n}}.", "newText": f"done {{n}}."}}]
await asyncio.gather(*(mcp_files.edit_file(path={}, edits=edit(n)) for n in range(20)))
"#,
        json!(home.path("notes/list.md"))
    ));
    assert_eq!(home.read("notes/list.md"), lines("done"));
}
