//! Official servers on every transport, and OAuth against the official authorization server.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::{Daemon, Era, Home, assert_contains, eventually, free_port, succeed};
use crate::{node, python, tool};

const EVERYTHING: &str = "node_modules/.bin/mcp-server-everything";
const TOUR: &str = r#"
resources = await runtime.list_resources("everything")
print((await mcp_everything.echo(message="天")).text, "|", (await mcp_everything.get_sum(a=1.5, b=2)).text)
print(len((await runtime.read_resource("everything", resources[0]["uri"])).text) > 0)
print([block["type"] for block in (await mcp_everything.get_tiny_image())["content"]])
"#;
const TOUR_OUTPUT: &str =
    "Echo: 天 | The sum of 1.5 and 2 is 3.5.\nTrue\n['text', 'image', 'text']";

#[test]
fn server_everything_works_over_stdio() {
    let home = Home::new();
    home.configure("everything", json!({"command": tool(EVERYTHING)}));
    assert_eq!(home.start().ok(TOUR), TOUR_OUTPUT);
}

#[test]
fn server_everything_works_remotely_and_after_a_restart() {
    let after_a_restart = format!(
        "{TOUR_OUTPUT}\nnote: MCP server 'everything' was restarted or reconnected since this \
         session last used it, so what it kept only in memory is gone."
    );
    // The last case has no type, so the transport is found by trying.
    for (mode, path, kind) in
        [("streamableHttp", "mcp", Some("http")), ("sse", "sse", Some("sse")), ("sse", "sse", None)]
    {
        let (home, port) = (Home::new().unguarded(), free_port());
        let start = || {
            Daemon::listening(
                home.command(tool(EVERYTHING)).arg(mode).env("PORT", port.to_string()),
                port,
            )
        };
        home.configure(
            "everything",
            json!({"type": kind, "url": format!("http://127.0.0.1:{port}/{path}")}),
        );
        let mut server = start();
        let mut client = home.start();
        assert_eq!(client.ok(TOUR), TOUR_OUTPUT, "{mode}");

        drop(server);
        server = start();
        assert_eq!(client.ok(TOUR), after_a_restart, "{mode}");

        let id = client.begin_with_progress(
            "await mcp_everything.trigger_long_running_operation(duration=100, steps=1000)",
        );
        client.await_progress("everything: 1/1000");
        drop(server);
        assert_eq!(client.reply(id).status(), "error", "{mode}");
        client.run(TOUR).fails_with("Connection refused");
        let _server = start();
        assert_eq!(client.ok(TOUR), after_a_restart, "{mode}");
    }
}

#[test]
fn a_tool_that_requires_a_task_works_and_may_ask_the_user() {
    let (home, port) = (Home::new().unguarded(), free_port());
    let mut server = home.command(tool(EVERYTHING));
    let _server =
        Daemon::listening(server.arg("streamableHttp").env("PORT", port.to_string()), port);
    home.configure("far", json!({"url": format!("http://127.0.0.1:{port}/mcp")}));
    home.configure("near", json!({"command": tool(EVERYTHING)}));
    let mut client = home.start_asking(Era::Legacy);
    for server in ["far", "near"] {
        let call = format!("mcp_{server}.simulate_research_query(topic='python', ambiguous=True)");
        let choice = |_: &str| json!({"action": "accept", "content": {"interpretation": "snake"}});
        let reply = client.converse(&format!("print((await {call}).text)"), choice);
        assert_contains(&reply.success(), "# Research Report: python (snake)");
    }
}

#[test]
fn big_integers_survive_http() {
    let (home, port) = (Home::new(), free_port());
    let _server = Daemon::listening(python(&home, "python_server.py").arg(port.to_string()), port);
    home.configure("numbers", json!({"url": format!("http://127.0.0.1:{port}/mcp")}));
    assert_eq!(
        home.start().ok("(await mcp_numbers.double(number=2**70)).data == {'result': 2**71}"),
        "True"
    );
}

#[test]
fn a_login_is_shared_and_refreshed_safely_by_several_bridges() {
    let (home, port) = (Home::new().unguarded(), free_port());
    let _server = Daemon::listening(node(&home, "oauth_server.cjs").arg(port.to_string()), port);
    let visit = "#!/bin/sh\nexec python3 -c 'import sys, urllib.request; urllib.request.urlopen(sys.argv[1])' \"$1\"";
    let browser = home.write_program("browser", visit);
    let home = home.env("BROWSER", &browser);
    home.configure(
        "private",
        json!({"url": format!("http://127.0.0.1:{port}/mcp"), "headers": {"X-Team": "blue"}}),
    );
    let call = "(await mcp_private.team()).text";
    let mut clients = [(); 3].map(|()| home.start());
    clients[0]
        .run(call)
        .fails_with("it needs a login\nhint: the user can run `mcp-bridge login private`");

    assert_contains(&succeed(&mut home.bridge(&["login", "private"])), "Logged in to private");
    for token_file in std::fs::read_dir(home.path("MCPs/tokens")).unwrap() {
        assert_eq!(token_file.unwrap().metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    for _ in 0..3 {
        let ids = clients.each_mut().map(|client| client.begin(json!({"code": call})));
        for (client, id) in clients.iter_mut().zip(ids) {
            assert_eq!(client.reply(id).success(), "'blue'");
        }
        succeed(home.command(&browser).arg(format!("http://127.0.0.1:{port}/expire")));
    }

    assert_eq!(home.cli(&["logout", "private"]).stdout, "Logged out of private.\n");
    eventually("the login is gone", || {
        clients[0].run(call).text.contains("mcp-bridge login private")
    });
}
