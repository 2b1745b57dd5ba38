//! The real search model, downloaded from Hugging Face.

use serde_json::{Value, json};

use crate::support::{Home, assert_contains, eventually, succeed};
use crate::tool;

const AWKWARD: &str =
    "Écrit un fichier: saves UTF-8 text (à la café) to `path`, 保存文件 — unbelievably fast! 🙂";
/// Every 48th number of that tool's vector, by Hugging Face's tokenizer and ONNX Runtime.
const REFERENCE: [f32; 8] =
    [0.02941, -0.01341, 0.08609, 0.00395, 0.01088, 0.0733, 0.05881, 0.12766];

/// The one vector in the cache: it ends 8 bytes before the file does.
fn cached_vector(home: &Home) -> Option<Vec<f32>> {
    let mut files = std::fs::read_dir(home.path("MCPs/cache/vectors")).ok()?.flatten();
    let bytes = std::fs::read(files.find(|it| it.file_name().len() == 32)?.path()).ok()?;
    let numbers = bytes[bytes.len() - 8 - 4 * 384..].as_chunks().0.iter().take(384);
    Some(numbers.map(|number| f32::from_le_bytes(*number)).collect())
}

#[test]
fn the_default_model_matches_its_reference_and_finds_tools_by_meaning() {
    let tools = json!([{"name": "writeFile", "description": AWKWARD, "inputSchema": {}}]);
    let home = Home::new().server_with_tools("disk", &tools);
    let is_for_downloads = |name: &str| {
        name.starts_with("HF_")
            || name.starts_with("SSL_")
            || name.to_lowercase().ends_with("_proxy")
    };
    let settings = std::env::vars().filter(|(name, _)| is_for_downloads(name));
    succeed(home.bridge(&["search-model", "add"]).envs(settings));
    assert_contains(
        &home.cli(&["doctor"]).stdout,
        "search model: sentence-transformers/all-MiniLM",
    );

    let mut client = home.start();
    client.ok("runtime.search_tool_docs_sync('file')");
    eventually("the vector is cached", || cached_vector(&home).is_some());
    for (ours, reference) in cached_vector(&home).unwrap().iter().step_by(48).zip(REFERENCE) {
        assert!((ours - reference).abs() < 1e-4, "{ours} is not {reference}");
    }
    client.finish();

    home.configure("time", json!({"command": tool("venv/bin/mcp-server-time")}));
    home.configure("git", json!({"command": tool("venv/bin/mcp-server-git")}));
    let mut client = home.start();
    let mut found = |query: &str| {
        client.value(&format!(
            "[it['tool'] for it in runtime.search_tool_docs_sync({query:?}, limit=2)]"
        ))
    };
    let has = |found: Value, name: &str| found.as_array().unwrap().contains(&json!(name));
    eventually("search goes by meaning", || has(found("what hour is it now"), "get_current_time"));
    assert_eq!(found("git_diff")[0], "git_diff");
}
