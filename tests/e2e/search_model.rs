//! Search by meaning, with a tiny model. `tests/peers` has the real one.

mod commands;
mod fakes;

use std::fs::{self, File};
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::console::{send, sign_in};
use crate::support::{
    Client, Console, Home, assert_contains, eventually, is_running, process_status,
    processes_marked, signal, succeed,
};

fn tools(forecast: &str) -> Value {
    let tools = [("forecast", forecast), ("charge", "Makes an invoice"), ("tune", "Sets a radio")];
    let tools = tools.into_iter().chain([("play", "Plays a song, a song and a tune")]);
    tools
        .map(|(name, text)| json!({"name": name, "description": text, "inputSchema": {}}))
        .collect()
}

/// With a model in the folder `~/model`, not yet added.
fn home() -> Home {
    let home = Home::new().server_with_tools("shop", &tools("Tells the weather"));
    fakes::write_model(&home, "model");
    home
}

fn add_model(home: &Home) {
    succeed(&mut home.bridge(&["search-model", "add", "~/model"]));
}

fn home_with_model() -> Home {
    let home = home();
    add_model(&home);
    home
}

fn search(client: &mut Client, query: &str) -> Value {
    let names = format!("[hit['tool'] for hit in runtime.search_tool_docs_sync({query:?})]");
    let printed = client.ok(&format!("print(json.dumps({names}))"));
    serde_json::from_str(printed.lines().next().unwrap()).unwrap()
}

#[track_caller]
fn await_meaning(client: &mut Client) {
    eventually("search goes by meaning", || search(client, "umbrella") == json!(["forecast"]));
}

#[track_caller]
fn assert_words_alone(client: &mut Client) {
    assert_eq!(search(client, "umbrella invoice"), json!(["charge"]));
}

fn embedders(client: &Client) -> Vec<u32> {
    let is_its_child = |pid: &u32| process_status(*pid, "PPid") == Some(client.pid().to_string());
    processes_marked("__embedder").into_iter().filter(is_its_child).collect()
}

fn vector_file(home: &Home) -> PathBuf {
    let manifest: Value =
        serde_json::from_str(&home.read("MCPs/search-model/manifest.json")).unwrap();
    home.path("MCPs/cache/vectors").join(manifest["digest"].as_str().unwrap())
}

/// No vector is made while this is held, as when another bridge has its turn.
fn hold_up_vectors(home: &Home) -> File {
    fs::create_dir_all(home.path("MCPs/cache/vectors")).unwrap();
    let lock = File::create(vector_file(home).with_extension("lock")).unwrap();
    lock.lock().unwrap();
    lock
}

#[test]
fn a_running_bridge_follows_add_and_remove() {
    let home = home().policy("deny = ['shop/charge']");
    let mut client = home.start();
    assert_eq!((search(&mut client, "umbrella"), embedders(&client)), (json!([]), vec![]));
    add_model(&home);
    await_meaning(&mut client);
    assert_eq!(search(&mut client, "bill"), json!([]));
    assert_eq!(search(&mut client, "song"), json!(["play", "tune"]));
    assert_eq!(search(&mut client, "tune"), json!(["tune", "play"]));

    assert_contains(&home.cli(&["search-model", "remove"]).stdout, "Removed");
    assert_eq!(search(&mut client, "umbrella"), json!([]));
    eventually("the process ends", || embedders(&client).is_empty());
    assert!(!home.path("MCPs/search-model").exists() && !home.path("MCPs/cache/vectors").exists());
    assert_contains(&home.cli(&["search-model", "remove"]).stdout, "no search model");
}

#[test]
fn the_process_starts_with_a_search_and_ends_when_idle_or_with_the_bridge() {
    let home = home_with_model().env("MCP_BRIDGE_SEARCH_MODEL_IDLE_TIMEOUT", "1");
    let mut client = home.start();
    client.ok("dir(mcp_shop)");
    assert_eq!(embedders(&client), [0; 0]);
    for _ in 0..2 {
        await_meaning(&mut client);
        eventually("the idle process ends", || embedders(&client).is_empty());
    }

    let home = home.env("MCP_BRIDGE_SEARCH_MODEL_IDLE_TIMEOUT", "0");
    let mut client = home.start();
    await_meaning(&mut client);
    let embedder = embedders(&client)[0];
    client.kill();
    eventually("the process ends with its bridge", || !is_running(embedder));
}

#[test]
fn words_answer_until_the_vectors_are_ready_and_while_the_process_is_stuck_or_dead() {
    let home = home_with_model();
    let (mut client, turn) = (home.start(), hold_up_vectors(&home));
    assert_words_alone(&mut client);
    let command = home.cli(&["search", "umbrella", "invoice"]);
    assert_contains(&command.stdout, "mcp_shop.charge");
    assert_contains(&command.stderr, "words alone: the search model has yet to read 4 tools");
    drop(turn);
    await_meaning(&mut client);

    let embedder = embedders(&client)[0];
    signal(embedder, Signal::STOP);
    assert_words_alone(&mut client);
    signal(embedder, Signal::CONT);
    // The late answer to that search is not taken for this one's.
    assert_eq!(search(&mut client, "bill").as_array().unwrap().first(), Some(&json!("charge")));
    signal(embedder, Signal::KILL);
    assert_words_alone(&mut client);
    await_meaning(&mut client);
}

#[test]
fn vectors_are_kept_by_content_and_made_again_if_damaged() {
    let home = home_with_model();
    await_meaning(&mut home.start());
    let first = fs::read(vector_file(&home)).unwrap();

    let turn = hold_up_vectors(&home);
    assert_contains(&home.cli(&["search", "umbrella"]).stdout, "mcp_shop.forecast");
    drop(turn);

    home.write("stub/shop.tools", tools("Prints a bill").to_string());
    fs::remove_dir_all(home.path("MCPs/cache/catalog")).unwrap();
    let mut client = home.start();
    eventually("the new text counts", || {
        search(&mut client, "invoice") == json!(["charge", "forecast"])
    });
    client.finish();
    let (second, header) = (fs::read(vector_file(&home)).unwrap(), "mcp-bridge vectors 1\n");
    assert!(second.starts_with(&first) && first.starts_with(header.as_bytes()));
    assert_eq!(second.len() - first.len(), (first.len() - header.len()) / 4);

    fs::write(vector_file(&home), &second[..header.len() + 9]).unwrap();
    let mut client = home.start();
    eventually("they are made again", || search(&mut client, "song") == json!(["play", "tune"]));
    assert_eq!(fs::read(vector_file(&home)).unwrap().len(), first.len());
}

#[test]
fn a_damaged_model_leaves_words_and_is_reported_until_it_is_added_again() {
    for file in ["model.safetensors", "tokenizer.json", "manifest.json"] {
        let (home, path) = (home_with_model(), format!("MCPs/search-model/{file}"));
        assert_contains(&home.cli(&["search", "umbrella"]).stdout, "mcp_shop.forecast");
        let mut content = fs::read(home.path(&path)).unwrap();
        *content.last_mut().unwrap() ^= 1;
        home.write(&path, content);

        let mut client = home.start();
        assert_words_alone(&mut client);
        let command = home.cli(&["search", "invoice"]);
        assert_contains(&command.stdout, "mcp_shop.charge");
        assert_contains(&command.stderr, "words alone: the search model cannot be used");
        assert_contains(&home.cli(&["doctor"]).stdout, "WARNING  search model: ");
        add_model(&home);
        await_meaning(&mut client);
    }
}

#[test]
fn the_console_searches_by_meaning_too() {
    let home = home_with_model();
    succeed(&mut home.bridge(&["tools"]));
    let console = Console::start(&home, &["--no-open"]);
    let cookie = sign_in(&console);
    eventually("the page has the tool", || {
        send(&console, "GET /servers?q=umbrella", &[&cookie], "").contains("Tells the weather")
    });
}
