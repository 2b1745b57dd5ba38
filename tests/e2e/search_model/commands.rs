//! `search-model add`, and the offer of it.

use std::fs;

use super::fakes::{Hub, write_model};
use super::{add_model, home};
use crate::support::{Finished, Home, PYTHON, assert_contains, binary, succeed};

const DEFAULT: &str = "sentence-transformers/all-MiniLM-L6-v2";

fn home_with_a_hub() -> (Home, Hub) {
    let home = home();
    write_model(&home, &format!("hub/{DEFAULT}"));
    let hub = Hub::start(&home);
    (home.env("HF_ENDPOINT", format!("{}/", hub.endpoint)), hub)
}

#[test]
fn a_search_that_finds_nothing_good_offers_the_model() {
    let home = Home::with_stub();
    let mut client = home.start();
    let mut search = |query| client.ok(&format!("len(runtime.search_tool_docs_sync('{query}'))"));
    assert!(!search("look up a profile").contains("search-model"));
    let weak = search("dig out that colleague profile");
    assert!(!weak.starts_with('0') && weak.contains("`mcp-bridge search-model add`"), "{weak}");
    assert_contains(&search("zebra"), "`mcp-bridge search-model add`");
}

#[test]
fn add_downloads_with_the_token_for_the_hub_alone_and_nothing_else_asks_it() {
    let (home, hub) = home_with_a_hub();
    let home = home.env("HF_TOKEN", "hf_example");
    assert_contains(&home.cli(&["doctor"]).stdout, "`mcp-bridge search-model add` downloads one");
    succeed(&mut home.bridge(&["install", "cursor"]));
    succeed(&mut home.bridge(&["search", "umbrella"]));
    assert_eq!(*hub.requests.lock().unwrap(), [""; 0]);

    assert_contains(&succeed(&mut home.bridge(&["search-model", "add"])), DEFAULT);
    let requests = std::mem::take(&mut *hub.requests.lock().unwrap());
    assert_eq!(requests.len(), 8);
    for request in requests {
        let is_for_the_hub = request.starts_with(&format!("GET /{DEFAULT}/resolve/main/"));
        assert_eq!(request.contains("Bearer hf_example"), is_for_the_hub, "{request}");
    }
    assert_contains(&home.cli(&["search", "umbrella"]).stdout, "mcp_shop.forecast");
    assert_contains(&home.cli(&["doctor"]).stdout, &format!("ok       search model: {DEFAULT}"));
    assert_eq!(*hub.requests.lock().unwrap(), [""; 0]);
}

#[test]
fn a_model_that_cannot_be_had_or_run_is_refused_and_the_earlier_one_stays() {
    let (home, _hub) = home_with_a_hub();
    add_model(&home);
    let manifest = home.read("MCPs/search-model/manifest.json");
    let refuses = |finished: Finished, reason: &str| {
        assert_eq!(finished.code, 1, "{reason}");
        assert_contains(&finished.stderr, reason);
        assert_contains(&finished.stderr, "hint: ");
        assert_eq!(home.read("MCPs/search-model/manifest.json"), manifest);
        assert!(!home.path("MCPs/search-model.draft").exists());
    };
    let add = |source| home.cli(&["search-model", "add", source]);
    write_model(&home, "hub/acme/cut");
    refuses(add("acme/cut"), "cannot download model.safetensors");
    refuses(add("acme/absent"), "config.json was not found");
    refuses(add("acme/private"), "HF_TOKEN");
    refuses(add("../absent"), "is not a folder");
    let mut offline = home.bridge(&["search-model", "add"]);
    refuses(Finished::of(offline.env("HF_HUB_OFFLINE", "1")), "HF_HUB_OFFLINE");

    let config = |from, to| home.read("model/config.json").replace(from, to).into_bytes();
    let weights = fs::read(home.path("model/model.safetensors")).unwrap();
    let not_numbers = [&weights[..weights.len() - 24], &[0xff; 24]].concat();
    for (file, content, reason) in [
        ("config.json", config("\"bert\"", "\"mpnet\""), "it describes mpnet"),
        ("config.json", config("heads\": 2", "heads\": 0"), "do not fit together"),
        ("config.json", config("layers\": 1", "layers\": 2"), "it lacks encoder.layer.1"),
        ("config.json", config("embeddings\": 16", "embeddings\": 17"), "not F32 [17, 6]"),
        ("config.json", config("vocab_size\": 9", "vocab_size\": 8"), "more tokens"),
        ("tokenizer.json", b"<html>".into(), "tokenizer.json: it is not BERT's WordPiece"),
        ("model.safetensors", weights[..99].into(), "model.safetensors: it is damaged"),
        ("model.safetensors", not_numbers, "model.safetensors: it is damaged"),
        ("1_Pooling/config.json", b"{}".into(), "does not pool by the mean"),
        (
            "1_Pooling/config.json",
            br#"{"pooling_mode": "cls"}"#.into(),
            "does not pool by the mean",
        ),
    ] {
        write_model(&home, "other");
        home.write(&format!("other/{file}"), content);
        refuses(add("~/other"), reason);
    }
    assert_contains(&home.cli(&["search", "umbrella"]).stdout, "mcp_shop.forecast");
    home.write("other/1_Pooling/config.json", r#"{"pooling_mode": "mean"}"#);
    assert_eq!(add("~/other").code, 0);
}

#[test]
fn install_offers_the_model_on_a_terminal() {
    let on_a_terminal = r#"
import os, pty, sys
child, terminal = pty.fork()
if not child: os.execv(sys.argv[2], sys.argv[2:])
os.write(terminal, sys.argv[1].encode() + b"\n")
try:
    while data := os.read(terminal, 4096): sys.stdout.buffer.write(data)
except OSError: pass
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"#;
    let (home, hub) = home_with_a_hub();
    let install = |answer, flags: &[&str]| {
        let mut command = home.command(&*PYTHON);
        command.args(["-c", on_a_terminal, answer]).arg(binary()).args(["install", "cursor"]);
        succeed(command.args(flags))
    };
    let offer = format!("Download {DEFAULT} (91 MB) from Hugging Face? [y/N]");
    assert!(!install("y", &["--dry-run"]).contains(&offer));
    assert_contains(&install("", &[]), &offer);
    assert_contains(&install("y", &["--env", "HF_HUB_OFFLINE=1"]), "To add it later");
    assert_eq!(*hub.requests.lock().unwrap(), [""; 0]);
    assert_contains(&install("y", &[]), &format!("Added {DEFAULT}"));
    assert!(!install("y", &[]).contains(&offer));
}
