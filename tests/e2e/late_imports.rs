//! The guest imports slow modules only once they are needed, which code must not notice.

use serde_json::json;

use crate::support::{Home, assert_contains};

/// It does not name the module, which would load it.
const IS_LOADED: &str = "import sys; 'asyn' + 'cio' in sys.modules";

#[test]
fn only_code_that_needs_asyncio_loads_it_and_a_spare_has_it_ready() {
    let home = Home::with_stub();
    let mut client = home.start();
    client.run("save_memory('key', 1); 1 / 0").fails_with("line 1, in <module>");
    assert_eq!(client.ok(IS_LOADED), "False");
    assert_eq!(client.ok("mcp_stub.echo(n=1)"), "{'n': 1}");
    assert_eq!(client.ok(IS_LOADED), "True");
    assert_eq!(client.call(json!({"code": IS_LOADED, "session": "spare"})).success(), "True");
}

#[test]
fn asyncio_is_the_same_whatever_loads_it() {
    let library = r#"open('lib.py', 'w').write('import asyn' 'cio as a\nloop = a.get_event_loop()'); import lib"#;
    let ways = [
        "exec('loop = asyn' 'cio.get_event_loop()')",
        &format!("{library}; loop = lib.loop"),
        "loop = asyncio.get_event_loop()",
    ];
    for way in ways {
        let home = Home::new();
        let mut client = home.start();
        client.ok(way);
        let check = "import sys; await asyncio.sleep(0)\n\
            asyncio is sys.modules['asyncio'], loop is asyncio.get_running_loop(), asyncio.run(asyncio.sleep(0, 7))";
        assert_eq!(client.ok(check), "(True, True, 7)", "{way}");
    }
}

#[test]
fn the_codes_own_files_take_no_standard_modules_place() {
    let home = Home::with_stub();
    let mut client = home.start();
    // Linux has no `msvcrt` whose place a file could take.
    client.ok("import sys\nfor name in sys.stdlib_module_names - {'msvcrt'}: open(name + '.py', 'w').write('raise SystemExit')");
    client.run("1 / 0").fails_with("Traceback").fails_with("ZeroDivisionError");
    assert_eq!(client.ok("await mcp_stub.echo(n=1)"), "{'n': 1}");
}

#[test]
fn an_error_is_reported_when_no_file_can_be_opened() {
    let home = Home::new();
    let reply = home.start().run("import resource; resource.setrlimit(7, (50, 50))\nfiles = []\nwhile True: files.append(open('/dev/null'))");
    assert_contains(reply.fields["error"].as_str().unwrap(), "Too many open files");
}
