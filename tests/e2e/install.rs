//! `install` and `uninstall`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use crate::support::{Client, Era, Home, assert_contains, binary, succeed};

const CLIENTS: [(&str, &str); 9] = [
    ("claude-code", ".claude.json"),
    ("claude-desktop", ".config/Claude/claude_desktop_config.json"),
    ("codex", ".codex/config.toml"),
    ("cursor", ".cursor/mcp.json"),
    ("gemini", ".gemini/settings.json"),
    ("opencode", ".config/opencode/opencode.jsonc"),
    ("vscode", ".config/Code/User/mcp.json"),
    ("windsurf", ".codeium/windsurf/mcp_config.json"),
    ("zed", ".config/zed/settings.json"),
];

fn masked(home: &Home, text: &str) -> String {
    home.mask(&text.replace(binary().canonicalize().unwrap().to_str().unwrap(), "$BRIDGE"))
}

#[test]
fn each_client_gets_its_own_shape_once() {
    let home = Home::new();
    let mut files = String::new();
    for (client, path) in CLIENTS {
        let install = || {
            succeed(&mut home.bridge(&[
                "install",
                client,
                "--env",
                "MCP_BRIDGE_TIMEOUT=60",
                "--read-only",
            ]))
        };
        assert_contains(&install(), "Updated");
        assert_contains(&install(), "already registered");
        files += &format!("== {client}\n{}", home.read(path));
    }
    insta::assert_snapshot!(masked(&home, &(files + &home.cli(&["install"]).stdout)));
    // Discovery reads each entry back, and knows it for the bridge.
    assert_eq!(
        home.cli(&["servers", "--json"]).json()["skipped"].as_array().unwrap().len(),
        CLIENTS.len()
    );
    CLIENTS.iter().for_each(|(client, _)| drop(succeed(&mut home.bridge(&["uninstall", client]))));
    assert!(
        home.cli(&["install", "--json"])
            .json()
            .as_array()
            .unwrap()
            .iter()
            .all(|row| row["registered"] == false)
    );
}

#[test]
fn the_registered_command_serves() {
    let home = Home::with_stub();
    succeed(&mut home.bridge(&["install", "cursor"]));
    let entry = home.read(".cursor/mcp.json").parse::<serde_json::Value>().unwrap()["mcpServers"]["mcp-bridge"].take();
    let mut command = home.command(entry["command"].as_str().unwrap());
    command
        .args(entry["args"].as_array().unwrap().iter().map(|argument| argument.as_str().unwrap()));
    assert_eq!(Client::start(command, Era::Legacy, json!({})).ok("list(mcp_servers)"), "['stub']");
}

#[test]
fn everything_else_in_the_file_is_kept() {
    for (client, path, original) in [
        (
            "zed",
            ".config/zed/settings.json",
            "\u{feff}// Mine\r\n{\r\n\t\"size\": 15.0, /* why */\r\n\t\"context_servers\": {\r\n\t\t\"a\": {\"command\": \"x\"},\r\n\t},\r\n}\r\n",
        ),
        (
            "codex",
            ".codex/config.toml",
            "# Mine\r\nmodel = 'm' # why\r\n\r\n[mcp_servers.a]\r\ncommand = \"x\"\r\n",
        ),
        (
            "opencode",
            ".config/opencode/opencode.json",
            "{\n  \"mcp\": {\n    \"servers\": {\n      \"a\": {}\n    }\n  }\n}\n",
        ),
    ] {
        let home = Home::new();
        home.write("dotfile", original);
        fs::set_permissions(home.path("dotfile"), fs::Permissions::from_mode(0o640)).unwrap();
        fs::create_dir_all(home.path(path).parent().unwrap()).unwrap();
        symlink(home.path("dotfile"), home.path(path)).unwrap();
        assert_contains(&home.cli(&["install", client, "--dry-run"]).stdout, "mcp-bridge");
        assert_eq!(home.read("dotfile"), original);

        succeed(&mut home.bridge(&["install", client, "--env", "A=1"]));
        let backup =
            fs::read_dir(home.path("MCPs/backups")).unwrap().next().unwrap().unwrap().path();
        assert_eq!(fs::read_to_string(backup).unwrap(), original);
        succeed(&mut home.bridge(&["install", client, "--env", "B=2"]));
        assert!(["\"1\"", "\"2\""].iter().all(|value| home.read("dotfile").contains(value)));
        succeed(&mut home.bridge(&["uninstall", client]));
        assert_eq!(home.read("dotfile"), original);
        assert!(
            home.path(path).is_symlink()
                && fs::metadata(home.path(path)).unwrap().permissions().mode() & 0o777 == 0o640
        );
    }
}

#[test]
fn bad_files_clients_and_settings_are_refused() {
    let home = Home::new();
    let mut errors = String::new();
    for content in ["{\n\"mcpServers\": {", "{\"mcpServers\": []}"] {
        home.write(".cursor/mcp.json", content);
        errors += &home.cli(&["install", "cursor"]).stderr;
        assert_eq!(home.read(".cursor/mcp.json"), content);
    }
    errors += &home.cli(&["install", "claude"]).stderr;
    errors += &home.cli(&["install", "zed", "--env", "MCP_BRIDGE_MEMORY=lots"]).stderr;
    insta::assert_snapshot!(home.mask(&errors));
}

#[test]
fn codex_and_gemini_are_told_to_pass_variables_by_name_and_doctor_notices_a_new_one() {
    let home = Home::new().env("WIKI_TOKEN", "sesame-4711").env("XDG_CONFIG_HOME", "~/.config");
    let env = json!({"A": "${UNSET}", "B": "${WIKI_TOKEN}", "C": "${HOME}${LEVEL:-1}"});
    home.configure("wiki", json!({"command": "x", "env": env}));
    home.write("project/.mcp.json", r#"{"mcpServers": {"untrusted": {"command": "${AWS_KEY}"}}}"#);
    home.write(".codex/config.toml", "[mcp_servers.mcp-bridge]\nenv_vars = [{name = 'UNSET'}]\n");
    let install_both = || {
        for client in ["codex", "gemini"] {
            succeed(&mut home.bridge(&["install", client, "--read-only", "--env", "LEVEL=2"]));
        }
    };
    install_both();
    assert_contains(
        &home.read(".codex/config.toml"),
        r#"env_vars = [{ name = "UNSET" }, "WIKI_TOKEN", "XDG_CONFIG_HOME"]"#,
    );
    let gemini: serde_json::Value = home.read(".gemini/settings.json").parse().unwrap();
    assert_eq!(
        gemini["mcpServers"]["mcp-bridge"]["env"],
        json!({"LEVEL": "2", "UNSET": "${UNSET}", "WIKI_TOKEN": "${WIKI_TOKEN}"})
    );

    home.configure("new", json!({"url": "http://127.0.0.1:9", "headersHelper": "echo $NEW"}));
    let report = home.cli(&["doctor"]).stdout;
    for client in ["codex", "gemini"] {
        assert_contains(&report, &format!("client {client}: it is not set up to pass NEW on"));
        assert_contains(&report, &format!("run `mcp-bridge install {client} --read-only`"));
    }
    install_both();
    assert!(!home.cli(&["doctor"]).stdout.contains("is not set up to pass"));
}

/// The folders are laid out as uv lays them out; uv itself is not run.
#[test]
fn a_program_in_a_launchers_cache_is_registered_as_a_lasting_copy() {
    let home = Home::new();
    home.write("cache/CACHEDIR.TAG", "");
    let registered_from = |environment: &str| {
        home.write(&format!("{environment}/pyvenv.cfg"), "");
        home.write(&format!("{environment}/CACHEDIR.TAG"), "");
        let program = home.path(&format!("{environment}/bin/mcp-bridge"));
        succeed(home.command("install").arg("-D").arg(binary()).arg(&program));
        succeed(home.command(program).args(["install", "cursor"]));
        let file: serde_json::Value = home.read(".cursor/mcp.json").parse().unwrap();
        home.mask(file["mcpServers"]["mcp-bridge"]["command"].as_str().unwrap())
    };
    assert_eq!(registered_from("tools/bridge"), "$HOME/tools/bridge/bin/mcp-bridge");
    assert_eq!(registered_from("cache/archive-v0/abc"), "$HOME/MCPs/bin/mcp-bridge");
    fs::remove_dir_all(home.path("cache")).unwrap();
    let command = home.command(home.path("MCPs/bin/mcp-bridge"));
    assert_eq!(Client::start(command, Era::Legacy, json!({})).ok("6 * 7"), "42");
}
