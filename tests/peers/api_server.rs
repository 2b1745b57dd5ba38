//! Faults that a real cluster cannot be made to have on demand, from a mock of its API server.

use serde_json::json;

use crate::python;
use crate::support::{Daemon, Home, PYTHON, free_port, succeed};

/// Issues credentials named `old` once, with the expiry in its arguments, and `new` from then on.
const PLUG_IN: &str = "
import json, os, sys
kind, expiry = sys.argv[1:]
assert sys.stdin.read() == '' and not json.loads(os.environ['KUBERNETES_EXEC_INFO'])['spec']['interactive']
name = 'new' if os.path.exists('issued') else 'old'
open('issued', 'w')
certificate = {'clientCertificateData': open(name + '.pem').read(), 'clientKeyData': open(name + '.key').read()}
status = certificate if kind == 'certificate' else {'token': name}
print(json.dumps({'status': status | ({'expirationTimestamp': expiry} if name == 'old' else {})}))";

fn make_certificates(home: &Home) {
    let new_key = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    let signed = "-CA authority.pem -CAkey authority.key -addext basicConstraints=CA:FALSE \
        -addext subjectAltName=IP:127.0.0.1";
    for (name, more) in [("authority", ""), ("server", signed), ("old", signed), ("new", signed)] {
        let line = format!("{new_key} -subj /CN={name} -keyout {name}.key -out {name}.pem {more}");
        succeed(home.command("openssl").args(line.split_whitespace()));
    }
}

/// Starts a pod as far as the mock lets it, and returns who made each request to create or exec.
fn callers(kind: &str, expiry: &str) -> Vec<String> {
    let (home, port) = (Home::new(), free_port());
    make_certificates(&home);
    let _server = Daemon::listening(python(&home, "api_server.py").arg(port.to_string()), port);
    let authority = home.path("project/authority.pem");
    let cluster =
        json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": authority});
    let plug_in = json!({
        "apiVersion": "client.authentication.k8s.io/v1beta1",
        "command": *PYTHON, "args": ["-c", PLUG_IN, kind, expiry],
    });
    let config = json!({
        "current-context": "mock",
        "clusters": [{"name": "mock", "cluster": cluster}],
        "users": [{"name": "mock", "user": {"exec": plug_in}}],
        "contexts": [{"name": "mock", "context": {"cluster": "mock", "user": "mock"}}],
    });
    home.write("kubeconfig", config.to_string());
    let config = home.path("kubeconfig");
    let home = home.env("KUBECONFIG", config).env("MCP_BRIDGE_RUNTIME", "kubernetes");
    let home =
        home.env("MCP_BRIDGE_IMAGE", "localhost/none").env("MCP_BRIDGE_KUBERNETES_SPARES", "0");
    home.start().run("1").fails_with("cannot exec in the pod: the end of the script");
    let requests = home.json_lines("project/requests");
    let requests = requests.iter().filter(|it| it[0] == "create" || it[0] == "exec");
    requests.take(6).map(|it| it[1].as_str().unwrap().replace("Bearer ", "")).collect()
}

#[test]
fn a_start_outlasts_passing_refusals_and_credentials_are_renewed_when_refused() {
    assert_eq!(
        callers("token", "2999-01-01T00:00:00Z"),
        ["old", "old", "old", "old", "new", "new"]
    );
}

#[test]
fn a_plug_ins_certificate_is_renewed_when_it_expires() {
    assert_eq!(callers("certificate", "2001-01-01T00:00:00Z"), ["new"; 6]);
}
