//! Each fixed limit is refused by name, and the session still works.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::json;

use crate::support::{Bridge, Daemon, Home, assert_contains, eventually, process_status};

#[test]
fn sizes_and_nesting_are_refused_by_name() {
    let home = Home::with_stub();
    let mut client = home.start();
    client.ok("x = 1\ndef nested(depth): return json.loads('[' * depth + ']' * depth)");
    client.run(&"#".repeat((1 << 20) + 1)).fails_with("'code' is over the code limit of 1 MiB");
    client
        .run("await mcp_stub.big(size=65 << 20)")
        .fails_with("the result is over the message limit of 64 MiB");
    client
        .run("await mcp_stub.echo(text='x' * (65 << 20))")
        .fails_with("the request is over the message limit of 64 MiB");
    client
        .run("await mcp_stub.echo(a=nested(128))")
        .fails_with("an argument is over the JSON nesting limit of 128");
    client
        .run("await mcp_stub.verbatim(json_text=json.dumps({'a': nested(128)}))")
        .fails_with("the result is over the JSON nesting limit of 128");
    for (id, value, limit) in [
        (901, format!("\"{}\"", "x".repeat(65 << 20)), "limit of 64 MiB"),
        (902, "[".repeat(200) + &"]".repeat(200), "nesting limit of 128"),
    ] {
        client.write_line(&format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"run_python","arguments":{{"code":{value}}}}}}}"#));
        assert_contains(client.response(id)["error"]["message"].as_str().unwrap(), limit);
    }
    assert_eq!(client.ok("(await mcp_stub.echo(x=x)).data"), "{'x': 1}");
    assert_eq!(home.journal("stub", "start").len(), 1);
    assert!(client.peak_data_megabytes() < 85);
}

#[test]
fn an_oversized_config_file_costs_only_itself() {
    let home = Home::with_stub();
    std::fs::File::create(home.path("MCPs/huge.json")).unwrap().set_len(65 << 20).unwrap();
    assert_eq!(home.start().ok("runtime.discovered_servers()"), "('stub',)");
    home.await_log("huge.json: it is over the config file limit of 64 MiB");
}

#[test]
fn the_run_after_256_waiting_ones_is_refused() {
    let home = Home::with_stub();
    let mut client = home.start();
    client.begin(json!({"code": "await mcp_stub.gate(file='go')"}));
    home.await_journal("stub", "waiting", 1);
    let waiting: Vec<_> =
        (0..256).map(|number| client.begin(json!({"code": number.to_string()}))).collect();
    client.run("1").fails_with("the limit of 256 waiting runs is reached");
    home.open_gate("go");
    assert!(
        waiting
            .into_iter()
            .enumerate()
            .all(|(number, id)| client.reply(id).success() == number.to_string())
    );
}

#[test]
fn cancelled_runs_give_up_their_places() {
    let home = Home::with_stub();
    let mut client = home.start();
    client.begin(json!({"code": "await mcp_stub.gate(file='go')", "timeout": 100}));
    home.await_journal("stub", "waiting", 1);
    for _ in 0..3 {
        let waiting = [(); 200].map(|()| client.begin(json!({"code": "ran = True"})));
        // Its answer shows that the runs before it have their places.
        client.call(json!({"code": "1", "session": "other"})).success();
        waiting.into_iter().for_each(|id| client.cancel(id));
    }
    let last = client.begin(json!({"code": "'ran' in globals()"}));
    home.open_gate("go");
    assert_eq!(client.reply(last).success(), "False");
}

#[test]
fn a_client_that_stops_reading_has_a_bounded_cost_and_every_answer() {
    const RUNS: usize = 1500;
    let home = Home::new();
    let mut command = home.bridge(&[]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut bridge = Daemon(command.spawn().unwrap());
    let mut send = |id: usize, method, params| {
        let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        writeln!(bridge.0.stdin.as_mut().unwrap(), "{request}").unwrap();
    };
    let identity = json!({"name": "deaf", "version": "1"});
    send(
        0,
        "initialize",
        json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": identity}),
    );
    let log = |what| home.read("MCPs/logs/bridge.log").matches(what).count();
    let code = json!({"name": "run_python", "arguments": {"code": "print('\\1' * 20_000)"}});
    for id in 1..=RUNS {
        send(id, "tools/call", code.clone());
        if id % 50 == 0 {
            eventually("all are dealt with", || log("Run finished") + log("stopped reading") == id);
        }
    }
    // Each reply is 240 kB, so all of them would take 360 MB.
    let [peak, code] = ["VmHWM", "RssFile"].map(|field| {
        let size = process_status(bridge.0.id(), field).unwrap();
        size.trim_end_matches(" kB").parse::<u32>().unwrap()
    });
    assert!(peak - code < 55_000, "{peak} kB, of which {code} kB are the binary's pages");
    let answers = BufReader::new(bridge.0.stdout.take().unwrap()).lines().take(RUNS + 1);
    let refusals = answers.filter(|line| line.as_ref().unwrap().contains("so nothing was done"));
    assert_eq!(refusals.count(), RUNS - log("Run finished"));
}

#[test]
fn the_host_holds_the_limit_on_calls_in_flight_by_itself() {
    let home = Home::with_concurrent_stub(1000);
    let mut client = home.start();
    let frames = r#"from guest.channel import channel
call = lambda n: channel.request(b"call", b'{"server":"stub","tool":"write","arguments":{"id":%d,"then":"go"}}' % n)
await asyncio.gather(*map(call, range(100)))"#;
    client.ok("await mcp_stub.echo()");
    let reply = client.call(json!({"code": frames, "timeout": 5}));
    assert_eq!(reply.fields["writes"][0]["inFlight"], 64);
}

#[test]
fn large_results_in_flight_share_one_budget() {
    let home = (0..6).fold(Home::new(), |home, number| home.server(&format!("s{number}"), &[]));
    let mut client = home.start();
    let code = r#"
import time
async def size(server): return len((await mcp_servers[server].big(size=50 << 20)).text) >> 20
await asyncio.gather(*(mcp_servers[server].echo() for server in mcp_servers))
sizes = asyncio.gather(*map(size, mcp_servers))
await asyncio.sleep(0)
time.sleep(2)  # Not reading is what makes the results pile up.
sum(await sizes)
"#;
    assert_eq!(client.call(json!({"code": code, "timeout": 60})).success(), "300");
    assert!(client.peak_data_megabytes() < 150);
}

#[test]
fn a_session_that_does_not_read_its_large_results_delays_no_other() {
    let home = Home::with_stub();
    let mut client = home.start();
    let deaf = r#"
import os, time
async def size(): return len((await mcp_stub.big(size=40 << 20)).text) >> 20
sizes = asyncio.gather(size(), size(), size(), size())
await asyncio.sleep(0)
while not os.path.exists("/projects/go"): time.sleep(0.01)
sum(await sizes)
"#;
    let deaf = client.begin(json!({"code": deaf, "session": "deaf", "timeout": 120}));
    eventually("all its results have come", || {
        home.read("MCPs/logs/traces.jsonl").matches("tool_call_complete").count() == 4
    });
    assert_eq!(client.ok("len((await mcp_stub.big(size=40 << 20)).text) >> 20"), "40");
    home.write("MCPs/user_tools/go", "");
    assert_eq!(client.reply(deaf).success(), "160");
}

#[test]
fn the_memory_of_large_results_is_given_back() {
    let home = Home::with_stub();
    let mut client = home.start();
    client.ok("await mcp_stub.echo(); None");
    let before = client.memory_megabytes("RssAnon");
    for _ in 0..3 {
        client.ok("len(await mcp_stub.big(size=8 << 20))");
    }
    eventually("the memory is given back", || client.memory_megabytes("RssAnon") < before + 4);
}
