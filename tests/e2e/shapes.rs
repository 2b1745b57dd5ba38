//! What a tool returns: learned for its signature, and told after a run that misread it.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::{Bridge, Client, Home, assert_contains, eventually};

fn texts(texts: &[&str]) -> Value {
    let blocks = texts.iter().map(|text| json!({"type": "text", "text": text}));
    json!({"content": Vec::from_iter(blocks)})
}

/// Python that has the server send `result`.
fn sending(result: &Value) -> String {
    format!("await mcp_stub.verbatim(json_text={})", json!(result.to_string()))
}

/// The same for a result whose text is `data`.
fn giving(data: &Value) -> String {
    sending(&texts(&[&data.to_string()]))
}

/// Empty if the signature has none.
fn return_type(client: &mut Client, tool: &str) -> String {
    let docs = client.value(&format!("runtime.query_tool_docs_sync('stub', '{tool}')"));
    let signature = docs[0]["signature"].as_str().unwrap();
    signature.split_once(" -> ").unwrap_or_default().1.to_owned()
}

/// The return type once `call` has pushed out all that was learned before.
fn learned_from(client: &mut Client, call: &str) -> String {
    client.ok(&format!("for _ in range(20): r = {call}"));
    return_type(client, "verbatim")
}

fn stored_files(home: &Home) -> Vec<PathBuf> {
    let entries = |path| fs::read_dir(path).into_iter().flatten().map(|it| it.unwrap().path());
    let files = entries(home.path("MCPs/shapes")).flat_map(entries);
    files.filter(|path| path.extension().is_some_and(|it| it == "json")).collect()
}

#[test]
fn a_shape_merges_over_calls_and_shows_wherever_signatures_do() {
    let home = Home::with_stub();
    let mut client = home.start();
    assert_eq!(return_type(&mut client, "verbatim"), "");
    client.ok(&giving(&json!([{"id": 1, "title": "a", "labels": []}])));
    assert_eq!(return_type(&mut client, "verbatim"), "list[{id: int, title: str, labels: list}]");
    for closed_at in [json!(null), json!("2026-02-11")] {
        client.ok(&giving(
            &json!([{"id": 2, "title": "b", "labels": ["c"], "closed_at": closed_at}]),
        ));
    }
    let signature = "mcp_stub.verbatim() -> \
        list[{id: int, title: str, labels: list[str], closed_at?: str | None}]";
    for code in [
        "print((await runtime.search_tool_docs('verbatim'))[0]['signature'])",
        "help(mcp_stub)",
        "help(mcp_stub.verbatim)",
    ] {
        assert_contains(&client.ok(code), signature);
        assert_contains(&home.start().ok(code), signature);
    }
    for command in [&["tools"][..], &["search", "verbatim"]] {
        assert_contains(&home.cli(command).stdout, signature);
    }
}

#[test]
fn the_shape_is_that_of_data_however_the_result_is_packed() {
    let home = Home::with_stub();
    let mut client = home.start();
    let file = json!({"type": "resource", "resource": {"uri": "repo://a", "text": "[true]"}});
    for (result, expected) in [
        (texts(&["no rows"]), "str"),
        (texts(&["[{'a': 1}]"]), "str"),
        (texts(&[" 1.5 "]), "float"),
        (texts(&["[1,", "2e3]"]), "list[float]"),
        (texts(&[r#"{"a": 1}"#, r#"{"a": null, "b": {}}"#]), "list[{a: int | None, b?: dict}]"),
        (json!({"content": [], "structuredContent": {"result": [1]}}), "{result: list[int]}"),
        (json!({"content": [file], "structuredContent": null}), "list[bool]"),
        (texts(&[r#"{"@type": "a", "content-type": 1}"#]), "{'@type': str, 'content-type': int}"),
    ] {
        assert_eq!(learned_from(&mut client, &sending(&result)), expected, "{result}");
        assert_eq!(
            client.value("[runtime.shape(r.data), runtime.shape(r)]"),
            json!([expected, expected])
        );
    }
}

#[test]
fn failures_and_results_that_tell_nothing_are_not_learned() {
    let home = Home::with_stub();
    let mut client = home.start();
    client.ok("await runtime.call_tool('stub', 'fail'); await mcp_stub.picture()");
    client.ok(&sending(&texts(&[])));
    client.ok(&sending(&texts(&[r#"{"mean": NaN}"#])));
    assert_eq!(["fail", "picture", "verbatim"].map(|it| return_type(&mut client, it)), [""; 3]);
    assert_eq!(stored_files(&home).len(), 0);
}

#[test]
fn neither_values_nor_keys_that_are_data_are_stored() {
    let home = Home::with_stub();
    let mut client = home.start();
    let row = json!({"role": "anna"});
    for (data, expected) in [
        (json!({"name": "anna", "email": "anna@example.com"}), "{name: str, email: str}"),
        (json!({"anna@example.com": row}), "dict[str, {role: str}]"),
        (json!({"Anna Lee": 3}), "dict[str, int]"),
        (json!({"anna": row}), "dict[str, {role: str}]"),
        (json!({"anna_lee": [1]}), "dict[str, list[int]]"),
        (json!({"anna": 1, "lee": "away"}), "dict[str, int | str]"),
        (json!({"max": 1, "anna": 2}), "dict[str, int]"),
        (json!([{"max": 1}, {"anna": 2}]), "list[dict[str, int]]"),
        (json!({"users": {"U04ANNA": row}}), "{users: dict[str, {role: str}]}"),
        (json!({"2026-02-11": {"/home/anna": 1.5}}), "dict[str, dict[str, float]]"),
        (json!({"ok": true, "total": 1, "anna": row}), "{ok: bool, total: int, ...}"),
        (json!([{"day": "a", "anna": 1}, {"day": "b", "anna": 2}]), "list[{day: str, ...}]"),
        (
            json!({"sales": row, "legal": row, "support": row, "design": row}),
            "dict[str, {role: str}]",
        ),
    ] {
        assert_eq!(learned_from(&mut client, &giving(&data)), expected, "{data}");
        let stored = fs::read_to_string(&stored_files(&home)[0]).unwrap().to_lowercase();
        for private in ["anna", "lee", "max", "2026-", "legal"] {
            assert!(!stored.contains(private), "{stored}");
        }
    }
    // A known word is data too when the call asked for it.
    client.ok("await mcp_stub.echo(max='Max')");
    assert_eq!(return_type(&mut client, "echo"), "dict[str, str]");
}

#[test]
fn a_servers_own_parameters_name_fields_and_a_declared_schema_wins() {
    let tools = |output: Value| {
        let verbatim = json!({"name": "verbatim", "inputSchema": {}, "outputSchema": output});
        json!([verbatim, {"name": "echo", "inputSchema": {"properties": {"precio": {}}}}])
    };
    let call = giving(&json!({"precio_total": 1}));
    let home = Home::new().server_with_tools("stub", &tools(json!({"type": "object"})));
    assert_eq!(learned_from(&mut home.start(), &call), "{precio_total: int}");
    let declared = json!({"properties": {"sum": {"type": "number"}}, "required": ["sum"]});
    let home = home.server_with_tools("stub", &tools(declared));
    assert_eq!(learned_from(&mut home.start(), &call), "{'sum': float}");
}

#[test]
fn a_shape_follows_a_server_that_changes() {
    let tools =
        |about: &str| json!([{"name": "verbatim", "description": about, "inputSchema": {}}]);
    // The guard would ask about a write after the model has read the changed description.
    let home = Home::new().unguarded().server_with_tools("stub", &tools("First"));
    let mut client = home.start();
    client.ok(&giving(&json!({"id": 1, "name": "a"})));
    assert_eq!(return_type(&mut client, "verbatim"), "{id: int, name: str}");
    let changed = giving(&json!({"id": "a"}));
    client.ok(&format!("for _ in range(19): {changed}"));
    assert_eq!(return_type(&mut client, "verbatim"), "{id: int | str, name?: str}");
    client.ok(&changed);
    assert_eq!(return_type(&mut client, "verbatim"), "{id: str}");

    let home = home.server_with_tools("stub", &tools("Second"));
    let mut client = home.start();
    client.call(json!({"code": "1", "servers": ["stub"]})).success();
    assert_eq!(return_type(&mut client, "verbatim"), "");
    client.ok(&giving(&json!([1])));
    assert_eq!(return_type(&mut client, "verbatim"), "list[int]");
    home.configure("stub", home.stub("stub", &[]));
    eventually("another entry starts afresh", || return_type(&mut client, "verbatim").is_empty());
}

#[test]
fn a_shape_is_stored_unasked_and_a_damaged_file_is_written_again() {
    let home = Home::with_stub();
    let mut client = home.start();
    client.ok("await mcp_stub.echo(n=1)");
    eventually("the shape is stored", || stored_files(&home).len() == 1);
    client.kill();
    assert_eq!(return_type(&mut home.start(), "echo"), "{n: int}");
    let file = &stored_files(&home)[0];
    let stored = fs::read_to_string(file).unwrap();
    assert!(stored.starts_with(r#"{"version":1,"#), "{stored}");
    for damaged in [&stored[..20], &stored.replace(r#""version":1"#, r#""version":2"#)] {
        fs::write(file, damaged).unwrap();
        assert_eq!(return_type(&mut home.start(), "echo"), "");
        // A command ends sooner than results gather.
        home.cli(&["exec", "-c", "await mcp_stub.echo(id='a')"]);
        assert_eq!(return_type(&mut home.start(), "echo"), "{id: str}");
    }
}

#[test]
fn a_folder_that_cannot_be_written_costs_no_call() {
    let home = Home::with_stub();
    home.write("MCPs/shapes", "a file");
    let mut client = home.start();
    assert_eq!(client.ok("await mcp_stub.echo(n=1)"), "{'n': 1}");
    assert_eq!(return_type(&mut client, "echo"), "{n: int}");
}

#[test]
fn large_deep_and_wide_results_give_short_shapes() {
    let home = Home::with_stub();
    let mut client = home.start();
    client.ok("async def give(data): await mcp_stub.verbatim(json_text=json.dumps(\
        {'content': [{'type': 'text', 'text': json.dumps(data)}]}))");
    client.ok("await give({'rows': [{'id': 1}] * 100_000 + [{'id': None}], 'cursor': 'a'})");
    assert_eq!(return_type(&mut client, "verbatim"), "{rows: list[{id: int | None}], cursor: str}");

    let deep = format!("await give(json.loads('{}{}'))", "[".repeat(200), "]".repeat(200));
    let expected = format!("{}list{}", "list[".repeat(8), "]".repeat(8));
    assert_eq!(learned_from(&mut client, &deep), expected);

    client.ok("letters = 'abcdefghijklmnopqrstuvwxyz'");
    let wide = "await give({f'{a}_item': {f'{a}_{b}': 1 for b in letters} for a in letters})";
    let outer = ('a'..='z').map(|letter| format!("{letter}_item: dict"));
    assert_eq!(
        learned_from(&mut client, wide),
        format!("{{{}}}", Vec::from_iter(outer).join(", "))
    );
    let wider = "await give({f'{a}_{b}': 1 for a in letters[:5] for b in letters})";
    let cut = learned_from(&mut client, wider);
    assert!(cut.len() <= 500 && cut.starts_with("{a_a: int, ") && cut.ends_with(", ...}"), "{cut}");
}

#[test]
fn any_value_has_a_shape() {
    let home = Home::new();
    let mut client = home.start();
    client.ok("import datetime; cycle = []; cycle += [cycle] * 50");
    for (value, expected) in [
        ("None", "None"),
        ("[]", "list"),
        ("[1, 'a', None, float('nan'), b'']", "list[bytes | float | str | None]"),
        ("{'when': datetime.date.today(), 'tags': {'a'}}", "{when: date, tags: set[str]}"),
        ("{1: ({'id': 1},)}", "dict[int, tuple[{id: int}, ...]]"),
        (
            "[{'nombre': 'a', 'COUNT(*)': 1, 'Due date': 2}]",
            "list[{nombre: str, 'COUNT(*)': int, 'Due date': int}]",
        ),
        ("{'anna@example.com': 1}", "dict[str, int]"),
        ("{'Anna Lee': 1}", "dict[str, int]"),
        ("{'anna': {'id': 1}, 'lee': {'id': 2}}", "dict[str, {id: int}]"),
        ("{'\\ud800': 1}", "{'?': int}"),
        ("[{'id': 1}] * 5000 + [{}] + [{'id': 1}] * 5000", "list[{id?: int}]"),
    ] {
        assert_eq!(client.value(&format!("runtime.shape({value})")), expected, "{value}");
    }
    assert_contains(&client.ok("runtime.shape(cycle)"), "list[list[list[");
}

#[test]
fn a_run_that_misreads_a_result_is_told_its_shape_and_need_not_call_again() {
    let home = Home::new().server("stub", &["issues"]);
    let mut client = home.start();
    let calls = "await mcp_stub.write(id=1)\nrows = (await mcp_stub.list_issues(repo='a/b')).data";
    let notes = json!([
        "stub.write gave `.data`: {written: int}",
        "stub.list_issues gave `.data`: list[{id: int, stale: bool}]",
        "No need to call again: `runtime.last_results('stub.list_issues')[-1]`.",
    ]);
    for (mistake, error) in [
        ("rows[0]['number']", "KeyError"),
        ("rows['id']", "TypeError"),
        ("rows[2]", "IndexError"),
        ("rows.items()", "AttributeError"),
    ] {
        let reply = client.run(&format!("{calls}\n{mistake}")).fails_with(error);
        assert_eq!(reply.fields["notes"], notes);
        assert_contains(&reply.text, "list[{id: int, stale: bool}]");
    }
    client.ok("rows.clear()");
    assert_eq!(client.ok("runtime.last_results('stub.list_issues')[-1].data[1]['id']"), "2");
    assert_eq!(home.journal("stub", "write").len(), 4);
    for unrelated in [&format!("{calls}\n1 / 0"), "{}['id']"] {
        assert_eq!(client.run(unrelated).fails_with("Error").fields.get("notes"), None);
    }
    let literal = sending(&texts(&["[{'a': 1}]"]));
    let notes = client.run(&format!("({literal}).data[0]['a']")).notes();
    assert_contains(&notes, "gave `.data`: str, and `.json()`: list[{a: int}]");
    let notes =
        client.run("for r in [await mcp_stub.echo(a=1), await mcp_stub.echo()]: r['a']").notes();
    assert_contains(&notes, "stub.echo gave `.data`: {a?: int}");
    let notes = client.run("(await runtime.call_tool('stub', 'fail')).data['id']").notes();
    assert_contains(&notes, "stub.fail gave `.data`: str (1 with `isError`)");
}

#[test]
fn the_latest_results_are_in_the_order_of_their_calls_and_bounded() {
    let home = Home::with_stub();
    let mut client = home.start();
    client.ok("await asyncio.gather(mcp_stub.rendezvous(parties=1, ms=200), mcp_stub.echo(n=1))");
    client.ok("await runtime.call_tool('stub', 'get-user.Info', {'from': 'a', 'user-id': 1})");
    assert_eq!(client.ok("runtime.last_results()[:2]"), "['met', {'n': 1}]");
    assert_eq!(client.ok("runtime.last_results('get_user_info')[0]['from']"), "'a'");
    let elsewhere = json!({"code": "runtime.last_results()", "session": "other"});
    assert_eq!(client.call(elsewhere).success(), "[]");
    let notes = client.run("(await mcp_stub.big(size=11 << 20)).rows[1]").notes();
    assert_contains(&notes, "stub.big gave a large result: `runtime.shape(result)` describes it");
    client.ok("for size in (7, 6, 5): await mcp_stub.big(size=size << 20)");
    assert_eq!(client.ok("[len(r.text) >> 20 for r in runtime.last_results()]"), "[6, 5]");
}

#[test]
fn learning_takes_at_most_ten_times_a_results_size_plus_20_megabytes() {
    let keys = "import random\nrandom.seed(1)\nkeys = [f'{a}_{b}' for a in 'abcdefgh' for b in 'abcdefgh']\n\
        def tree(*widths): return {key: tree(*widths[1:]) for key in random.sample(keys, widths[0])} if widths else 1";
    for value in ["tree(30, 30, 30, 30)", "tree(*[5] * 7)", "[tree(12, 12, 12) for _ in range(50)]"]
    {
        let home = Home::with_stub();
        let mut client = home.start();
        client.ok(&format!("{keys}\nawait mcp_stub.echo(); None"));
        let text = format!(
            "json.dumps({{'structuredContent': {{'id': 1, 'data': {value}, 'total': 2}}}}, separators=',:')"
        );
        let size = client.value(&format!("len(text := {text})")).as_u64().unwrap();
        let (peak, held) = (client.memory_megabytes("VmHWM"), client.memory_megabytes("RssAnon"));
        client.ok("await mcp_stub.verbatim(json_text=text); None");
        let learned = return_type(&mut client, "verbatim");
        assert!(
            learned.starts_with("{id: int, data: ") && learned.ends_with(", total: int}"),
            "{learned}"
        );
        let growth = client.memory_megabytes("VmHWM") - peak;
        assert!(growth <= 10 * size / 1_000_000 + 20, "{value}: {growth} MB for {size} bytes");
        eventually("the memory is given back", || client.memory_megabytes("RssAnon") <= held + 20);
    }
}

#[test]
fn a_table_too_large_to_read_whole_keeps_the_fields_of_its_rows() {
    let home = Home::with_stub();
    let mut client = home.start();
    client.ok("row = {'id': 1, 'name': 'a', 'data': {f'{a}_{b}': 1 for a in 'abcdefg' for b in 'abcdefg'}}\n\
        await mcp_stub.verbatim(json_text=json.dumps({'structuredContent': {f'u{n}': row for n in range(200)}})); None");
    let learned = return_type(&mut client, "verbatim");
    assert!(learned.starts_with("dict[str, {id: int, name: str, data: {a_a: int, "), "{learned}");
}
