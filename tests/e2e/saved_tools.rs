//! `save_tool`, and loading what it saved.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

use crate::support::{Home, assert_contains};

const FILE: &str = "MCPs/user_tools/user_tools.py";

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
    assert_eq!(home.read(FILE).matches("def report").count(), 1);
}

#[test]
fn saving_replaces_a_namesake_and_keeps_everything_else() {
    let home = Home::new();
    home.write(
        FILE,
        "\"\"\"Mine.\"\"\"\n\ndef a():\n    return 1\n\n# About b.\ndef b(:\n    pass\n",
    );
    home.start().ok("import math\ndef a(): return math.floor(2.5)\nsave_tool(a)");
    let expected = "\"\"\"Mine.\"\"\"\n\nimport math\n\n\ndef a(): return math.floor(2.5)\n\n# About b.\ndef b(:\n    pass\n";
    assert_eq!(home.read(FILE), expected);
}

#[test]
fn loading_takes_only_sound_definitions_and_replaces_no_helper() {
    let home = Home::new();
    let file = "def first():\n    return LIMIT\n\ndef broken(:\n    pass\n\nLIMIT = 5\nprint('ran')\ndef save_memory(): pass\n\
                from os import open\nimport json\nimport no_such_module\ndef last(): return 2\n";
    home.write(FILE, file);
    let reply = home.start().run(
        "if 0 in []: no_such_module\nfirst(), last(), save_memory is runtime.save_memory, open.__module__ in ('io', '_io')",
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
        .run("import threading; LOCK = threading.Lock()\ndef f(): return LOCK\nsave_tool(f)")
        .fails_with("uses `LOCK`, which cannot be saved");
    client
        .run("n = 1\ndef make(n):\n  def f(m=n): return m\n  return f\nsave_tool(make(2))")
        .fails_with("uses `n`, which cannot be saved");
    client
        .run("def outer():\n  k = 0\n  def f():\n    nonlocal k\n  save_tool(f)\nouter()")
        .fails_with("`f` cannot be saved on its own");
    assert_contains(
        &client.run("def display(): pass\nsave_tool(display)").text,
        "is a helper or a builtin",
    );
    assert!(!home.path(FILE).exists());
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

#[test]
fn a_function_in_any_block_is_saved_with_what_it_sees() {
    let home = Home::new();
    home.start().ok(r#"
match 1:
    case 1:
        def matched(): return "case"
save_tool(matched)
async def main():
    import math
    factor, default = 2, 4.5
    def scaled(n): return n * factor
    def inner(n=default): return scaled(math.floor(n))
    save_tool(inner)
await main()
def make(step):
    def count(n): return 0 if n <= 0 else 1 + count(n - step)
    return count
save_tool(make(5))
"#);
    assert_eq!(home.start().ok("matched(), inner(), count(15)"), "('case', 8, 3)");
}

#[test]
fn compiled_patterns_are_saved_whole() {
    let home = Home::new();
    home.write(FILE, "import re\nMINE = re.compile(r'\\d', flags=re.A | re.M)\n");
    home.start().ok(r#"
import re
WORD = re.compile("x" * 300 + r"|'\w+", re.I | re.S)
BY_KIND = {"bytes": [re.compile(b"a")]}
def find(): return WORD.findall("X" * 300 + " 'a"), BY_KIND["bytes"][0].pattern
save_tool(find)
"#);
    let code = "[len(word) for word in find()[0]], find()[1], MINE.findall('a1')";
    assert_eq!(home.start().ok(code), "([300, 2], b'a', ['1'])");
}

#[test]
fn a_tool_is_loaded_when_code_first_names_it() {
    let home = Home::new();
    home.write(FILE, "import wave\ndef heavy(): return wave.__name__\ndef light(): return 1\n");
    let mut client = home.start();
    assert_eq!(client.ok("light(); dir(json); import sys; 'wave' in sys.modules"), "False");
    assert_eq!(client.ok("(lambda: heavy())()"), "'wave'");
    home.write("MCPs/user_tools/mine.py", "from user_tools import light\nONE = light()");
    for code in [
        "globals()['light']()",
        "eval('light()')",
        "int('light' in dir())",
        "import sys; sys.path.append('/projects'); import mine; mine.ONE",
    ] {
        assert_eq!(home.start().ok(code), "1", "{code}");
    }
}

#[test]
fn saved_tools_are_found_listed_and_deleted() {
    let home = Home::with_stub();
    let mut earlier = home.start();
    earlier.ok("1");
    home.start().ok(r#"
def _cents(n): return n * 100
async def monthly_revenue(month: int = 1) -> int:
    """Adds up a month's invoices."""
    return _cents(month)
save_tool(monthly_revenue)
"#);
    let signature = "await monthly_revenue(month: int=1) -> int";
    let description = "Adds up a month's invoices.";
    let hit = json!({
        "server": null, "serverAlias": null, "tool": "monthly_revenue",
        "toolAlias": "monthly_revenue", "description": description, "signature": signature,
    });
    assert_eq!(earlier.value("await runtime.search_tool_docs('invoice')"), json!([hit]));
    assert_eq!(earlier.ok("await monthly_revenue(2)"), "200");

    let mut client = home.start();
    let mut found = |query: &str| {
        client.value(&format!("[hit['tool'] for hit in runtime.search_tool_docs_sync({query})]"))
    };
    assert_eq!(found("'user profile invoices'"), json!(["get-user.Info", "monthly_revenue"]));
    assert_eq!(found("'monthly revenue profile', limit=1"), json!(["monthly_revenue"]));
    let summary = client.ok("print(runtime.capability_summary())");
    assert!(summary.ends_with(&format!("## Saved tools\n- `{signature}` {description}")));
    assert_eq!(
        client.value("runtime.list_saved_tools()[1:]"),
        json!([{"name": "monthly_revenue", "signature": signature, "description": description}])
    );

    client
        .run("runtime.delete_saved_tool('_cents')")
        .fails_with("the saved `monthly_revenue` uses `_cents`");
    let twice = "monthly_revenue; [runtime.delete_saved_tool('monthly_revenue') for _ in 'ab']";
    assert_eq!(client.ok(twice), "[True, False]");
    client.run("monthly_revenue").fails_with("NameError");
    assert_eq!(home.read(FILE).trim_end(), "def _cents(n): return n * 100");
}

#[test]
fn a_link_is_followed_inside_the_store_and_reported_outside_it() {
    let home = Home::new();
    let save = "def new(): return 2\nsave_tool(new)";
    let link_to = |target: &std::path::Path| {
        let _ = std::fs::remove_file(home.path(FILE));
        std::os::unix::fs::symlink(target, home.path(FILE)).unwrap();
    };
    home.write("MCPs/user_tools/lib/tools.py", "def old(): return 1\n");
    link_to("lib/tools.py".as_ref());
    home.start().ok(save);
    assert_eq!(home.start().ok("old(), new()"), "(1, 2)");
    assert!(home.path(FILE).is_symlink());

    home.write("dotfiles/tools.py", "def old(): return 1\n");
    link_to(&home.path("dotfiles/tools.py"));
    let reply =
        home.start().run(save).fails_with("OSError: /projects/user_tools.py leads by a link");
    assert_contains(&reply.notes(), "Saved tools were not loaded");
    assert!(home.path(FILE).is_symlink());
}

#[test]
fn a_function_is_found_among_pasted_prose() {
    let home = Home::new();
    let prose =
        "Totals (by month, say) are due, and we haven't any\nSee the list (below\n".repeat(250);
    home.write(FILE, format!("{prose}def good():\n    return '''\nx'''\n{prose}"));
    let reply = home.start().run("good()");
    assert_eq!(reply.fields["stdout"], json!([r"'\nx'"]));
    assert_eq!(reply.fields["notes"].as_array().unwrap().len(), 2, "{}", reply.text);
}

#[test]
fn a_changed_constant_takes_only_its_own_place() {
    let home = Home::new();
    let save = |code: &str| home.start().ok(&format!("{code}\nsave_tool(area)"));
    home.write(FILE, "é = 1; WIDTH = 3; HEIGHT = 4  # cm\ndef area(): return 0\nA = B = 1\n");
    save("WIDTH, A = 5, 2\ndef area(): return WIDTH * A");
    assert_contains(&home.read(FILE), "é = 1; WIDTH = 5; HEIGHT = 4  # cm\n");
    assert_eq!(home.start().ok("area(), HEIGHT, B"), "(10, 4, 1)");

    // A default is needed before the function, wherever the file had it.
    home.write(FILE, "def area(): return 0\nSIDE = 1\n");
    save("SIDE = 2\ndef area(side=SIDE): return side");
    assert_eq!(home.start().ok("area(), SIDE"), "(2, 2)");
}

#[test]
fn namesakes_of_what_a_tool_needs_are_kept_or_quoted() {
    let home = Home::new();
    home.write(FILE, "RATE = compute()\nSIDE = 1\ndef half(): return 0\ndef area(): return 0\n");
    let code = "RATE, SIDE = 3, 4\ndef half(): return SIDE / 2\n\
                def area(): return RATE * half()\nsave_tool(area)";
    let reply = home.start().run(code);
    assert!(reply.text.ends_with("every tool:\nSIDE = 1\ndef half(): return 0"), "{}", reply.text);
    assert!(home.read(FILE).starts_with("RATE = compute()\n"));
    assert_eq!(home.start().run("area()").fields["stdout"], json!(["6.0"]));
}

#[test]
fn a_loaded_tool_uses_the_helper_that_was_saved_last() {
    let home = Home::new();
    home.write(FILE, "def rate(): return 1\ndef price(): return 10 * rate()\n");
    let mut client = home.start();
    assert_eq!(client.ok("price()"), "10");
    for rate in [2, 1] {
        let code = format!("def rate(): return {rate}\nsave_tool(rate); price()");
        assert_eq!(client.ok(&code), format!("{rate}0"));
    }
}

#[test]
fn a_save_does_not_rely_on_what_another_session_deleted() {
    let home = Home::new();
    home.write(FILE, "def rate(): return 1\n");
    let mut client = home.start();
    client.ok("def price(): return 10 * rate()");
    home.start().ok("runtime.delete_saved_tool('rate')");
    for name in ["price", "rate"] {
        client.run(&format!("save_tool({name})")).fails_with("the saved `rate` was deleted");
    }
}

#[test]
fn a_file_in_utf_16_is_read_and_stays_so() {
    let home = Home::new();
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let encoded = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(order));
        let old = "\u{feff}def old(): return 'é'\r\n";
        home.write(FILE, encoded(old));
        assert_eq!(home.start().ok("def new(): return old()\nsave_tool(new); new()"), "'é'");
        let expected = encoded(&format!("{old}\r\n\r\ndef new(): return old()\r\n"));
        assert_eq!(std::fs::read(home.path(FILE)).unwrap(), expected);
    }
}

/// What people keep beside their tools, sound and broken.
const NEIGHBOURS: &[&[u8]] = &[
    "π = 3.14\n".as_bytes(),
    b"'a string'\n",
    b"\"\"\"\ndef area(r):\n    return 'quoted'\n\"\"\"\n",
    b"WIDTH = 3; HEIGHT = 4\n",
    b"# A comment on area.\n",
    b"\n",
    b"\x0c\n",
    b"import os, sys  # both\n",
    b"SIZES = [\n1,\n# small\n2,\n]\n",
    b"TOTAL = 1 + \\\n2\n",
    b"@staticmethod\n\ndef other():\n\treturn 1  # one\n",
    b"class Shape:\n    def area(self): return 0\n",
    b"try:\n    import nothing\nexcept ImportError:\n    pass\n",
    b"(a, b) = 1, 2\n",
    b"def broken(:\n    pass\n",
    b"Notes that aren't Python (at all\n",
    b"CAFE = 'caf\xe9'\n",
];
const OLD_AREAS: &[&str] = &[
    "",
    "def area(r): return 0  # old\n",
    "@staticmethod\n# Between.\nasync def area(\nr,\n):\n    '''\nOld.\n'''\n\n    return 0\n",
    "area = 0\n",
];

#[test]
fn saving_into_generated_files_keeps_every_other_byte() {
    const NEW: &str = "def area(r):\n    return math.floor(r) + 1  # new\n";
    let neighbours = || prop::collection::vec(prop::sample::select(NEIGHBOURS), 1..7);
    let files = (
        (neighbours(), prop::sample::select(OLD_AREAS), neighbours()),
        (prop::sample::select(&["", "\u{feff}"][..]), prop::sample::select(&["\n", "\r\n"][..])),
    );
    let home = Home::new();
    let client = std::cell::RefCell::new(home.start());
    let config = Config {
        cases: 60,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 100,
        ..Config::default()
    };
    let checked = TestRunner::new(config).run(&files, |((before, old, after), (mark, newline))| {
        let as_saved = |parts: &[&[u8]]| {
            let text = parts.concat();
            text.split(|byte| *byte == b'\n').collect::<Vec<_>>().join(newline.as_bytes())
        };
        let (before, after) = (before.concat(), after.concat());
        home.write(FILE, as_saved(&[mark.as_bytes(), &before, old.as_bytes(), &after]));
        let mut client = client.borrow_mut();
        client.ok(&format!("import math\n{NEW}save_tool(area); save_tool(area); runtime.reset()"));
        prop_assert_eq!(&client.run("area(2.5)").fields["stdout"], &json!(["3"]));

        let saved = std::fs::read(home.path(FILE)).unwrap();
        let import = as_saved(&[b"import math\n\n\n"]);
        if old.is_empty() {
            let rest = saved.strip_prefix(&*as_saved(&[mark.as_bytes(), &before, &after])).unwrap();
            prop_assert_eq!(
                rest.trim_ascii_start(),
                as_saved(&[b"import math\n\n\n", NEW.as_bytes()])
            );
        } else {
            let at = saved.windows(import.len()).position(|part| part == import).unwrap();
            let rest = [&saved[..at], &saved[at + import.len()..]].concat();
            prop_assert_eq!(rest, as_saved(&[mark.as_bytes(), &before, NEW.as_bytes(), &after]));
        }
        Ok(())
    });
    checked.unwrap();
}
