//! The choice between the media types that an operation takes, and between those that it gives.

use serde_json::{Value, json};

use super::{Site, described, sent, taking_any_of};

fn object(properties: Value) -> Value {
    json!({"schema": {"type": "object", "properties": properties}})
}

#[test]
fn the_value_chooses_the_media_type_unless_the_code_does() {
    let file = json!({"type": "string", "format": "binary"});
    let pet = object(json!({"name": {"type": "string"}, "photo": file}));
    let description = described(json!({
        "/pet": {"post": taking_any_of(json!({
            "application/json": pet, "multipart/form-data": pet, "application/x-www-form-urlencoded": pet,
            "application/xml": pet, "image/*": {}, "application/pdf": {},
        }))},
        "/message": {"post": taking_any_of(json!({
            "application/json": object(json!({"text": {}})),
            "multipart/form-data": object(json!({"payload_json": {}, "files[0]": file})),
            "application/octet-stream": {},
        }))},
        "/patch": {"post": taking_any_of(json!({
            "application/json-patch+json": object(json!({})),
            "application/merge-patch+json": object(json!({})),
        }))},
    }));
    let site = Site::new();
    let home = site.home(&description, json!({}));
    let mut client = home.start();
    for (call, media_type) in [
        ("pet(body={'name': 'a'})", "application/json"),
        ("pet(body={'name': 'a', 'photo': b'1'})", "multipart/form-data"),
        ("pet(body='<pet/>')", "application/xml"),
        ("pet(body=('a.png', b'1'))", "image/png"),
        ("pet(body=('a.pdf', b'1'))", "application/pdf"),
        ("pet(body=b'1', content_type='image/gif')", "image/gif"),
        ("pet(body={'name': 'a'}, content_type='multipart/form-data')", "multipart/form-data"),
        ("message(body={'text': 'a'})", "application/json"),
        ("message(body={'payload_json': '{}'})", "multipart/form-data"),
        ("message(body={'files[0]': b'1'})", "multipart/form-data"),
        ("message(body=b'1')", "application/octet-stream"),
        ("patch(body={'a': 1})", "application/merge-patch+json"),
        ("patch(body=[{'op': 'remove', 'path': '/a'}])", "application/json-patch+json"),
    ] {
        let request = sent(&mut client, &format!("post_{call}"));
        let sent_as = request["headers"]["content-type"].as_str().unwrap();
        assert_eq!(sent_as.split("; boundary=").next().unwrap(), media_type, "{call}");
    }
    let form = "post_pet(body={'name': 'a b'}, content_type='application/x-www-form-urlencoded')";
    assert_eq!(sent(&mut client, form)["body"], "name=a%20b");
    client
        .run("await mcp_api.post_patch(body={}, content_type='text/csv')")
        .fails_with("it takes application/json-patch+json, application/merge-patch+json");
}

#[test]
fn accept_follows_what_the_operation_declares() {
    let giving = |types: &[&str]| {
        let content = Value::from_iter(types.iter().map(|name| (*name, json!({}))));
        json!({"get": {"responses": {"200": {"content": content}, "404": {"content": {"text/html": {}}}}}})
    };
    let description = described(json!({
        "/csv": giving(&["text/csv"]),
        "/images": giving(&["image/png", "image/gif"]),
        "/both": giving(&["text/csv", "application/vnd.a+json; version=2"]),
        "/silent": giving(&[]),
    }));
    let swagger = json!({"swagger": "2.0", "produces": ["application/json"], "paths": {
        "/own": {"get": {"produces": ["application/pdf"]}}, "/inherited": {"get": {}},
    }});
    let site = Site::new();
    let accepted = |description, entry, call: &str| {
        sent(&mut site.home(description, entry).start(), call)["headers"]["accept"].clone()
    };
    for (description, call, accept) in [
        (&description, "get_csv()", "text/csv"),
        (&description, "get_images()", "image/png, image/gif"),
        (&description, "get_both()", "application/vnd.a+json; version=2"),
        (&description, "get_silent()", "*/*"),
        (&swagger, "get_own()", "application/pdf"),
        (&swagger, "get_inherited()", "application/json, */*;q=0.5"),
    ] {
        assert_eq!(accepted(description, json!({}), call), accept, "{call}");
    }
    let entry = json!({"headers": {"Accept": "application/json"}});
    assert_eq!(accepted(&description, entry, "get_both(accept='text/csv')"), "text/csv");
}
