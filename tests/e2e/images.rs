//! `display`.

use crate::support::{Home, assert_contains};

#[test]
fn results_files_and_bytes_become_image_content() {
    let home = Home::with_stub();
    let mut client = home.start();
    let code = r#"
import base64
r = await mcp_stub.picture()
png = base64.b64decode(r["content"][0]["data"])
open("dot.png", "wb").write(png)
display(r); display("dot.png"); display(png)
"#;
    let reply = client.run(code);
    let content = reply.result["content"].as_array().unwrap();
    assert_eq!(
        (content.len(), reply.text.as_str(), &content[1]["mimeType"]),
        (4, "Success", &"image/png".into())
    );
    assert!(
        content[1..].iter().all(|image| image["data"] == client.value("r['content'][0]['data']"))
    );
    assert_eq!(
        client.ok("print(r)"),
        "{'content': [{'type': 'image', 'data': '<72 bytes; display(result) shows images>', 'mimeType': 'image/png'}]}"
    );
    assert_contains(
        &client.ok(
            "(await mcp_stub.verbatim(json_text=json.dumps({**r, 'structuredContent': r}))).data",
        ),
        "<72 bytes;",
    );
    assert_eq!(client.ok("display({'a': 1})"), "{'a': 1}");
    client.run("display(b'<svg/>')").fails_with("only PNG, JPEG, GIF and WebP");
    client
        .run("display(png + bytes(6 << 20))")
        .fails_with("over the display limit of 10 images or 5 MiB");
}

#[test]
fn exec_saves_them() {
    let home = Home::with_stub();
    let finished =
        home.cli(&["exec", "--images", "out", "-c", "display(await mcp_stub.picture())"]);
    assert_contains(&finished.stderr, "image: out/image-1.png");
    assert!(std::fs::read(home.path("project/out/image-1.png")).unwrap().starts_with(b"\x89PNG"));
}

#[test]
fn the_size_limit_is_exact() {
    let home = Home::new();
    let mut client = home.start();
    let display = |size: usize| format!("display(b'\\x89PNG'.ljust({size}))");
    assert_eq!(client.run(&display(5 << 20)).result["content"][1]["mimeType"], "image/png");
    client.run(&display((5 << 20) + 1)).fails_with("over the display limit");
}
