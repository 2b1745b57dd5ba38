//! Which servers are told of the client's folders.

use serde_json::{Value, json};

use crate::support::{Client, Era, Home};

#[test]
fn a_server_that_was_given_a_folder_gets_no_roots_unless_its_entry_says() {
    let home = Home::new();
    home.write("project/data/file", "");
    let (folder, project) = (home.path("project/data"), "file:///src/shop");
    let listed = format!("file://{}", home.path("my%20notes").display());
    let cases: [(Value, Value, &[&str]); 8] = [
        (json!("data/file"), json!(null), &[project]),
        (json!(folder), json!(null), &[]),
        (json!("--dir=data"), json!(null), &[]),
        (json!("~/project"), json!(null), &[]),
        (json!("/inside/a/container"), json!(null), &[]),
        (json!(folder), json!(true), &[project]),
        (json!("-v"), json!(false), &[]),
        (json!(folder), json!(["~/my notes"]), &[&listed]),
    ];
    for (number, (argument, roots, _)) in cases.iter().enumerate() {
        let mut entry = home.stub("stub", &[]);
        entry["args"].as_array_mut().unwrap().push(argument.clone());
        entry["roots"] = roots.clone();
        home.configure(&format!("s{number}"), entry);
    }
    let mut client = Client::start(home.bridge(&[]), Era::Legacy, json!({"roots": {}}));
    let request = client.incoming("roots/list");
    client.respond(&request, json!({"roots": [{"uri": project}]}));
    for (number, (argument, _, expected)) in cases.iter().enumerate() {
        let uris = format!("[root['uri'] for root in (await mcp_s{number}.roots()).data['roots']]");
        assert_eq!(client.value(&uris), json!(expected), "{argument}");
    }
}
