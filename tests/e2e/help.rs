//! What users read before they run anything.

use std::collections::BTreeSet;

use crate::support::{Home, assert_contains};

#[test]
fn every_command_has_help() {
    let home = Home::new();
    let top = home.cli(&["--help"]).stdout;
    let listed = top
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let commands = listed
        .filter_map(|line| line.split_whitespace().next())
        .filter(|command| *command != "help");
    let pages: String = commands
        .map(|command| format!("\n== {command}\n{}", home.cli(&[command, "--help"]).stdout))
        .collect();
    insta::assert_snapshot!(top.clone() + &pages);
}

#[test]
fn the_version_and_completions_need_no_valid_settings() {
    let home = Home::new().env("MCP_BRIDGE_PIDS", "many");
    assert_eq!(
        home.cli(&["--version"]).stdout,
        format!("mcp-bridge {}\n", env!("CARGO_PKG_VERSION"))
    );
    ["bash", "zsh", "fish"].iter().for_each(|shell| {
        assert_contains(&home.cli(&["completions", shell]).stdout, "prune-before")
    });
}

#[test]
fn the_settings_page_has_exactly_the_settings() {
    let source =
        include_str!("../../src/base/settings/mod.rs").split("#[cfg(test)]").next().unwrap();
    let source = [source, include_str!("../../src/base/settings/team.rs")].concat();
    let is_variable = |text: &&str| {
        text.contains('_') && text.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
    };
    let declared: BTreeSet<_> = source.split('"').filter(is_variable).collect();
    let rows = include_str!("../../docs/settings.md")
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    assert_eq!(rows.collect::<BTreeSet<_>>(), declared);
}
