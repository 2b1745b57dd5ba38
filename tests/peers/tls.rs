//! Servers with certificates that the system does not trust, made by `openssl` as people make them.

use serde_json::json;

use crate::support::{
    Daemon, Finished, Home, PYTHON, assert_contains, eventually, free_port, repository, succeed,
};

const FOR_LOOPBACK: &str = "-addext subjectAltName=IP:127.0.0.1";

/// Makes `NAME.pem` and `NAME.key` in the project's folder.
fn make_certificate(home: &Home, name: &str, options: &str) {
    let arguments = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
         -keyout {name}.key -out {name}.pem {options}"
    );
    succeed(home.command("openssl").args(arguments.split_whitespace()));
}

/// What `servers check` says of an API and of a remote server that present the certificate `name`.
fn check(home: &Home, name: &str, variable: (&str, &str)) -> String {
    let port = free_port();
    let mut server = home.command(&*PYTHON);
    server.arg(repository().join("tests/fixtures/http_api.py")).arg(port.to_string());
    server.arg(home.path("")).args([format!("{name}.pem"), format!("{name}.key")]);
    let _server = Daemon::listening(&mut server, port);
    home.write("api.json", json!({"openapi": "3.0.3", "paths": {"/a": {"get": {}}}}).to_string());
    home.configure("api", json!({"openapi": format!("https://127.0.0.1:{port}/files/api.json")}));
    home.configure("far", json!({"url": format!("https://127.0.0.1:{port}/?status=429")}));
    let check = Finished::of(home.bridge(&["servers", "check"]).env(variable.0, variable.1));
    check.stdout + &check.stderr
}

#[test]
fn a_private_authority_and_a_self_signed_certificate_can_be_trusted() {
    let home = Home::new();
    make_certificate(&home, "authority", "");
    let leaf = "-CA authority.pem -CAkey authority.key -addext basicConstraints=CA:FALSE";
    make_certificate(&home, "issued", &format!("{FOR_LOOPBACK} {leaf}"));
    make_certificate(&home, "own", FOR_LOOPBACK);
    for (presented, trusted) in [("issued", "authority.pem"), ("own", "own.pem")] {
        for variable in ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"] {
            let report = check(&home, presented, (variable, trusted));
            assert_contains(&report, "api: 1 tool");
            assert_contains(&report, "HTTP 429");
        }
    }
    for (presented, trusted, words) in [
        ("issued", "", "set NODE_EXTRA_CA_CERTS"),
        ("issued", "own.pem", "its issuer is unknown"),
        ("own", "authority.pem", "it is self-signed"),
        ("own", "missing.pem", "NODE_EXTRA_CA_CERTS names cannot be read"),
        ("own", "own.key", "holds no PEM certificate"),
        ("authority", "authority.pem", "must be in its subjectAltName"),
    ] {
        let report = check(&home, presented, ("NODE_EXTRA_CA_CERTS", trusted));
        assert_eq!(report.matches(words).count(), 2, "{report}");
    }
}

#[test]
fn a_trusted_self_signed_certificate_still_expires() {
    let home = Home::new();
    make_certificate(&home, "old", FOR_LOOPBACK);
    let expire = "x509 -in old.pem -signkey old.key -days 0 -out old.pem";
    succeed(home.command("openssl").args(expire.split(' ')));
    eventually("it is refused as expired", || {
        check(&home, "old", ("NODE_EXTRA_CA_CERTS", "old.pem")).contains("certificate expired")
    });
}
