//! The o200k tokens that one real task costs, through the bridge and by direct tool calls:
//! "Which three files in `src/run` are longest, and what was the latest commit?"
//! It needs the servers that `.ci/install-tools` installs.
#![allow(clippy::unwrap_used, clippy::print_stdout, reason = "a benchmark")]

#[path = "../tests/support/mod.rs"]
mod support;

use serde_json::{Value, json};
use support::{Client, Era, Home, repository};

const SEARCH: &str = r#"for query in ("list directory", "read text file", "git log"):
    for hit in await runtime.search_tool_docs(query, limit=2): print(hit["signature"], hit["description"])"#;
const SOLVE: &str = r#"names = [line[7:] for line in (await mcp_files.list_directory(path=ROOT + "/src/run")).text.splitlines() if line.startswith("[FILE]")]
files = await asyncio.gather(*(mcp_files.read_text_file(path=f"{ROOT}/src/run/{name}") for name in names))
print(sorted(((file.text.count("\n"), name) for file, name in zip(files, names)), reverse=True)[:3])
print((await mcp_git.git_log(repo_path=ROOT, max_count=1)).text)"#;

/// Counts what a model would read and write: tool lists, arguments and the text of results.
#[derive(Default)]
struct Meter {
    definitions: usize,
    calls: usize,
}

fn tokens(text: &str) -> usize {
    tiktoken_rs::o200k_base_singleton().encode_ordinary(text).len()
}

impl Meter {
    fn connect(&mut self, command: std::process::Command) -> Client {
        let mut client = Client::start(command, Era::Legacy, json!({}));
        for tool in client.request("tools/list", json!({}))["result"]["tools"].as_array().unwrap() {
            self.definitions += tokens(
                &json!([tool["name"], tool["description"], tool["inputSchema"]]).to_string(),
            );
        }
        self.definitions += tokens(client.greeting["instructions"].as_str().unwrap_or_default());
        client
    }

    fn call(&mut self, client: &mut Client, name: &str, arguments: Value) -> String {
        let call = json!({"name": name, "arguments": arguments});
        let id = client.send("tools/call", call.clone());
        let reply = client.reply(id);
        assert_ne!(reply.result["isError"], true, "{}", reply.text);
        self.calls += tokens(&call.to_string()) + tokens(&reply.text);
        reply.text
    }

    fn print(&self, way: &str) {
        println!(
            "| {way} | {} | {} | {} |",
            self.definitions,
            self.calls,
            self.definitions + self.calls
        );
    }
}

fn main() {
    let (home, root) = (Home::new(), repository());
    let programs = ["node_modules/.bin/mcp-server-filesystem", "venv/bin/mcp-server-git"]
        .map(|path| root.join(".ci/tools").join(path));
    home.configure("files", json!({"command": programs[0], "args": [root]}));
    home.configure("git", json!({"command": programs[1]}));
    println!("| Way | Tool definitions | Calls and results | Total |\n|---|---|---|---|");

    let mut direct = Meter::default();
    let mut files = home.command(&programs[0]);
    files.arg(root);
    let (mut files, mut git) = (direct.connect(files), direct.connect(home.command(&programs[1])));
    let listing = direct.call(&mut files, "list_directory", json!({"path": root.join("src/run")}));
    for name in listing.lines().filter_map(|line| line.strip_prefix("[FILE] ")) {
        direct.call(&mut files, "read_text_file", json!({"path": root.join("src/run").join(name)}));
    }
    direct.call(&mut git, "git_log", json!({"repo_path": root, "max_count": 1}));
    direct.print("Direct tool calls");

    let mut bridged = Meter::default();
    let mut bridge = bridged.connect(home.bridge(&[]));
    for code in [SEARCH.to_owned(), format!("ROOT = {}\n{SOLVE}", json!(root))] {
        bridged.call(&mut bridge, "run_python", json!({"code": code}));
    }
    bridged.print("Through the bridge");
}
