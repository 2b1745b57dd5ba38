//! Reading descriptions: their files, their faults and their size.

use std::fs::File;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::{Site, described, obedient, parameter, signatures};
use crate::support::{Home, assert_contains};

fn referring_to(references: &[(&str, &str)]) -> Value {
    let path = |(name, target): &(&str, &str)| {
        (format!("/{name}"), json!({"get": {"parameters": [{"$ref": target}]}}))
    };
    described(references.iter().map(path).collect())
}

#[test]
fn a_bad_operation_costs_only_itself_and_servers_says_why() {
    let with = |parameter| json!({"get": {"parameters": [parameter]}});
    let description = described(json!({
        "/good": with(json!({"name": "q", "in": "Query ", "schema": {"$ref": "#/lost"}})),
        "/lost": with(json!({"$ref": "#/no\u{1b}where"})),
        "/nameless": with(json!({"in": "query"})),
        "/nowhere": with(parameter("p", "head")),
        "/style": with(json!({"name": "p", "in": "query", "style": "odd"})),
        "/../up": {"get": {}},
        "/odd": {"get": 7, "trace": {}},
        "/circle": {"$ref": "#/paths/~1circle"},
    }));
    let home = Site::new().home(&description, json!({}));
    assert_eq!(signatures(&home), ["get_good(q: Any = ...)"]);
    let listing = home.cli(&["servers"]).stdout;
    let notes = &listing[listing.find("note:").unwrap()..];
    insta::assert_snapshot!(notes);
    assert_eq!(home.cli(&["servers", "check"]).stdout, format!("ok      api: 1 tool\n{notes}"));
    let row = &home.cli(&["servers", "--json"]).json()["servers"][0];
    assert_eq!(row["transport"], "openapi");
    assert_eq!(row["remarks"].as_array().unwrap().len(), 10);
}

#[test]
fn a_reference_reads_no_file_outside_the_folder() {
    let (site, outside) = (Site::new(), Home::new());
    let query = parameter("q", "query");
    outside.write("p.json", query.to_string());
    let (absolute, url) = (outside.path("p.json"), site.publish("p.json", &query));
    let refused = [
        ("up", "../p.json"),
        ("escaped", "%2e%2e%2Fp.json"),
        ("absolute", absolute.to_str().unwrap()),
        ("link", "link.json"),
        ("web", &url),
    ];
    let references = [&refused[..], &[("inside", "parts/a b.yaml#/p")]].concat();
    let home = site.home(&referring_to(&references), json!({}));
    home.write("p.json", query.to_string());
    symlink(&absolute, home.path("apis/link.json")).unwrap();
    home.write(
        "apis/parts/a b.yaml",
        "p: {$ref: '#/q'}\nq: {name: q, in: query, schema: {$ref: ../int.yaml}}",
    );
    home.write("apis/int.yaml", "type: integer");
    assert_eq!(signatures(&home), ["get_inside(q: int = ...)"]);
    let listing = home.cli(&["servers"]).stdout;
    assert_eq!(listing.matches("outside the description's folder").count(), refused.len());
    assert!(site.lines().is_empty());
}

#[test]
fn a_reference_reads_no_other_host() {
    let (site, other) = (Site::new(), Site::new());
    let query = parameter("q", "query");
    let (theirs, ours) = (other.publish("d/p.json", &query), site.publish("d/p.json", &query));
    site.publish("p.json", &query);
    let description = referring_to(&[
        ("beside", "p.json"),
        ("whole", &ours),
        ("up", "../p.json"),
        ("other", &theirs),
        ("moved", &format!("p.json?status=302&location={theirs}")),
        ("disk", &format!("file://{}", site.disk.path("p.json").display())),
    ]);
    let home = site.home(&json!({}), json!({"openapi": site.publish("d/api.json", &description)}));
    assert_eq!(signatures(&home), ["get_beside(q: str = ...)", "get_whole(q: str = ...)"]);
    assert!(other.lines().is_empty());
}

#[test]
fn a_description_that_code_could_edit_is_refused() {
    let home = Site::new().home(&obedient(), json!({}));
    let folder = home.path("apis");
    let grant = |options: &[&str]| {
        assert_eq!(
            home.cli(&[&["folders", "add", folder.to_str().unwrap()], options].concat()).code,
            0
        );
        home.cli(&["servers", "check"]).stdout
    };
    assert_contains(&grant(&[]), "4 tools");
    assert_contains(&grant(&["--write"]), "where sandboxed code may write");
}

#[test]
fn a_description_may_be_saved_as_on_windows() {
    let home = Site::new().home(&json!({}), json!({}));
    let text = "\u{feff}openapi: 3.1.0\r\npaths:\r\n  /a:\r\n    get:\r\n      summary: Café\r\n";
    for content in [text.into(), Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))] {
        home.write("apis/api.json", content);
        assert_contains(&home.cli(&["servers", "check"]).stdout, "1 tool");
        assert_contains(&home.cli(&["tools", "api"]).stdout, "Café.");
    }
}

#[test]
fn what_is_no_description_is_refused_with_the_cause() {
    let site = Site::new();
    let home = site.home(&json!({}), json!({}));
    for (content, cause) in [
        ("<html>Swagger UI</html>", "not a page about it"),
        ("", "no \"openapi\" or \"swagger\" version"),
        ("openapi: 4.0.0", "of version '4.0.0'"),
        ("openapi: 3.1.0", "no operations"),
        ("{\"openapi\":\n[", "not valid JSON: EOF while parsing a list at line 2"),
        ("a: b\nc: [d", "not valid YAML"),
    ] {
        home.write("apis/api.json", content);
        assert_contains(&home.cli(&["servers"]).stdout, cause);
    }
    File::create(home.path("apis/api.json")).unwrap().set_len(1 << 36).unwrap();
    assert_contains(&home.cli(&["servers"]).stdout, "over the limit of 64 MiB");
    for (fields, cause) in [
        (json!({"openapi": format!("{}/?fault=huge", site.url)}), "over the limit of 64 MiB"),
        (json!({"openapi": "lost.json"}), "lost.json: No such file"),
        (json!({"openapi": "."}), "not a regular file"),
        (json!({"openapi": {}}), "must be a URL or a file"),
        (json!({"baseUrl": "localhost:1"}), "\"baseUrl\" is not an http"),
        (json!({"credentialHosts": ["*.example"]}), "is not a host"),
        (json!({"safeGets": "maybe"}), "must be true or false"),
        (json!({"baseURL": site.url}), "did you mean \"baseUrl\"?"),
        (json!({"url": site.url}), "\"openapi\" is ignored"),
    ] {
        assert_contains(&site.home(&obedient(), fields).cli(&["servers"]).stdout, cause);
    }
}
