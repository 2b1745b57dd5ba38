//! `config/kubernetes/` as it is shipped, with this build's binary in the Containerfile's last stage.

use std::process::Command;

use serde_json::json;

use crate::support::{
    Client, Daemon, Era, Finished, Home, PYTHON, assert_contains, binary, cluster, eventually,
    free_port, repository, succeed,
};
use crate::take_turn;

const BRIDGE: &str = "--namespace=mcp-bridge";
const SANDBOXES: &str = "--namespace=mcp-bridge-sandboxes";
const USERS: [&str; 2] = ["alice", "bob"];

fn command(arguments: &str) -> Command {
    let mut command = Command::new("kubectl");
    command.args(arguments.split(' '));
    command
}

#[track_caller]
fn kubectl(arguments: &str) -> String {
    succeed(&mut command(arguments))
}

/// What an operator would change: the images and the servers. This cluster also needs a volume.
struct Deployment {
    home: Home,
}

impl Deployment {
    fn apply() -> Self {
        let image = succeed(cluster(&["load-bridge"]).arg(binary()));
        let (name, tag) = image.trim().split_once(':').unwrap();
        let disk = succeed(&mut cluster(&["node", "mktemp", "-d", "/var/state-XXXXXX"]));
        let home = Home::new();
        std::os::unix::fs::symlink(repository().join("config/kubernetes"), home.path("shipped"))
            .unwrap();

        let node = json!({"key": "kubernetes.io/os", "operator": "Exists"});
        let volume = json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "state"},
            "spec": {
                "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Ti"},
                "local": {"path": disk.trim()},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [node]}]}},
            },
        });
        // The server is confined, and keeps its journal in the folder that its arguments name.
        let stub = json!({"command": "python3", "args": ["-S", "/tmp/server.py", "/tmp"]});
        let mount_stub = json!([{
            "op": "add", "path": "/spec/template/spec/containers/0/volumeMounts/-",
            "value": {"name": "files", "mountPath": "/tmp/server.py", "subPath": "server.py"},
        }]);
        let sandbox_image =
            format!("MCP_BRIDGE_IMAGE={}", std::env::var("MCP_BRIDGE_IMAGE").unwrap());
        // They would nearly double the pods that the emulated node has to start.
        let no_spares = "MCP_BRIDGE_KUBERNETES_SPARES=0";
        let overlay = json!({
            "resources": ["../shipped", "volume.json"],
            "images": [{"name": "registry.example.com/mcp-bridge", "newName": name, "newTag": tag}],
            "configMapGenerator": [
                {"name": "settings", "namespace": "mcp-bridge", "behavior": "merge", "literals": [sandbox_image, no_spares]},
                {"name": "files", "namespace": "mcp-bridge", "behavior": "merge", "files": ["servers.json", "server.py"]},
            ],
            "patches": [{"target": {"kind": "Deployment"}, "patch": mount_stub.to_string()}],
        });
        home.write("stub/volume.json", volume.to_string());
        home.write("stub/servers.json", json!({"mcpServers": {"stub": stub}}).to_string());
        home.write("stub/kustomization.yaml", overlay.to_string());

        let deployment = Self { home };
        succeed(&mut deployment.manifests("delete --ignore-not-found"));
        let applied = Finished::of(&mut deployment.manifests("apply"));
        // Pod Security and deprecations only warn.
        assert_eq!((applied.code, &*applied.stderr), (0, ""));
        deployment
    }

    fn manifests(&self, verb: &str) -> Command {
        let mut command = command(verb);
        command.arg("--kustomize").arg(self.home.path("stub"));
        command
    }

    /// Waits for the probes, then reaches the bridge through its Service.
    fn connect(&self, tokens: &[String; 2]) -> (Daemon, [Client; 2]) {
        let port = free_port();
        let forward = format!("{BRIDGE} port-forward service/mcp-bridge {port}:8765");
        let tunnel = Daemon::listening(&mut command(&forward), port);
        let url = format!("http://127.0.0.1:{port}/mcp");
        let client = |token: &str, era| {
            let mut relay = self.home.command(&*PYTHON);
            relay.args(["-S", "-c", include_str!("../fixtures/relay.py"), &url, token.trim()]);
            Client::start(relay, era, json!({}))
        };
        (tunnel, [client(&tokens[0], Era::Legacy), client(&tokens[1], Era::Modern)])
    }
}

impl Drop for Deployment {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for report in
                ["get events --all-namespaces", "logs deployment/mcp-bridge --all-containers"]
            {
                let _ = command(&format!("{BRIDGE} {report}")).status();
            }
        }
        let _ = self.manifests("delete --wait=false").output();
    }
}

fn await_ready() {
    kubectl(&format!("{BRIDGE} rollout status deployment/mcp-bridge --timeout=8m"));
}

fn sandboxes() -> Vec<String> {
    kubectl(&format!("{SANDBOXES} get pods --output=name")).lines().map(str::to_owned).collect()
}

/// What the bridge's service account may do there, beyond what any other may.
fn rights(namespace: &str) -> Vec<String> {
    let [ours, anyones] = ["mcp-bridge", "default"].map(|account| {
        let user = format!("system:serviceaccount:mcp-bridge:{account}");
        let table = kubectl(&format!("{namespace} auth can-i --list --as={user}"));
        Vec::from_iter(table.lines().map(|row| Vec::from_iter(row.split_whitespace()).join(" ")))
    });
    ours.into_iter().filter(|right| !anyones.contains(right)).collect()
}

#[test]
fn two_users_run_code_and_call_tools_each_in_their_own_pod() {
    let _turn = take_turn();
    let deployment = Deployment::apply();
    await_ready();
    assert_eq!(
        [rights(SANDBOXES), rights(BRIDGE), rights("--namespace=default")].concat(),
        ["pods [] [] [create delete get list]", "pods/exec [] [] [create get]"]
    );
    let unrestricted = format!("{SANDBOXES} run root --image=any --dry-run=server");
    assert_contains(&Finished::of(&mut command(&unrestricted)).stderr, "violates PodSecurity");

    let add_token = format!("{BRIDGE} exec deployment/mcp-bridge -- mcp-bridge token add");
    let tokens = USERS.map(|user| kubectl(&format!("{add_token} {user}")));
    let (tunnel, mut clients) = deployment.connect(&tokens);
    for (user, client) in USERS.iter().zip(&mut clients) {
        let code = format!(
            "me = (await mcp_stub.echo(user='{user}')).data['user']\n\
             for folder in '/workspace', '/projects':\n    \
                 with open(folder + '/owner', 'a') as file: file.write(me)"
        );
        client.call(json!({"code": code, "timeout": 120})).success();
    }
    for (user, client) in USERS.iter().zip(&mut clients) {
        assert_eq!(client.value("me"), json!(user));
    }
    // Asked of the cluster, not of the bridge. The pod that proved readiness has no owner.
    let owner = |pod: &String| {
        let found =
            Finished::of(&mut command(&format!("{SANDBOXES} exec {pod} -- cat /workspace/owner")));
        (found.code == 0).then_some(found.stdout)
    };
    let pods = sandboxes();
    let mut owners = Vec::from_iter(pods.iter().filter_map(owner));
    owners.sort();
    assert_eq!(owners, USERS);

    // A new bridge finds the tokens and files on the volume, and the old one leaves no pod behind.
    drop((clients, tunnel));
    kubectl(&format!("{BRIDGE} rollout restart deployment/mcp-bridge"));
    await_ready();
    eventually("the old sandboxes are gone", || !sandboxes().iter().any(|pod| pods.contains(pod)));
    let (_tunnel, mut clients) = deployment.connect(&tokens);
    for (user, client) in USERS.iter().zip(&mut clients) {
        assert_eq!(client.value("open('/projects/owner').read()"), json!(user));
    }
}
