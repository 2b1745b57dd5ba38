//! `save_tool`, and loading what it saved.

use serde_json::json;

use crate::support::{Home, assert_contains};

#[test]
fn a_tool_from_an_earlier_run_is_saved_with_all_that_it_needs() {
    let home = Home::with_stub();
    let mut client = home.start();
    client.ok(r#"
import urllib.parse, statistics as stats
from functools import lru_cache
from mcp.servers.stub import *
SCALE = {"factor": 2}
def loud(function):
    async def wrapper(*arguments): return str(await function(*arguments)).upper()
    return wrapper
@lru_cache
def scaled(n): return n * SCALE["factor"]
@loud
async def report(numbers):
    """Long text:
def not_a_definition():
"""
    mean = scaled(stats.mean(numbers))
    return (await mcp_stub.echo(q=urllib.parse.quote(f"mean {mean}"))).data, (await echo(n=1)).data
"#);
    client.ok("save_tool(report); save_tool(report)");
    let reply = home.start().run("stats = None; await report([1, 3])");
    assert_eq!(reply.fields, json!({"stdout": ["\"({'Q': 'MEAN%204'}, {'N': 1})\""]}));
    assert_eq!(home.read("MCPs/user_tools/user_tools.py").matches("def report").count(), 1);
}

#[test]
fn saving_replaces_a_namesake_and_keeps_everything_else() {
    let home = Home::new();
    home.write(
        "MCPs/user_tools/user_tools.py",
        "\"\"\"Mine.\"\"\"\n\ndef a():\n    return 1\n\n# About b.\ndef b(:\n    pass\n",
    );
    home.start().ok("import math\ndef a(): return math.floor(2.5)\nsave_tool(a)");
    let expected = "\"\"\"Mine.\"\"\"\n\nimport math\n\n\ndef a(): return math.floor(2.5)\n\n# About b.\ndef b(:\n    pass\n";
    assert_eq!(home.read("MCPs/user_tools/user_tools.py"), expected);
}

#[test]
fn loading_takes_only_sound_definitions_and_replaces_no_helper() {
    let home = Home::new();
    let file = "def first():\n    return LIMIT\n\ndef broken(:\n    pass\n\nLIMIT = 5\nprint('ran')\ndef save_memory(): pass\n\
                from os import open\nimport json\nimport no_such_module\ndef last(): return 2\n";
    home.write("MCPs/user_tools/user_tools.py", file);
    let reply = home.start().run(
        "first(), last(), save_memory is runtime.save_memory, open.__module__ in ('io', '_io')",
    );
    assert_eq!(reply.fields["stdout"], json!(["(5, 2, True, True)"]));
    let notes = reply.fields["notes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|note| note.as_str().unwrap().split(',').nth(1).unwrap());
    assert_eq!(notes.collect::<String>(), " line 4 line 8 line 9 line 10 line 12");
}

#[test]
fn what_cannot_be_saved_is_refused_clearly() {
    let home = Home::new();
    let mut client = home.start();
    client.run("save_tool(lambda: 1)").fails_with("needs a function defined with `def`");
    client
        .run("import re; WORD = re.compile('a')\ndef find(): return WORD\nsave_tool(find)")
        .fails_with("uses the global `WORD`");
    assert_contains(
        &client.run("def display(): pass\nsave_tool(display)").text,
        "is a helper or a builtin",
    );
    assert!(!home.path("MCPs/user_tools/user_tools.py").exists());
}

#[test]
fn the_definition_that_ran_is_saved_and_no_other_tool_changes_meaning() {
    let home = Home::new();
    let mut client = home.start();
    client.ok("import datetime\ntry: import nope as np\nexcept ImportError: np = None\nif True:\n  def a(): return datetime.MINYEAR, np\nelse:\n  def a(): pass\nsave_tool(a)");
    client
        .run("from datetime import datetime\ndef b(): return datetime.min\nsave_tool(b)")
        .fails_with("the saved `a` uses `datetime` for something else");
    client
        .run("from math import pow\ndef c(): return pow(2, 3)\nsave_tool(c)")
        .fails_with("pow is a helper or a builtin");
    assert_eq!(home.start().ok("a()"), "(1, None)");
    client.ok("def a(): return datetime.min.year\nsave_tool(a)");
    assert_eq!(home.start().ok("a()"), "1");
}

#[test]
fn a_saved_tool_sees_the_running_servers() {
    let home = Home::with_stub();
    home.start().ok("def running(): return len(LOADED_MCP_SERVERS)\nsave_tool(running)");
    let mut client = home.start();
    client.ok("await mcp_stub.echo()");
    assert_eq!(client.value("running()"), json!(1));
}
