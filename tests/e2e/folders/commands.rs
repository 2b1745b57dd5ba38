//! `mcp-bridge folders`, and the file behind it.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::{grant, home_with_data};
use crate::support::{Home, assert_contains};

#[test]
fn folders_are_added_changed_listed_and_removed() {
    let home = Home::new();
    let say = |arguments: &[&str]| home.mask(&home.cli(&[&["folders"], arguments].concat()).stdout);
    assert_eq!(say(&["list", "--json"]), "[]\n");
    home.write("data/inner/file", "");
    symlink(home.path("data"), home.path("link")).unwrap();
    assert_eq!(say(&["add", "../link/"]), "New sessions can read $HOME/data, at that path.\n");
    say(&["add", "~/data", "--write"]);
    say(&["add", "~/data/inner"]);
    assert_eq!(
        home.cli(&["folders", "list", "--json"]).json(),
        json!([{"path": home.path("data"), "write": true}, {"path": home.path("data/inner"), "write": false}])
    );
    assert!(home.read("MCPs/folders.toml").starts_with("version = 1\n"));
    assert_contains(
        &say(&["remove", "~/data/inner"]),
        "still read and write it, as part of $HOME/data",
    );

    fs::remove_dir_all(home.path("data")).unwrap();
    assert_contains(&home.cli(&["folders", "list"]).stderr, "it does not exist");
    assert_contains(&say(&["remove", "~/link"]), "Took back $HOME/data.");
    let again = home.cli(&["folders", "remove", "~/data"]);
    assert_eq!(again.code, 1);
    assert_contains(&again.stderr, "is not a granted folder");
}

#[test]
fn a_folder_that_would_give_more_than_its_files_is_refused() {
    let home = Home::new().env("MCP_BRIDGE_STATE_DIR", "~/var/state");
    for file in
        ["var/state/logs/x", ".cursor/x", "dotfiles/claude", "repo/.git/x", "MCPs/x", "odd\n/x"]
    {
        home.write(file, "");
    }
    symlink(home.path("dotfiles/claude"), home.path(".claude.json")).unwrap();
    let program = crate::support::binary();
    for (arguments, reason) in [
        (&["/"][..], "it holds the bridge's own state"),
        (&["~"], "it holds the bridge's own state"),
        (&["~/var"], "it holds the bridge's own state, $HOME/var/state"),
        (&["~/var/state/logs"], "the bridge's own state"),
        (&["~/MCPs"], "it holds a client's configuration"),
        (&["~/.cursor"], "it holds a client's configuration, $HOME/.cursor/mcp.json"),
        (&["~/dotfiles"], "it holds a client's configuration, $HOME/dotfiles/claude"),
        (&["/usr"], "it would cover the sandbox's own /usr/bin"),
        (&["/proc/sys"], "it would cover part of the sandbox's own /proc"),
        (&["~/repo/.git", "--write"], "git's own files stay read-only"),
        (&[program.parent().unwrap().to_str().unwrap(), "--write"], "code could replace"),
        (&["~/missing"], "it does not exist"),
        (&["~/.cursor/x"], "it is not a folder"),
        (&["~/odd\n"], "its path is not plain text"),
    ] {
        let refused = home.cli(&[&["folders", "add"], arguments].concat());
        assert_eq!(refused.code, 1, "{arguments:?}");
        assert_contains(&home.mask(&refused.stderr), reason);
    }
    assert!(!home.path("var/state/folders.toml").exists());
}

#[test]
fn a_file_written_by_hand_is_checked_and_keeps_its_form() {
    let home = Home::new();
    home.write("data/file", "");
    home.write("more/file", "");
    let entries = ["~/data/", "~", "data"].map(|path| format!("[[folder]]\r\npath = '{path}'\r\n"));
    let text = format!("\u{feff}# mine\r\nversion = 1\r\n{}", entries.concat());
    home.write(
        "MCPs/folders.toml",
        text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    let reply = home.start().run("[folder['path'] for folder in runtime.folders()]");
    assert_contains(&home.mask(&reply.text), "['$HOME/data']");
    assert_contains(&reply.notes(), "it holds the bridge's own state");
    assert_contains(&reply.notes(), "cannot grant data: the path is relative");

    grant(&home, &home.path("more"), true);
    let saved = fs::read(home.path("MCPs/folders.toml")).unwrap();
    let units: Vec<_> = saved.as_chunks().0.iter().map(|pair| u16::from_le_bytes(*pair)).collect();
    assert!(String::from_utf16(&units).unwrap().starts_with(&text));
}

#[test]
fn a_broken_or_newer_file_grants_nothing_and_is_not_overwritten() {
    let home = home_with_data(false);
    let good = home.read("MCPs/folders.toml");
    for (text, cause) in [
        (good.replace("write", "writable"), "folders.toml: line 5: unknown field `writable`"),
        (good.replace("version = 1", "version = 2"), "written by a newer mcp-bridge"),
    ] {
        home.write("MCPs/folders.toml", &text);
        assert_contains(&home.cli(&["folders", "add", "~/project"]).stderr, cause);
        assert_eq!(
            (home.cli(&["folders", "list"]).code, home.read("MCPs/folders.toml")),
            (1, text)
        );
        let reply = home.start().run("assert runtime.folders() == []");
        assert_contains(&reply.success(), cause);
    }
}
