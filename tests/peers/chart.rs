//! The chart example, with real wheels from the machine's package index.

use serde_json::json;

use crate::support::{Home, repository, succeed};
use crate::tool;

#[test]
fn pandas_and_matplotlib_chart_what_a_real_server_returns() {
    let settings = std::env::vars()
        .filter(|(name, _)| ["PIP_", "SSL_"].iter().any(|prefix| name.starts_with(prefix)));
    let home = settings.fold(Home::new(), |home, (name, value)| home.env(&name, value));
    home.configure(
        "files",
        json!({"command": tool("node_modules/.bin/mcp-server-filesystem"), "args": [repository()]}),
    );
    succeed(&mut home.bridge(&["packages", "add", "pandas", "matplotlib"]));
    let mut client = home.start();
    let reply = client.run(include_str!("../../examples/chart.py"));
    let image = reply.result["content"][1].clone();
    assert!(reply.success().contains(" files, "));
    assert!(image["mimeType"] == "image/png" && image["data"].as_str().unwrap().len() > 10_000);
    let pillow = client.run("from PIL import Image; display(Image.new('CMYK', (8, 8)))");
    assert_eq!(pillow.result["content"][1]["mimeType"], "image/png");
}
