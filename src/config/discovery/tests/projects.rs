//! Tests of discovery in projects, plugins and extensions.

use super::*;

fn running(command: &str) -> Value {
    json!({"command": command})
}

impl Case {
    fn working_in(mut self, folder: &str) -> Self {
        self.settings.environment.working_dir = self.path(folder).into();
        self
    }

    fn trusted(self) -> Self {
        trust::save(&self.settings, &self.discover().project_entries).unwrap();
        self
    }

    fn local(&self, name: &str) -> Local {
        match self.launch(name).endpoint {
            Endpoint::Local(local) => local,
            other => panic!("{name}: {other:?}"),
        }
    }
}

#[test]
fn claude_codes_project_is_the_main_checkout() {
    let case = Case::new(&[]);
    let state = json!({"projects": {case.path("repo"): {"mcpServers": {"a": running("x")}}}});
    let named_back = case.path("tree/.git");
    let mut case = case
        .with(".claude.json", state.to_string())
        .with("repo/.git/worktrees/tree/gitdir", named_back)
        .with("tree/.git", "gitdir: ../repo/.git/worktrees/tree\n")
        .with("pretender/.git", "gitdir: ../repo/.git/worktrees/tree\n");
    for (folder, count) in [("repo", 1), ("repo/src/deep", 1), ("tree/src", 1), ("pretender", 0)] {
        case = case.working_in(folder);
        assert_eq!(case.names().len(), count, "{folder}");
    }
}

#[test]
fn the_nearest_mcp_json_wins_and_trust_reaches_down() {
    let case = Case::new(&[])
        .with(".mcp.json", servers(json!({"a": running("far"), "b": running("far")})))
        .with("project/.git/HEAD", "")
        .with("project/.mcp.json", servers(json!({"a": running("near")})))
        .with("project/sub/.mcp.json", servers(json!({"c": running("x")})))
        .trusted()
        .working_in("project/sub");
    assert_eq!(["a", "b"].map(|name| case.local(name).command), ["near", "far"]);
    assert!(case.obstacle("c").contains("project file"));
    trust::revoke(&case.settings, &case.discover().project_entries).unwrap();
    assert!(case.obstacle("a").contains("project file"));
}

#[test]
fn a_trust_file_of_version_1_keeps_its_meaning() {
    let case = Case::new(&[]).with("project/.mcp.json", servers(json!({"a": running("x")})));
    let identity = format!(r#"["{}","a",{{"command":"x"}}]"#, case.path("project/.mcp.json"));
    let projects = json!({case.path("project"): [crate::base::text::digest(identity, 64)]});
    let file = json!({"version": 1, "projects": projects}).to_string();
    assert_eq!(case.with("MCPs/trust/projects.json", file).local("a").command, "x");
}

#[test]
fn every_clients_project_file_needs_trust_except_in_the_home_directory() {
    let with_files = |folder: &str| {
        let files = [
            (".cursor/mcp.json", servers(json!({"cursor": running("x")}))),
            ("opencode.json", json!({"mcp": {"opencode": running("x")}}).to_string()),
            (".gemini/settings.json", servers(json!({"gemini": running("x")}))),
            (".codex/config.toml", "[mcp_servers.codex]\ncommand = 'x'".to_owned()),
            (".zed/settings.json", json!({"context_servers": {"zed": running("x")}}).to_string()),
        ];
        let add = |case: Case, (file, text)| case.with(&format!("{folder}{file}"), text);
        files.into_iter().fold(Case::new(&[]), add).working_in(folder)
    };
    let (case, names) = (with_files("project/"), ["cursor", "opencode", "gemini", "codex", "zed"]);
    assert!(names.iter().all(|name| case.obstacle(name).contains("project file")));
    let case = case.trusted();
    assert_eq!(names.map(|name| case.local(name).command), ["x"; 5]);

    let at_home = with_files("").discover();
    let untrusted = at_home.project_entries.iter().map(|entry| entry.name.as_str());
    assert_eq!((Vec::from_iter(untrusted), at_home.skipped.len()), (vec!["opencode", "zed"], 0));
}

#[test]
fn enabled_plugins_give_their_servers_under_claude_codes_names() {
    let case = Case::new(&[]);
    let at = |folder| json!([{"scope": "user", "installPath": case.path(folder)}]);
    let elsewhere = json!([{"projectPath": case.path("other"), "installPath": case.path("plain")}]);
    let installed = json!({"version": 2, "plugins": {
        "db@shop": at("db"), "off@shop": at("plain"), "pushed@shop": at("plain"),
        "far@shop": elsewhere,
    }});
    let settings = json!({
        "enabledPlugins": {"db@shop": true, "off@shop": false, "far@shop": true},
        "pluginConfigs": {"db@shop": {"options": {"port": 5432}}},
        "permissions": {"deny": ["mcp__plugin_db_main__drop"]},
    });
    let manifest = json!({
        "userConfig": {"key": {"sensitive": true}},
        "mcpServers": [{"locked": running("${user_config.key}")}, "./more.json", "./.mcp.json"],
    });
    let main = json!({"command": "${CLAUDE_PLUGIN_ROOT}/run", "args": ["-p${user_config.port}"]});
    let case = case
        .with(".claude/plugins/installed_plugins.json", installed.to_string())
        .with(".claude/settings.json", settings.to_string())
        .with("project/.claude/settings.json", r#"{"enabledPlugins": {"pushed@shop": true}}"#)
        .with("db/.claude-plugin/plugin.json", manifest.to_string())
        .with("db/.mcp.json", json!({"main": main}).to_string())
        .with("db/more.json", servers(json!({"more": running("x")})))
        .with("plain/.mcp.json", servers(json!({"a": running("x")})));
    let names = ["plugin:db:locked", "plugin:db:more", "plugin:db:main", "plugin:pushed:a"];
    assert_eq!((case.names(), case.discover().skipped.len()), (names.map(Into::into).into(), 0));
    let main = case.local("plugin:db:main");
    assert_eq!((main.command, main.args), (case.path("db/run"), vec!["-p5432".to_owned()]));
    assert_eq!(main.env["CLAUDE_PLUGIN_DATA"], Some(case.path(".claude/plugins/data/db-shop")));
    assert!(!case.launch("plugin:db:main").tool_filter.allows("drop"));
    assert!(case.obstacle("plugin:db:locked").contains("only its client can read it"));
    assert!(case.obstacle("plugin:pushed:a").contains("project file"));
}

#[test]
fn enabled_extensions_are_filled_in_from_their_settings() {
    let app = ".config";
    let mut case = Case::new(&[]);
    for (name, is_enabled, folders) in [
        ("files", true, json!(["/a b", "/c"])),
        ("off", false, json!([])),
        ("locked", true, json!("__encrypted__:AAAA")),
    ] {
        let launch = json!({
            "command": "other",
            "args": ["${__dirname}${/}index.js", "${user_config.folders}"],
            "env": {"LOG": "${user_config.log}"},
            "platform_overrides": {"linux": {"command": "node"}, "darwin": {"command": "node"}},
        });
        let declared = json!({"folders": {"required": true}, "log": {"default": "${HOME}/log"}});
        let manifest =
            json!({"name": name, "server": {"mcp_config": launch}, "user_config": declared});
        let settings = json!({"isEnabled": is_enabled, "userConfig": {"folders": folders}});
        let extensions = format!("{app}/Claude/Claude Extensions");
        case = case
            .with(&format!("{extensions}/x.{name}/manifest.json"), manifest.to_string())
            .with(&format!("{extensions} Settings/x.{name}.json"), settings.to_string());
    }
    assert_eq!(case.names(), ["files", "locked"]);
    let files = case.local("files");
    let script = case.path(&format!("{app}/Claude/Claude Extensions/x.files/index.js"));
    assert_eq!([&[files.command][..], &files.args].concat(), ["node", &script, "/a b", "/c"]);
    assert_eq!(files.env["LOG"], Some(case.path("log")));
    assert!(case.obstacle("locked").contains("only its client can read it"));
}
