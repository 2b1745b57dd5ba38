//! `deliver()` and `runtime.last_output()`. This suite runs on every runtime.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Bridge, Client, Era, Home, assert_contains, eventually, signal};

/// Leaves a delivery of 600 KiB unfinished.
const BEGIN: &str = "from guest.api.deliveries import _ask
draft = _ask('begin', name='half.bin', size=600 << 10); _ask('append', id=draft, base64='AAAA')";

fn listing(home: &Home) -> Vec<String> {
    let entries = fs::read_dir(home.path("MCPs/outputs")).into_iter().flatten();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn read(client: &mut Client, uri: impl Into<Value>) -> Value {
    client.request("resources/read", json!({"uri": uri.into()}))
}

#[test]
fn a_delivered_file_is_listed_linked_and_served() {
    for era in [Era::Legacy, Era::Modern] {
        let home = Home::new();
        let mut client = Client::start(home.bridge(&[]), era, json!({}));
        let reply = client.run(
            "import os; open('a', 'w').write('x,é\\n'); os.chmod('a', 0o755)
print(deliver('a', 'Q1 #2 50% é.csv')); _ = deliver(b'\\x89\\x00', name='chart.png')",
        );
        let [csv, png] =
            ["Q1 #2 50% é.csv", "chart.png"].map(|name| home.path("MCPs/outputs").join(name));
        assert_eq!(
            reply.fields["files"],
            json!([
                {"name": "Q1 #2 50% é.csv", "path": csv, "size": 5, "mimeType": "text/csv"},
                {"name": "chart.png", "path": png, "size": 2, "mimeType": "image/png"},
            ])
        );
        let (shown, other) = (csv.display(), png.display());
        assert_eq!(reply.text, format!("{shown}\nfile: {shown} (5 B)\nfile: {other} (2 B)"));
        assert_eq!(fs::read_to_string(&csv).unwrap(), "x,é\n");
        assert_eq!(csv.metadata().unwrap().permissions().mode() & 0o7777, 0o600);

        client.finish();
        let events = home.json_lines("MCPs/logs/traces.jsonl");
        let event = events.iter().find(|line| line["event"] == "file_delivered").unwrap();
        assert_eq!(
            event["data"],
            json!({"path": csv, "size_bytes": 5, "digest": "a7eeee8bd766833c"})
        );

        let mut restarted = Client::start(home.bridge(&[]), era, json!({}));
        for (block, key, content) in [(1, "text", "x,é\n"), (2, "blob", "iQA=")] {
            let link = &reply.result["content"][block];
            assert_eq!(link["type"], "resource_link");
            assert_eq!(
                read(&mut restarted, link["uri"].clone())["result"]["contents"],
                json!([{"uri": link["uri"], "mimeType": link["mimeType"], key: content}])
            );
        }
    }
}

#[test]
fn a_client_that_takes_no_links_and_exec_get_the_path() {
    let (home, code) = (Home::new(), "_ = deliver(b'', 'empty')");
    let reply = Client::start_as("codex", home.bridge(&[]), Era::Legacy, json!({})).run(code);
    assert_eq!(reply.result["content"].as_array().unwrap().len(), 1);
    assert_eq!(home.mask(&reply.text), "Success\nfile: $HOME/MCPs/outputs/empty (0 B)");
    let stderr = home.cli(&["exec", "-c", code]).stderr;
    assert_contains(&home.mask(&stderr), "file: $HOME/MCPs/outputs/empty-2 (0 B)\n");
}

#[test]
fn only_delivered_files_of_a_fit_size_are_served() {
    let home = Home::new();
    let mut client = home.start();
    let links = client.run("deliver(bytes(7 << 20), 'fits'); deliver(bytes(8 << 20), 'large')");
    let [fits, large] =
        [1, 2].map(|block| read(&mut client, links.result["content"][block]["uri"].clone()));
    assert_eq!(fits["result"]["contents"][0]["blob"].as_str().unwrap().len(), 9_786_712);
    assert_eq!(
        home.mask(large["error"]["message"].as_str().unwrap()),
        "large is 8 MiB, over the limit of 7 MiB for a resource\nhint: open $HOME/MCPs/outputs/large"
    );

    for file in ["MCPs/fits", "MCPs/outputs/folder/fits", "MCPs/outputs/.draft-a"] {
        home.write(file, "private");
    }
    symlink("../fits", home.path("MCPs/outputs/link")).unwrap();
    for rest in ["../fits", "..%2Ffits", "link", "folder", "folder/fits", ".draft-a", "gone", ""] {
        let uri = format!("file://{}/{rest}", home.path("MCPs/outputs").display());
        let refusal = read(&mut client, uri)["error"]["message"].to_string();
        assert_contains(&refusal, "neither the manual nor a delivered file");
    }
}

#[test]
fn a_name_is_only_a_name() {
    let home = Home::new();
    let mut client = home.start();
    for name in ["'../a'", "'/tmp/a'", "'a\\\\b'", "'..'", "'.a'", "''", "'a\\nb'", "'é' * 121"] {
        client.run(&format!("deliver(b'x', {name})")).fails_with("a file cannot be named");
    }
    assert_eq!(listing(&home), [""; 0]);

    home.write("MCPs/outputs/a.tar.gz", "mine");
    symlink(home.path("target"), home.path("MCPs/outputs/a-2.tar.gz")).unwrap();
    client
        .ok("await asyncio.gather(*(asyncio.to_thread(deliver, b'x', 'a.tar.gz') for _ in 'abc'))");
    assert_eq!(listing(&home), ["a-2", "a-3", "a-4", "a-5", "a"].map(|it| format!("{it}.tar.gz")));
    assert!(home.read("MCPs/outputs/a.tar.gz") == "mine" && !home.path("target").exists());
}

#[test]
fn a_delivered_configuration_is_not_read_as_one() {
    let home = Home::new();
    home.start().ok(r#"deliver(b'{"mcpServers": {"x": {"command": "true"}}}', 'mcp.json')"#);
    assert_eq!(home.start().value("runtime.discovered_servers()"), json!([]));
}

#[test]
fn sources_are_the_sandboxs_files_and_bytes() {
    let home = Home::new();
    home.write("private.txt", "private");
    let mut client = home.start();
    client.ok("import io, os, pathlib; pathlib.Path('p.txt').write_text('path'); os.mkfifo('fifo')
deliver(pathlib.Path('p.txt')); deliver(io.BytesIO(b'io'), 'i'); deliver(memoryview(b'v-i-e-w')[::2], 'v')");
    let contents = ["p.txt", "i", "v"].map(|name| home.read(&format!("MCPs/outputs/{name}")));
    assert_eq!(contents, ["path", "io", "view"]);
    let link = format!("os.symlink({:?}, 'link'); deliver('link')", home.path("private.txt"));
    for (code, error) in [
        (&*link, "FileNotFoundError"),
        ("deliver('fifo')", "is not a file"),
        ("deliver('/workspace')", "shutil.make_archive"),
        ("deliver(b'x')", "bytes need a name"),
        ("deliver('a,b\\n1,2', 'a.csv')", "text.encode()"),
        ("deliver({}, 'a.json')", "takes a path or bytes, not dict"),
        ("deliver('/proc/self/status')", "changed its size"),
    ] {
        client.run(code).fails_with(error);
    }
    assert_eq!(listing(&home), ["i", "p.txt", "v"]);
}

#[test]
fn a_file_is_whole_or_absent_however_the_run_ends() {
    let home = Home::new();
    let mut client = home.start();
    for ending in ["1 / 0", "_ask('finish', id=draft)", "import os; os._exit(1)"] {
        let reply = client.run(&format!("deliver(b'x', 'kept')\n{BEGIN}\n{ending}"));
        assert_eq!(reply.status(), "error");
        assert_eq!(reply.fields["files"].as_array().unwrap().len(), 1);
    }
    assert_eq!(listing(&home), ["kept", "kept-2", "kept-3"]);
}

#[test]
fn the_cap_counts_other_bridges_and_deletes_nothing() {
    let home = Home::new().env("MCP_BRIDGE_MAX_OUTPUTS", "1m");
    let (mut first, mut second, code) =
        (home.start(), home.start(), "deliver(bytes(600 << 10), 'a')");
    first.begin(json!({"code": format!("{BEGIN}\nawait asyncio.sleep(100)")}));
    eventually("the draft exists", || !listing(&home).is_empty());
    second.run(code).fails_with("holds 600 KiB, and MCP_BRIDGE_MAX_OUTPUTS is 1 MiB");
    signal(first.pid(), Signal::KILL);
    first.wait();
    second.ok(code);
    second.run(code).fails_with("MCPError: a (600 KiB) does not fit");
    assert_eq!(listing(&home), ["a"]);
    second.run("while True: deliver(b'', 'b')").fails_with("limit of 100 delivered files");
    second.run("while True: deliver(b'', 'b')").fails_with("MCP_BRIDGE_MAX_OUTPUTS");
}

#[test]
fn a_large_file_is_streamed() {
    let home = Home::new();
    let mut client = home.start();
    client.ok("deliver(b'', 'first')");
    let before = client.memory_megabytes("VmHWM");
    client.ok("deliver(bytes(range(251)) * 100_000, 'large')");
    let saved = fs::read(home.path("MCPs/outputs/large")).unwrap();
    assert!(saved == Vec::from_iter(0..251).repeat(100_000));
    assert!(client.memory_megabytes("VmHWM") < before + 10);
}

#[test]
fn output_that_was_cut_is_there_for_the_next_run() {
    let home = Home::new();
    let mut client = home.start();
    assert_eq!(client.value("runtime.last_output()"), "");
    client
        .run("import os; text = 'é0' * (3 << 20); print(text); os.system('echo child'); 1 / 0")
        .fails_with("in the next run, `out = runtime.last_output()` gets all of it");
    let other = client.call(json!({"code": "runtime.last_output()", "session": "other"}));
    assert_eq!(other.success(), "''");
    client.run("runtime.last_output(").fails_with("SyntaxError");
    assert_eq!(
        client.ok("runtime.last_output() == runtime.last_output() == text + '\\nchild\\n'"),
        "True"
    );
    assert_eq!(client.value("runtime.last_output()"), "True\n");

    assert_contains(&client.ok("print('x' * (11 << 20), end='')"), "gets the first 10 MiB of it");
    assert_eq!(
        client.value("[(out := runtime.last_output()).count('x') >> 20, out.lstrip('x')]"),
        json!([10, "\n[… 1048576 more bytes were not kept …]\n"])
    );
    // Nothing is promised of a session that ends.
    client.run("print(text); os._exit(1)").fails_with("over the output limit; print less");
}

#[test]
fn code_reads_the_last_output_as_it_was_printed() {
    let home = Home::new();
    home.configure("s", json!({"command": "true", "env": {"API_KEY": "swordfish"}}));
    let mut client = home.start();
    client.ok("print('sword' + 'fish')");
    let reply = client.run("out = runtime.last_output(); print(out == 'sword' + 'fish\\n', out)");
    assert_eq!(reply.fields["stdout"], json!(["True [redacted]"]));
}

#[test]
fn saved_tools_may_use_deliver_or_have_its_name() {
    let home = Home::new();
    home.start().ok("def export(): deliver(b'x', 'a')\nsave_tool(export)");
    home.start().ok("export()");
    home.write("MCPs/user_tools/user_tools.py", "def deliver(order):\n    return order + 1\n");
    assert_eq!(home.start().ok("runtime.deliver(b'x', 'b'); deliver(1)").lines().next(), Some("2"));
    assert_eq!(listing(&home), ["a", "b"]);
}
