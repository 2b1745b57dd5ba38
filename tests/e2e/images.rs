//! `display`.

use crate::support::{Home, assert_contains};

/// Each function gives the start of an image of that format, as far as its size.
const HEADERS: &str = r#"
from struct import pack
def png(w, h): return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + pack(">II", w, h) + bytes(9)
def gif(w, h): return b"GIF89a" + pack("<HH", w, h) + bytes(9)
def jpeg(w, h): return b"\xff\xd8\xff\xe0\0\4ab\xff\xc0\0\x11\x08" + pack(">HH", h, w) + bytes(12)
def webp(w, h): return b"RIFF\0\0\0\0WEBPVP8X\n" + bytes(7) + pack("<I", w - 1)[:3] + pack("<I", h - 1)
"#;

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
    client.ok(HEADERS);
    let display = |size: usize| format!("display(png(1, 1).ljust({size}))");
    assert_eq!(client.run(&display(5 << 20)).result["content"][1]["mimeType"], "image/png");
    client.run(&display((5 << 20) + 1)).fails_with("over the display limit");
}

#[test]
fn an_image_that_a_model_would_refuse_is_not_sent() {
    let home = Home::with_stub();
    let mut client = home.start();
    client.ok(HEADERS);
    for format in ["png", "gif", "jpeg", "webp"] {
        let largest = client.run(&format!("display({format}(8000, 8000))"));
        assert_eq!(largest.result["content"][1]["mimeType"], format!("image/{format}"));
        for (width, height) in [(40, 9000), (8001, 1)] {
            let reply = client
                .run(&format!("display({format}({width}, {height}))"))
                .fails_with(&format!("{width} by {height} pixels, over the display limit of 8000"))
                .fails_with("scale it down");
            assert_eq!(reply.result["content"].as_array().unwrap().len(), 1);
        }
    }
    for damaged in ["png(0, 5)", "png(5, 5)[:14]"] {
        client.run(&format!("display({damaged})")).fails_with("the image is damaged");
    }
    let from_a_tool = client.run(
        "import base64; data = base64.b64encode(png(40, 9000)).decode()\n\
         block = {'type': 'image', 'mimeType': 'image/png', 'data': data}\n\
         await mcp_stub.verbatim(json_text=json.dumps({'content': [block]}))",
    );
    assert_eq!(from_a_tool.result["content"].as_array().unwrap().len(), 1);
    assert_contains(&from_a_tool.success(), "An image was not shown: the image is 40 by 9000");
}
