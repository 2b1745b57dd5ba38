//! Tests of the settings with which each client disables servers and tools.

use super::*;

const TOOLS: [&str; 3] = ["get", "put.all", "drop"];

fn three_servers() -> Value {
    json!({"my.db": {"command": "x"}, "my": {"command": "x"}, "off": {"command": "y"}})
}

impl Case {
    fn tools_of(&self, name: &str) -> Vec<&'static str> {
        let filter = self.launch(name).tool_filter;
        TOOLS.into_iter().filter(|tool| filter.allows(tool)).collect()
    }

    /// Asserts the restrictions that each client's files in these tests put on [`three_servers`].
    #[track_caller]
    fn assert_is_restricted(&self) {
        assert_eq!(self.names(), ["my.db", "my"]);
        assert_eq!([self.tools_of("my.db"), self.tools_of("my")], [&["get"][..], &TOOLS]);
        assert_eq!(self.diagnostics(), [""; 0]);
    }
}

fn denying(rules: &[&str]) -> String {
    json!({"permissions": {"deny": rules}}).to_string()
}

#[test]
fn claude_codes_deny_rules_add_up_and_bind_only_its_servers() {
    let case = Case::new(&[])
        .with(".claude.json", servers(three_servers()))
        .with(".claude/settings.json", denying(&["Bash(rm *)", "mcp__my_db__put_all"]))
        .with("project/.claude/settings.json", denying(&["mcp__my_db__dr*"]))
        .with("project/.claude/settings.local.json", denying(&["mcp__off"]));
    case.assert_is_restricted();
    assert_eq!(case.with("MCPs/a.json", servers(three_servers())).tools_of("my.db"), TOOLS);
}

#[test]
fn claude_codes_lists_switch_servers_off() {
    for (settings, expected) in [
        (json!({"disabledMcpjsonServers": ["shared", "my"]}), "my.db my off"),
        (json!({"permissions": {"deny": ["mcp__*"]}}), ""),
        (json!({"permissions": {"deny": ["mcp__my__*", "mcp__shared"]}}), "my.db off"),
        (json!({"deniedMcpServers": [{"serverCommand": ["x"]}]}), "off shared"),
        (json!({"deniedMcpServers": [{"serverUrl": "http://127.*"}]}), "my.db my off"),
        (json!({"allowedMcpServers": [{"serverName": "my"}]}), "my"),
    ] {
        let case = Case::new(&[])
            .with(".claude.json", servers(three_servers()))
            .with("project/.mcp.json", servers(json!({"shared": {"url": "http://127.0.0.1:9/"}})))
            .with(".claude/settings.json", settings.to_string());
        assert_eq!(case.names().join(" "), expected, "{settings}");
    }
}

#[test]
fn cursors_deny_rules() {
    Case::new(&[])
        .with(".cursor/mcp.json", servers(three_servers()))
        .with(".cursor/cli-config.json", denying(&["Mcp(my.db:put.all)", "Mcp(off:*)"]))
        .with("project/.cursor/cli.json", denying(&["Shell(rm)", "Mcp(my.*:drop)"]))
        .assert_is_restricted();
}

#[test]
fn geminis_lists_and_policies() {
    let policy = "rule = [
        {mcpName = 'my.db', toolName = 'get', decision = 'allow', priority = 20},
        {mcpName = 'my.db', decision = 'deny', priority = 10},
        {mcpName = 'my', decision = 'deny', priority = 10, modes = ['plan']},
    ]";
    Case::new(&[])
        .with(".gemini/settings.json", servers(three_servers()))
        .with(".gemini/policies/mine.toml", policy)
        .with("project/.gemini/settings.json", r#"{"mcp": {"excluded": ["off"]}}"#)
        .assert_is_restricted();
}

#[test]
fn opencodes_permissions_which_a_project_can_only_tighten() {
    let user =
        json!({"mcp": three_servers(), "permission": {"my_db_*": "deny", "my_db_get": "ask"}});
    let project = json!({"mcp": {"off": {"enabled": false}}, "permission": {"my_db_*": "allow"}});
    Case::new(&[])
        .with(".config/opencode/opencode.json", user.to_string())
        .with("project/opencode.json", project.to_string())
        .assert_is_restricted();
}

#[test]
fn a_codex_project_adjusts_the_users_entries() {
    let user = "[mcp_servers]\n'my.db'.command = 'x'\nmy.command = 'x'\noff.command = 'x'";
    let project = "[mcp_servers]\noff.enabled = false\n\
                   'my.db' = {enabled_tools = ['get', 'drop'], disabled_tools = ['drop']}";
    Case::new(&[])
        .with(".codex/config.toml", user)
        .with("project/.codex/config.toml", project)
        .assert_is_restricted();
}

#[test]
fn zeds_tool_permissions() {
    let deny = json!({"default": "deny"});
    let tools = json!({"mcp:my.db:put.all": deny, "mcp:my.db:drop": deny, "mcp:my:get": {}});
    let user = json!({"context_servers": three_servers(), "agent": {"tool_permissions": {"tools": tools}}});
    Case::new(&[])
        .with(".config/zed/settings.json", user.to_string())
        .with("project/.zed/settings.json", r#"{"context_servers": {"off": {"enabled": false}}}"#)
        .assert_is_restricted();
}

#[test]
fn a_file_of_switches_that_cannot_be_read_stops_only_its_clients_servers() {
    let opencode = json!({"mcp": three_servers()}).to_string();
    for (file, content, broken) in [
        (".claude.json", servers(three_servers()), ".claude/settings.json"),
        (".cursor/mcp.json", servers(three_servers()), "project/.cursor/cli.json"),
        (".gemini/settings.json", servers(three_servers()), ".gemini/policies/mine.toml"),
        (".config/opencode/opencode.json", opencode, "project/opencode.json"),
    ] {
        let case = Case::new(&[])
            .with("MCPs/a.json", servers(json!({"own": {"command": "x"}})))
            .with("MCPs/b.json", "{")
            .with(file, content)
            .with(broken, "{");
        let expected = format!("{} may switch it off, and cannot be read", case.path(broken));
        assert_eq!(case.obstacle("my"), expected);
        assert!(matches!(case.launch("own").endpoint, Endpoint::Local(_)));
        assert!(matches!(case.with(broken, "").launch("my").endpoint, Endpoint::Local(_)));
    }
}

#[test]
fn opencodes_user_files_switch_each_others_servers() {
    let file = |entries: Value| json!({"mcp": entries}).to_string();
    let (on, off) = (json!({"command": "x", "enabled": true}), json!({"enabled": false}));
    let case = Case::new(&[])
        .with(".config/opencode/opencode.jsonc", file(json!({"a": off, "b": on})))
        .with(".config/opencode/opencode.json", file(json!({"a": on, "b": off})));
    assert_eq!(case.names(), ["b"]);
}

#[test]
fn a_switch_in_quotes_counts() {
    let entries = json!({
        "a": {"command": "x", "disabled": "true"},
        "b": {"command": "x", "enabled": "false"},
        "c": {"command": "x", "disabled": "false"},
    });
    assert_eq!(Case::new(&[]).with("MCPs/a.json", servers(entries)).names(), ["c"]);
}
