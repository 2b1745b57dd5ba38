//! Python's own kinds of file in the body of a request.

use serde_json::{Value, json};

use super::{Site, described, sent, taking};
use crate::support::{Client, assert_contains};

const PREPARE: &str = r"
import io, os, tempfile
from pathlib import Path
data = b'\0\xff\r\n'
Path('a.bin').write_bytes(data)";
/// As the fixture shows those bytes.
const DATA: &str = "\0\u{ff}\r\n";

fn form(properties: Value) -> Value {
    json!({"post": taking("multipart/form-data", json!({"schema": {"properties": properties}}))})
}

fn binary() -> Value {
    json!({"type": "string", "format": "binary"})
}

#[track_caller]
fn assert_uploads(client: &mut Client, call: &str, name: &str) {
    let request = sent(client, call);
    let body = request["body"].as_str().unwrap();
    assert_contains(body, &format!("name=\"file\"; filename=\"{name}\""));
    assert_contains(body, &format!("\r\n\r\n{DATA}\r\n--"));
}

#[test]
fn every_kind_of_file_is_sent_as_its_content() {
    let description = described(json!({
        "/form": form(json!({"file": binary()})),
        "/raw": {"post": taking("application/octet-stream", json!({}))},
        "/csv": {"post": taking("text/csv", json!({}))},
    }));
    let site = Site::new();
    let home = site.home(&description, json!({}));
    let mut client = home.start();
    client.ok(PREPARE);
    client.ok("written = io.BytesIO(); written.write(data)\n\
        spooled = tempfile.SpooledTemporaryFile(); spooled.write(data)\n\
        Path('gone.bin').write_bytes(data); gone = deliver('gone.bin'); os.remove('gone.bin')");
    for (file, name) in [
        ("data", "file"),
        ("bytearray(data)", "file"),
        ("written", "file"),
        ("spooled", "file"),
        ("Path('a.bin')", "a.bin"),
        ("open('a.bin', 'rb')", "a.bin"),
        ("open('a.bin')", "a.bin"),
        ("('b.bin', data)", "b.bin"),
        ("gone", "gone.bin"),
        ("Path(gone)", "gone.bin"),
    ] {
        assert_uploads(&mut client, &format!("post_form(body={{'file': {file}}})"), name);
        for tool in ["post_raw", "post_csv"] {
            assert_eq!(sent(&mut client, &format!("{tool}(body={file})"))["body"], DATA, "{file}");
        }
    }
}

#[test]
fn a_file_is_taken_however_the_description_marks_it() {
    let by_encoding = json!({"schema": {"properties": {"file": {"type": "string"}}}, "encoding": {"file": {"contentType": "image/png, image/gif"}}});
    let mislabelled = json!({"schema": {"properties": {"file": binary()}}});
    let marks = [
        form(json!({"file": {"type": "string", "contentMediaType": "image/png"}})),
        form(json!({"file": {"type": "string", "contentEncoding": "binary"}})),
        form(json!({"file": {"type": "string", "format": "file"}})),
        form(json!({"file": {"type": "file"}})),
        form(json!({"file": {"anyOf": [binary(), {"type": "null"}]}})),
        form(json!({"file": {"type": "array", "items": binary()}})),
        form(json!({"file": {"type": "string"}})),
        form(json!({"file": {}})),
        form(json!({})),
        json!({"post": taking("multipart/form-data", by_encoding)}),
        json!({"post": taking("application/x-www-form-urlencoded", mislabelled)}),
    ];
    let paths = marks.iter().enumerate().map(|(number, it)| (format!("/{number}"), it.clone()));
    let site = Site::new();
    let home = site.home(&described(paths.collect()), json!({}));
    let mut client = home.start();
    client.ok(PREPARE);
    for number in 0..marks.len() {
        assert_uploads(
            &mut client,
            &format!("post_{number}(body={{'file': Path('a.bin')}})"),
            "a.bin",
        );
        assert_uploads(&mut client, &format!("post_{number}(body={{'file': [data]}})"), "file");
    }
}

#[test]
fn json_takes_a_file_as_base64_and_a_path_stays_a_name_elsewhere() {
    let fields = json!({
        "a": {"type": "string", "format": "byte"},
        "b": {"type": "array", "items": {"type": "string", "contentEncoding": "base64"}},
        "c": {"type": "string", "contentMediaType": "application/pdf"},
        "d": {"type": "string", "description": "content must be base64 encoded"},
        "e": {"type": "string", "contentMediaType": "text/csv"},
        "path": {"type": "string", "description": "Where the base64 content is stored"},
    });
    let description = described(json!({
        "/json": {"post": taking("application/json", json!({"schema": {"properties": fields}}))},
        "/form": form(json!({"file": binary(), "path": {"type": "string"}})),
    }));
    let site = Site::new();
    let home = site.home(&description, json!({}));
    let mut client = home.start();
    client.ok(PREPARE);
    assert_eq!(
        sent(&mut client, "post_json(body={'a': Path('a.bin'), 'b': [data]})")["body"],
        r#"{"a":"AP8NCg==","b":["AP8NCg=="]}"#
    );
    client.ok("delivered = deliver('a.bin')");
    let call = "post_json(body={'c': Path('a.bin'), 'd': delivered, 'e': b'1,2'})";
    assert_eq!(sent(&mut client, call)["body"], r#"{"c":"AP8NCg==","d":"AP8NCg==","e":"1,2"}"#);
    for name in ["Path('a.bin')", "delivered"] {
        let reply = client.ok(&format!("r = await mcp_api.post_json(body={{'path': {name}}})"));
        assert_contains(&reply, "`body['path']` holds only a file's name");
        assert_contains(site.requests().last().unwrap()["body"].as_str().unwrap(), r#".bin"}"#);
    }
    client.run("await mcp_api.post_json(body={'path': data})").fails_with("base64.b64encode");
    client.ok("r = await mcp_api.post_form(body={'file': data, 'path': Path('a.bin')})");
    let request = site.requests().pop().unwrap();
    assert_contains(request["body"].as_str().unwrap(), "name=\"path\"\r\n\r\na.bin\r\n");
}

#[test]
fn what_cannot_be_the_file_that_was_meant_is_refused() {
    let site = Site::new();
    let home = site.home(&described(json!({"/form": form(json!({"file": binary()}))})), json!({}));
    let mut client = home.start();
    client.ok(PREPARE);
    client.ok("Path('Dockerfile').touch(); edited = deliver(data, 'edited.bin')");
    home.write("MCPs/outputs/edited.bin", "the user's own words");
    for (file, error) in [
        ("'a.bin'", "pathlib.Path"),
        ("'/home/me/MCPs/outputs/old.xlsx'", "pathlib.Path"),
        ("'/srv/Q3 report.xlsx'", "pathlib.Path"),
        ("os.path.abspath('Dockerfile')", "pathlib.Path"),
        ("'Dockerfile'", "pathlib.Path"),
        ("Path('missing.bin')", "FileNotFoundError"),
        ("Path('.')", "is not a file"),
        ("bytes(48 << 20)", "over the limit of 47 MiB"),
        ("edited", "has been changed or deleted"),
    ] {
        client.run(&format!("await mcp_api.post_form(body={{'file': {file}}})")).fails_with(error);
    }
    assert!(site.lines().is_empty());
}

#[test]
fn a_plan_sends_a_file_as_it_was_when_the_write_was_recorded() {
    let site = Site::new();
    let home = site.home(&described(json!({"/form": form(json!({"file": binary()}))})), json!({}));
    let mut client = home.start();
    client.ok(PREPARE);
    client.ok("with runtime.plan() as plan: await mcp_api.post_form(body={'file': Path('a.bin')})");
    client.ok("os.remove('a.bin'); await plan.apply()");
    assert_contains(site.requests()[0]["body"].as_str().unwrap(), DATA);
}
