//! The memory helpers.

use serde_json::json;

use crate::support::{Home, assert_contains};

#[test]
fn values_last_with_their_metadata_and_times() {
    let home = Home::new();
    home.start().ok(r#"
import datetime
save_memory("k", {"tags": {"b", "a"}, "day": datetime.date(2026, 1, 2), "n": 2**70}, metadata={"by": "me"})
"#);
    let code = r#"
first = get_memory_info("k")
assert first["value"] == {"tags": ["a", "b"], "day": "2026-01-02", "n": 2**70}
assert update_memory("k", lambda value: len(value)) == 3 == runtime.load_memory("k")
[listed] = list_memories()
assert listed["created_at"] == first["created_at"] < listed["updated_at"]
assert update_memory("new", lambda value: [value]) == [None]
list(listed), listed["metadata"], delete_memory("k"), delete_memory("k"), memory_exists("k"), load_memory("k", default=7)
"#;
    let mut client = home.start();
    assert_eq!(
        client.ok(code),
        "(['key', 'metadata', 'created_at', 'updated_at'], {'by': 'me'}, True, False, False, 7)"
    );
    client
        .run("save_memory('new', object())")
        .fails_with("a value of type object has no JSON form");
    assert_eq!(client.ok("load_memory('new')"), "[None]");
}

#[test]
fn the_python_bridges_files_load_and_colliding_keys_stay_apart() {
    let home = Home::new();
    let stored =
        json!({"key": "a/b", "value": "old", "metadata": {}, "created_at": 1.5, "updated_at": 2.5});
    home.write("MCPs/user_tools/memory/a_b.json", serde_json::to_string_pretty(&stored).unwrap());
    let code = r#"
assert load_memory("a/b") == "old" and not memory_exists("a_b")
keys = ["a_b", "a b", "天气", "日本", "x" * 100 + "1", "x" * 100 + "2", "../up"]
for key in keys: save_memory(key, key)
assert load_memory("a/b") == "old" and delete_memory("a/b")
[load_memory(key) for key in keys] == keys, len(list_memories())
"#;
    assert_eq!(home.start().ok(code), "(True, 7)");
}

#[test]
fn a_corrupt_file_is_named_and_kept() {
    let home = Home::new();
    home.write("MCPs/user_tools/memory/bad.json", "{\"key\": ");
    let mut client = home.start();
    for code in ["load_memory('bad')", "update_memory('bad', str)"] {
        client.run(code).fails_with("the memory file /projects/memory/bad.json is corrupt");
    }
    assert_contains(
        &client.ok("save_memory('good', 1); len(list_memories())"),
        "1\nstderr:\nthe memory file /projects/memory/bad.json",
    );
    assert_eq!(home.read("MCPs/user_tools/memory/bad.json"), "{\"key\": ");
}

#[test]
fn two_bridges_lose_no_update() {
    let home = Home::new();
    let mut clients = [home.start(), home.start()];
    let code = r#"
import time
update_memory("ready", lambda count: (count or 0) + 1)
while load_memory("ready") < 2: time.sleep(0.001)
for _ in range(150): update_memory("count", lambda count: (count or 0) + 1)
"#;
    let ids = clients.each_mut().map(|client| client.begin(json!({"code": code})));
    clients.iter_mut().zip(ids).for_each(|(client, id)| drop(client.reply(id).success()));
    assert_eq!(clients[0].ok("load_memory('count')"), "300");
}

#[test]
fn a_kill_during_saves_leaves_each_key_old_or_new() {
    let home = Home::new();
    let mut client = home.start();
    client.ok("for key in 'abc': save_memory(key, [0] * 50_000)");
    for round in 1..=12 {
        let code = format!(
            "import os, subprocess\nsubprocess.Popen(['sh', '-c', f'sleep 0.0{round:02}; kill -9 {{os.getpid()}}'])\n\
             while True:\n  for key in 'abc': save_memory(key, [{round}] * 50_000)"
        );
        client.run(&code).fails_with("killed by SIGKILL");
        assert_eq!(client.ok("[(len(value), len(set(value))) for value in map(load_memory, 'abc')] == [(50_000, 1)] * 3"), "True");
    }
}

#[test]
fn a_memory_that_is_a_link_out_of_the_store_is_neither_missing_nor_replaced() {
    let home = Home::new();
    home.write("MCPs/user_tools/memory/other.txt", "");
    let link = home.path("MCPs/user_tools/memory/repo.json");
    std::os::unix::fs::symlink(home.path("dotfiles/repo.json"), &link).unwrap();
    let mut client = home.start();
    for code in ["load_memory('repo')", "save_memory('repo', 1)"] {
        client.run(code).fails_with("leads by a link out of /projects");
    }
    assert!(link.is_symlink());
}
