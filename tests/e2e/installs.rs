//! `runtime.install()`, with the real pip and a local index. This suite runs on every runtime.

use std::fs;
use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::wheels::{files_compiled_for, home_with_index, publish};
use crate::support::{
    Client, Era, Home, assert_contains, binary, choose, eventually, process_status,
    processes_marked, runtime, signal, succeed,
};

fn installations(home: &Home) -> usize {
    let entries = fs::read_dir(home.path("MCPs/packages")).unwrap().flatten();
    entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(".install-")).count()
}

fn audited(home: &Home) -> Value {
    let lines = home.cli(&["audit", "--kind=sessions", "--operation=package_install", "--json"]);
    let brief = |line: &Value| json!([line["package_name"], line["version"], line["success"]]);
    lines.json().as_array().unwrap().iter().map(brief).collect()
}

#[test]
fn a_missing_module_names_the_call_and_its_package() {
    let home = Home::new();
    let mut client = home.start();
    client.ok("import sys; sys.path[:] = [path for path in sys.path if '-packages' not in path]");
    for (code, package) in [
        ("from PIL.Image import open", "pillow"),
        ("import yaml", "pyyaml"),
        ("import sklearn", "scikit-learn"),
        ("import bs4", "beautifulsoup4"),
        ("try: import xlrd\nexcept ImportError: raise ImportError('optional')", "xlrd"),
    ] {
        client.run(code).fails_with(&format!("hint: `await runtime.install(\"{package}\")`"));
    }
    for code in ["import winreg", "import json.absent"] {
        assert!(!client.run(code).fails_with("ModuleNotFoundError").text.contains("install"));
    }
}

#[test]
fn nothing_is_installed_without_consent() {
    let home = Home::new().env("PIP_NO_INDEX", "1").policy("packages = ['listed']");
    let code = "await runtime.install('listed', 'Greeter >= 1')";
    for era in [Era::Legacy, Era::Modern] {
        let deny = |question: &str| {
            assert!(question.ends_with("\nPackages: listed greeter>=1"), "{question}");
            choose("deny")
        };
        home.start_asking(era).converse(code, deny).fails_with("the user declined it");
    }
    home.start()
        .run(code)
        .fails_with("this client cannot ask")
        .fails_with("`mcp-bridge packages add listed 'greeter>=1'`");

    let (code, asking) = ("await runtime.install('listed')", json!({"elicitation": {}}));
    Client::start(home.bridge(&["run", "--read-only"]), Era::Legacy, asking)
        .converse(code, |_| unreachable!())
        .fails_with("PolicyError")
        .fails_with("(rule: --read-only)");
    home.write("MCPs/policy.toml", "packages = ['listed==1']");
    home.start()
        .run(code)
        .fails_with("policy.toml is invalid, line 1: \"listed==1\" is not a package name");
    assert_eq!((installations(&home), audited(&home)), (0, json!([])));
    assert_eq!(home.json_lines("MCPs/logs/scans.jsonl").len(), 5);
}

#[test]
fn only_names_with_bounds_reach_the_question() {
    let home = home_with_index();
    let mut client = home.start_asking(Era::Legacy);
    for (arguments, error) in [
        ("'other-1-py3-none-any.whl'", "is not a package name with version bounds"),
        ("'other', '--pre'", "is not a package name with version bounds"),
        ("'other @ file:///other'", "is not a package name with version bounds"),
        ("", "name from 1 to 20 packages"),
        ("['other']", "give each package as a str"),
    ] {
        let code = format!("await runtime.install({arguments})");
        client.converse(&code, |_| unreachable!()).fails_with(error);
    }
}

#[test]
#[ignore = "needs pip, which a fresh machine may lack; .ci/run runs it"]
fn an_approved_package_is_imported_at_once_and_audited() {
    let home = home_with_index();
    let mut command = home.command("sh");
    command.args(["-c", "umask 077; exec \"$0\""]).arg(binary());
    let mut client = Client::start(command, Era::Modern, json!({"elicitation": {}}));
    client.run("kept = 7; import greeter").fails_with("No module named 'greeter'");
    let code = "import subprocess, sys
versions = await runtime.install('greeter')
import greeter, helper
versions, kept, subprocess.call([sys.executable, '-c', 'import greeter'])";
    assert_eq!(client.converse(code, |_| choose("allow")).success(), "({'greeter': '1'}, 7, 0)");
    client
        .converse("await runtime.install('absent')", |_| choose("allow"))
        .fails_with("nothing was changed")
        .fails_with("No matching distribution found for absent");
    assert_eq!(process_status(client.pid(), "Umask").unwrap(), "0077");
    assert!(!client.stderr().contains("Successfully installed"));
    client.finish();
    assert_eq!(audited(&home), json!([["greeter", "1", true], ["absent", null, false]]));
    assert_eq!(
        (home.start().ok("import greeter; greeter.VERSION"), installations(&home)),
        ("1".into(), 1)
    );
}

#[test]
#[ignore = "needs pip, which a fresh machine may lack; .ci/run runs it"]
fn a_session_keeps_what_it_has_imported() {
    let home = home_with_index().policy("packages = ['Greeter', 'helper', 'other']");
    let (mut first, mut second) = (home.start(), home.start());
    first.ok("await runtime.install('greeter==1'); import greeter, helper");
    ["greeter 2", "helper 2", "other 2 helper>=2"].iter().for_each(|wheel| publish(&home, wheel));

    second.ok("await runtime.install('greeter', 'other==1')");
    assert_eq!(second.ok("import greeter, helper; greeter.VERSION, helper.VERSION"), "(1, 1)");
    assert_contains(
        &second.run("await runtime.install('other>1')").notes(),
        "helper went from 1 to 2",
    );
    succeed(&mut home.bridge(&["packages", "remove", "greeter"]));
    assert_eq!(
        first.ok("import greeter.late, helper.late, other; greeter.late.VERSION, helper.late.VERSION, other.VERSION"),
        "(1, 1, 2)"
    );

    first.finish();
    second.finish();
    succeed(&mut home.bridge(&["packages", "remove", "other"]));
    assert_eq!(installations(&home), 1);
}

#[test]
#[ignore = "needs pip, which a fresh machine may lack; .ci/run runs it"]
fn waiting_for_another_change_stops_the_clock_and_nothing_else() {
    let home = home_with_index().policy("packages = ['other']");
    home.write("MCPs/packages/.lock", "");
    let lock = fs::File::open(home.path("MCPs/packages/.lock")).unwrap();
    lock.lock().unwrap();
    let mut client = home.start();
    let arguments = json!({"code": "await runtime.install('other')", "timeout": 2});
    let call =
        json!({"name": "run_python", "arguments": arguments, "_meta": {"progressToken": "p"}});
    let run = client.send("tools/call", call);
    client.await_progress("Waiting for another change");
    assert_eq!(client.call(json!({"code": "1", "session": "other"})).success(), "1");
    client.await_progress("Running for 3s");
    lock.unlock().unwrap();
    client.await_progress("Successfully installed other-1");
    assert_eq!(client.reply(run).success(), "{'other': '1'}");
    client.run("while True: await runtime.install('other')").fails_with("limit of 10 installs");
}

#[test]
#[ignore = "needs pip, which a fresh machine may lack; .ci/run runs it"]
fn the_installer_ends_with_its_run_or_its_bridge() {
    let silent_index = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://user:swordfish@{}/", silent_index.local_addr().unwrap());
    let home = Home::new().env("PIP_INDEX_URL", url).env("PIP_TIMEOUT", "600");
    let home = home.policy("packages = ['other']");
    let marker = home.path("MCPs/packages/.install-").display().to_string();
    let mut client = home.start();
    let begin = |client: &mut Client| {
        let run = client.begin_with_progress("kept = 7; await runtime.install('other')");
        client.await_progress("Looking in indexes: [URL]");
        assert!(!processes_marked(&marker).is_empty());
        run
    };
    let run = begin(&mut client);
    client.cancel(run);
    eventually("the installer ends", || processes_marked(&marker).is_empty());
    assert_eq!((client.ok("kept"), installations(&home)), ("7".into(), 0));
    eventually("the attempt is written", || audited(&home) != json!([]));
    assert_eq!(audited(&home), json!([["other", null, false]]));

    begin(&mut client);
    signal(client.pid(), Signal::KILL);
    eventually("the installer ends", || processes_marked(&marker).is_empty());
}

#[test]
#[ignore = "needs pip, which a fresh machine may lack; .ci/run runs it"]
fn the_sandbox_compiles_the_bytecode_that_the_installer_did_not() {
    // To the sandbox, bytecode for another Python is the same as none.
    let home = home_with_index().env("PIP_COMPILE", "0").policy("packages = ['greeter']");
    let expected = if runtime() == "kubernetes" { "1" } else { "0" };
    succeed(&mut home.bridge(&["packages", "add", "other"]));
    let mut client = home.start();
    assert_eq!(client.ok(&files_compiled_for("other")), expected);
    client.ok("await runtime.install('greeter')");
    assert_eq!(client.ok(&files_compiled_for("greeter")), expected);
}
