//! Tests of the clients' dialects beyond the end-to-end cases, and that no input causes a panic.
// The cases have Linux's paths and places of clients' files.
#![cfg(target_os = "linux")]

mod fields;
mod projects;
mod switches;

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::base::settings::Environment;

struct Case {
    home: tempfile::TempDir,
    settings: Settings,
}

impl Case {
    fn new(variables: &[(&str, &str)]) -> Self {
        let home = tempfile::tempdir().unwrap();
        let variables =
            variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let environment = Environment {
            variables,
            home: home.path().to_owned(),
            working_dir: home.path().join("project"),
        };
        Self { settings: Settings::read(environment).unwrap(), home }
    }

    fn with(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.home.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
        self
    }

    fn discover(&self) -> Discovery {
        discover(&self.settings, &Files::default())
    }

    fn path(&self, relative: &str) -> String {
        self.home.path().join(relative).display().to_string()
    }

    fn names(&self) -> Vec<String> {
        self.discover().servers.into_keys().collect()
    }

    fn obstacle(&self, name: &str) -> String {
        match self.launch(name).endpoint {
            Endpoint::Unusable(problem) => problem.cause,
            other => panic!("{name} is usable: {other:?}"),
        }
    }

    fn launch(&self, name: &str) -> Launch {
        self.discover().servers[name].launch.clone()
    }

    fn diagnostics(&self) -> Vec<String> {
        let home = self.home.path().to_str().unwrap();
        self.discover().diagnostics.iter().map(|problem| problem.cause.replace(home, "~")).collect()
    }
}

fn servers(entries: Value) -> String {
    json!({"mcpServers": entries}).to_string()
}

#[test]
fn files_as_people_save_them_give_the_same_servers() {
    let text =
        "// mine\r\n{\"mcpServers\": {\"café\": {\"command\": \"x\", \"args\": [\"天\",],},},}\r\n";
    let utf16 = |text: &str, order: fn(u16) -> [u8; 2]| {
        text.encode_utf16().flat_map(order).collect::<Vec<_>>()
    };
    let with_bom = format!("\u{feff}{text}");
    let clean = Case::new(&[])
        .with("MCPs/a.json", servers(json!({"café": {"command": "x", "args": ["天"]}})))
        .launch("café");
    for bytes in [
        with_bom.clone().into_bytes(),
        format!("```json\r{}```", text.replace("\r\n", "\r").replace(' ', "\u{a0}")).into_bytes(),
        utf16(&with_bom, u16::to_le_bytes),
        utf16(&with_bom, u16::to_be_bytes),
    ] {
        assert_eq!(Case::new(&[]).with("MCPs/a.JSON", bytes).launch("café"), clean);
    }
}

#[test]
fn messages_have_the_path_the_line_and_the_cause() {
    let case = Case::new(&[])
        .with("MCPs/a.json", "{\n\"mcpServers\": {\n\"a\": {\"command\": \"x\"}\n\"b\": {}}}")
        .with(
            "MCPs/b.json",
            "{\"mcpServers\": {\n\n\"b\": {\"command\": \"x\", \"args\": \"--all\"}}}",
        )
        .with("MCPs/c.json", r#"{"files": {"command": "npx", "args": []}}"#)
        .with("MCPs/d.json", "[".repeat(200))
        .with(".codex/config.toml", "\n[mcp_servers.c]\nargs = []");
    let expected = [
        "~/MCPs/b.json:3: server 'b' is skipped: \"args\" must be a list",
        "~/.codex/config.toml:2: server 'c' is skipped: it has no \"command\" and no \"url\"",
        "~/MCPs/a.json:3: Expected comma",
        "~/MCPs/c.json: it has no \"mcpServers\" key",
        "~/MCPs/d.json:1: the file is over the JSON nesting limit of 128",
    ];
    assert_eq!(case.diagnostics(), expected);
}

#[test]
fn an_unresolved_variable_leaves_the_server_listed_with_an_error() {
    let case = Case::new(&[])
        .with("MCPs/a.json", servers(json!({"a": {"command": "x", "env": {"KEY": "${MISSING}"}}})))
        .with(
            ".config/Code/User/profiles/p1/mcp.json",
            json!({"servers": {"b": {"command": "${input:path}"}}}).to_string(),
        );
    for (name, parts) in
        [("a", ["MISSING", "MCPs/a.json"]), ("b", ["${input:path}", "p1/mcp.json"])]
    {
        let cause = case.obstacle(name);
        assert!(parts.iter().all(|part| cause.contains(part)), "{cause}");
    }
}

#[test]
fn claude_codes_scopes_and_switches_apply_to_the_working_directory_in_a_file_of_any_size() {
    for padding in [0, 300_000] {
        let case = Case::new(&[]);
        let ours = json!({"mcpServers": {"a": {"command": "local"}}, "disabledMcpServers": ["b"], "disabledMcpjsonServers": ["c"]});
        let state = json!({
            "history": "x".repeat(padding),
            "projects": {case.settings.environment.working_dir.to_str().unwrap(): ours},
            "mcpServers": {"a": {"command": "user"}, "b": {"command": "x"}},
        });
        let case = case
            .with(".claude.json", state.to_string())
            .with("project/.mcp.json", servers(json!({"c": {"command": "x"}})))
            .with(
                "Library/Application Support/Claude Code/claude_code_config.json",
                servers(json!({"b": {"command": "x"}, "d": {"command": "older"}})),
            );
        let commands =
            case.discover().servers.into_values().map(|server| match server.launch.endpoint {
                Endpoint::Local(local) => local.command,
                other => panic!("{other:?}"),
            });
        assert_eq!(commands.collect::<Vec<_>>(), ["local", "older"]);
    }
}

#[test]
fn filters_and_timeouts_follow_each_client() {
    let opencode = json!({"mcp": {"timeout": {"startup": 9000}, "servers": {"o": {"command": ["x"], "timeout": {"execution": 1500}}}}, "tools": {"o_*": false, "o_get*": true}});
    let case = Case::new(&[])
        .with(".codex/config.toml", "[mcp_servers.c]\ncommand = 'x'\nenabled_tools = ['get', 'put']\ndisabled_tools = ['put']\ntool_timeout_sec = 1.5\nstartup_timeout_ms = 9000")
        .with(".config/opencode/opencode.json", opencode.to_string())
        .with(".config/zed/settings.json", json!({"context_servers": {"z": {"command": "x", "timeout": 90}}}).to_string());
    for name in ["c", "o"] {
        let launch = case.launch(name);
        assert_eq!(
            ["get", "put", "other"].map(|tool| launch.tool_filter.allows(tool)),
            [true, false, false],
            "{name}"
        );
        assert_eq!(
            (launch.startup_timeout, launch.call_timeout),
            (Some(Duration::from_secs(9)), Some(Duration::from_millis(1500)))
        );
    }
    assert_eq!(case.launch("z").call_timeout, Some(Duration::from_secs(90)));
}

#[test]
fn a_child_inherits_what_its_own_client_would_give_it() {
    let entry = |name: &str| servers(json!({name: {"command": "x"}}));
    let case =
        Case::new(&[("PATH", "/bin"), ("https_proxy", "p"), ("EDITOR", "vi"), ("API_TOKEN", "t")])
            .with("MCPs/a.json", entry("own"))
            .with(".gemini/settings.json", entry("gemini"))
            .with(".claude.json", entry("claude"))
            .with(".codex/config.toml", "[mcp_servers.codex]\ncommand = 'x'");
    let inherited = |name| {
        let Endpoint::Local(local) = case.launch(name).endpoint else {
            panic!("{name} is not local")
        };
        local
            .environment(&case.settings.environment)
            .into_keys()
            .filter(|name| *name != NESTING_MARKER)
            .collect::<Vec<_>>()
            .join(" ")
    };
    let expected = [
        "PATH",
        "PATH https_proxy",
        "EDITOR PATH https_proxy",
        "API_TOKEN CLAUDE_PROJECT_DIR EDITOR PATH https_proxy",
    ];
    assert_eq!(["codex", "own", "gemini", "claude"].map(inherited), expected);
}

#[test]
fn the_bridge_is_skipped_but_a_folder_of_its_name_is_no_reason() {
    let entries = servers(json!({
        "a": {"command": "uvx", "args": ["--from", "git+https://example.com/x", "mcp-server-code-execution-mode", "run"]},
        "b": {"command": "/usr/bin/python3.12", "args": ["-u", "/src/mcp_server_code_execution_mode.py"]},
        "c": {"command": std::env::current_exe().unwrap()},
        "files": {"command": "npx", "args": ["-y", "server-filesystem", "/src/mcp-bridge"]},
        "git": {"command": "uv", "args": ["--directory", "/src/mcp-bridge", "run", "mcp-server-git"]},
    }));
    let names = |variables| {
        Case::new(variables)
            .with("MCPs/a.json", &entries)
            .discover()
            .servers
            .into_keys()
            .collect::<Vec<_>>()
    };
    assert_eq!(names(&[]), ["files", "git"]);
    assert_eq!(names(&[("MCP_BRIDGE_ALLOW_SELF_SERVER", "yes")]).len(), 5);
}

#[test]
fn an_empty_variable_counts_as_unset_only_under_gemini() {
    let entries = servers(json!({"a": {"command": "x", "args": ["${TOKEN}"]}}));
    let case = |variables| Case::new(variables).with("MCPs/a.json", &entries);
    assert!(matches!(case(&[("TOKEN", "")]).launch("a").endpoint, Endpoint::Local(_)));
    assert!(case(&[("TOKEN", ""), ("GEMINI_CLI", "1")]).obstacle("a").contains("TOKEN"));
}

#[test]
fn own_discovery_leaves_other_clients_out() {
    let case = Case::new(&[("MCP_BRIDGE_DISCOVERY", "own")])
        .with("MCPs/a.json", servers(json!({"ours": {"command": "x"}})))
        .with(".cursor/mcp.json", servers(json!({"theirs": {"command": "x"}})));
    assert_eq!(Vec::from_iter(case.discover().servers.into_keys()), ["ours"]);
}

fn any_entry() -> impl Strategy<Value = Value> {
    const KEYS: &str = "command|args|env|environment|cwd|url|type|headers|timeout|path|envFile|env_vars|oauth|enabled|disabledTools|a";
    let text = r#"(\$|\{|\}|~|/|env:|file:|input:|:-|A|é| |"|=|\*|\[|http://|python){0,8}"#;
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        text.prop_map(Value::from),
        text.prop_map(Value::from)
    ];
    let value = leaf.prop_recursive(2, 12, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((KEYS, inner), 0..4).prop_map(Value::from_iter)
        ]
    });
    (prop_oneof![Just("command"), Just("url")], text, prop::collection::vec((KEYS, value), 0..4))
        .prop_map(|(key, text, rest)| {
            [(key.to_owned(), text.into())].into_iter().chain(rest).collect()
        })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 512, failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_entry_panics_a_dialect(entry in any_entry()) {
        let entries = json!({"a": entry});
        let document = json!({"mcpServers": entries, "servers": entries, "mcp": {"servers": entries}, "mcp_servers": entries, "context_servers": entries, "tools": entry});
        prop_assert!(read_in_every_dialect(document.to_string().as_bytes()) >= 13);
    }

    #[test]
    fn no_bytes_panic_a_parser(text in r#"[\[\]{}",:=/*\\ \na-c1é.'#\x00]{0,60}"#) {
        read_in_every_dialect(text.as_bytes());
    }
}
