//! Traces and metrics, decoded from what the binary really sends.

use serde_json::json;

use crate::support::collector::{Collector, Span};
use crate::support::{Home, assert_contains, eventually};

const PROTOCOLS: [&str; 2] = ["http/protobuf", "grpc"];

fn exporting_to(collector: &Collector, protocol: &str) -> Home {
    Home::with_stub()
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.endpoint)
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
}

/// The spans below `parent` as an outline, with `!` for an error status.
fn outline(spans: &[Span], parent: &str, depth: usize) -> String {
    let children = spans.iter().filter(|span| span.parent == parent);
    let lines = children.map(|span| {
        format!(
            "{}{}{}\n{}",
            "  ".repeat(depth),
            span.name,
            if span.has_failed { " !" } else { "" },
            outline(spans, &span.id, depth + 1)
        )
    });
    let mut lines: Vec<_> = lines.collect();
    lines.sort();
    lines.concat()
}

#[test]
fn a_run_is_one_trace_that_continues_the_clients_and_goes_on_to_servers() {
    let (trace, parent) = ("0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331");
    for protocol in PROTOCOLS {
        let collector = Collector::start(protocol, true);
        let home = exporting_to(&collector, protocol).env("MCP_BRIDGE_LOG_LEVEL", "error");
        let mut client = home.start();
        let code = "print((await mcp_stub.probe()).data['meta']['traceparent'])\nawait runtime.call_tool('stub', 'fail')\nawait mcp_stub.big(private=1)";
        let meta = json!({"traceparent": format!("00-{trace}-{parent}-01")});
        let id = client.send(
            "tools/call",
            json!({"name": "run_python", "arguments": {"code": code}, "_meta": meta}),
        );
        let reply = client.reply(id);
        client.finish();

        let received = collector.received.lock().unwrap();
        let expected = "tools/call run_python !\n  execution !\n    server start\n    tools/call big !\n    tools/call fail !\n    tools/call probe\n  \
                        queue\n  runtime detection\n  sandbox start\n";
        assert_eq!(outline(&received.spans, parent, 0), expected, "{protocol}");
        for span in &received.spans {
            assert_eq!(
                (span.trace.as_str(), span.attributes["request_id"].as_str()),
                (trace, reply.request_id())
            );
            assert!(!format!("{span:?}").contains("private"), "{span:?}");
        }
        let span = |name| received.spans.iter().find(|span| span.name == name).unwrap();
        let attributes =
            |name, keys: [&str; 4]| keys.map(|key| span(name).attributes[key].as_str());
        let common =
            ["mcp.method.name", "gen_ai.tool.name", "gen_ai.operation.name", "network.transport"];
        assert_eq!(
            attributes("tools/call run_python", common),
            ["tools/call", "run_python", "execute_tool", "pipe"]
        );
        assert_eq!(
            attributes("tools/call big", common),
            ["tools/call", "big", "execute_tool", "pipe"]
        );
        let particular =
            ["error.type", "rpc.response.status_code", "mcp.protocol.version", "server"];
        assert_eq!(
            attributes("tools/call big", particular),
            ["-32602", "-32602", "2024-11-05", "stub"]
        );
        assert_eq!(span("tools/call fail").attributes["error.type"], "tool_error");
        assert_eq!(span("tools/call run_python").attributes["jsonrpc.request.id"], id.to_string());
        assert_eq!(
            [span("tools/call run_python").kind, span("tools/call big").kind],
            ["SPAN_KIND_SERVER", "SPAN_KIND_CLIENT"]
        );
        assert_eq!(
            reply.fields["stdout"][0],
            format!("00-{trace}-{}-01", span("tools/call probe").id)
        );
    }
}

#[test]
fn concurrent_runs_each_have_one_id_in_reply_spans_console_and_audit() {
    for protocol in PROTOCOLS {
        let collector = Collector::start(protocol, true);
        let home = exporting_to(&collector, protocol).env("MCP_BRIDGE_TRACE_CONTENT", "1");
        let mut client = home.start();
        let code = |session| {
            format!(
                "await mcp_stub.rendezvous(parties=4, ms=0)\nfor _ in range(5): await mcp_stub.echo(who='{session}')\nprint('{session}')"
            )
        };
        let runs = ["s1", "s2", "s3", "s4"].map(|session| {
            (session, client.begin(json!({"code": code(session), "session": session})))
        });
        let runs = runs.map(|(session, id)| (session, client.reply(id).request_id().to_owned()));
        client.finish();

        let (spans, events) = (
            collector.received.lock().unwrap().spans.clone(),
            home.json_lines("MCPs/logs/traces.jsonl"),
        );
        for (session, id) in runs {
            let ours: Vec<_> =
                spans.iter().filter(|span| span.attributes["request_id"] == id).collect();
            assert_eq!(spans.iter().filter(|span| span.trace == ours[0].trace).count(), ours.len());
            let echoes = ours
                .iter()
                .filter(|span| span.name == "tools/call echo")
                .map(|span| &span.attributes["gen_ai.tool.call.arguments"]);
            assert_eq!(echoes.collect::<Vec<_>>(), [&format!(r#"{{"who":"{session}"}}"#); 5]);
            let logged = events
                .iter()
                .filter(|event| event["trace_id"] == id)
                .filter_map(|event| event["data"]["args"]["who"].as_str());
            assert_eq!(logged.collect::<Vec<_>>(), [session; 5]);
            assert_eq!(
                home.cli(&["audit", "--id", &id, "--json"]).json()[0]["stdout"],
                format!("{session}\n")
            );
            assert!(
                home.read("MCPs/logs/bridge.log").lines().any(|line| line.contains(&id)
                    && line.contains(&format!(r#""session":"{session}""#)))
            );
        }
    }
}

#[test]
fn reloads_and_restarts_have_traces_of_their_own_and_everything_is_counted() {
    for protocol in PROTOCOLS {
        let collector = Collector::start(protocol, true);
        let home = exporting_to(&collector, protocol).env("MCP_BRIDGE_RUNTIME", "builtin");
        let mut client = home.start();
        client.ok("await mcp_stub.echo()");
        client.run("await mcp_stub.die()");
        home.await_journal("stub", "start", 2);
        home.configure("other", home.stub("other", &[]));
        home.await_log("Discovered 2");
        client.run("import os; os._exit(3)");
        client.finish();

        let received = collector.received.lock().unwrap();
        let mut roots: Vec<_> = received
            .spans
            .iter()
            .filter(|span| span.parent.is_empty())
            .map(|span| span.name.as_str())
            .collect();
        roots.sort();
        roots.dedup();
        assert_eq!(roots, ["config reload", "server start", "tools/call run_python"]);
        for (metric, count) in [
            ("mcp.server.operation.duration{outcome=success}", 1),
            ("mcp.server.operation.duration{error.type=tool_error,outcome=error}", 2),
            ("mcp.client.operation.duration{outcome=success,server=stub}", 1),
            (
                "mcp.client.operation.duration{error.type=no_answer,outcome=no_answer,server=stub}",
                1,
            ),
            ("mcp_bridge.server.restarts{server=stub}", 1),
            ("mcp_bridge.sandbox.exits{reason=exited,runtime=builtin}", 1),
        ] {
            assert_eq!(
                received.metrics.get(metric),
                Some(&count),
                "{metric} in {:?}",
                received.metrics
            );
        }
        assert!(received.metrics["mcp_bridge.sandbox.starts{runtime=builtin}"] >= 1);
    }
}

#[test]
fn a_receiver_without_metrics_causes_no_warning() {
    for protocol in PROTOCOLS {
        let collector = Collector::start(protocol, false);
        let home = exporting_to(&collector, protocol).env("OTEL_METRIC_EXPORT_INTERVAL", "20");
        let mut client = home.start();
        client.ok("1");
        eventually("metrics are refused again and again", || {
            collector.received.lock().unwrap().refused_metrics >= 4
        });
        client.finish();
        let log = home.read("MCPs/logs/bridge.log");
        assert_eq!(
            (log.matches("takes no metrics").count(), log.matches("[WARN]").count()),
            (1, 0),
            "{log}"
        );
    }
}

#[test]
fn a_collector_that_never_answers_holds_up_neither_runs_nor_the_exit() {
    for protocol in PROTOCOLS {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        // With this timeout, waiting for the collector would outlast the test's patience.
        let home = Home::new()
            .env("OTEL_EXPORTER_OTLP_TIMEOUT", "600000")
            .env("OTEL_BSP_SCHEDULE_DELAY", "1");
        let home = home
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", silent.local_addr().unwrap()))
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
        let mut client = home.start();
        client.ok("1");
        let _connection = silent.accept().unwrap();
        assert_eq!(client.ok("2"), "2");
        client.finish();
    }
}

#[test]
fn export_can_be_switched_off() {
    let collector = Collector::start("grpc", true);
    assert_eq!(
        exporting_to(&collector, "grpc")
            .env("OTEL_SDK_DISABLED", "true")
            .cli(&["exec", "-c", "1"])
            .stdout,
        "1\n"
    );
    assert!(collector.received.lock().unwrap().spans.is_empty());
}

#[test]
fn a_value_meant_for_another_program_costs_only_the_export() {
    let collector = Collector::start("http/protobuf", true);
    for (name, value, warning) in [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json", "_PROTOCOL cannot be \"http/json\""),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "localhost:4318", "_ENDPOINT cannot be \"localhost:4318\""),
    ] {
        let home = exporting_to(&collector, "http/protobuf").env("LOG_LEVEL", "verbose");
        let finished = home.env(name, value).cli(&["exec", "-c", "1"]);
        assert_eq!((finished.code, &*finished.stdout), (0, "1\n"));
        assert_contains(&finished.stderr, warning);
    }
}
