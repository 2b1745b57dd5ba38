//! What a pod is made of, and the pool of spares.

use serde_json::json;

use crate::Namespace;
use crate::support::{Era, assert_contains, eventually};

#[test]
fn a_pod_is_closed_off_and_its_log_holds_nothing() {
    let namespace = Namespace::new("closed");
    let home =
        namespace.home().env("MCP_BRIDGE_KUBERNETES_TEMPLATE", "pod.yaml").env("TZ", "JST-9");
    home.write("project/pod.yaml", "spec:\n  nodeSelectr: {}\n");
    let mut client = home.start();
    client.run("1").fails_with("unknown field \"spec.nodeSelectr\"");
    let template = "spec:\n  automountServiceAccountToken: true\n  containers:\n  - name: sandbox\n    env: [{name: TEAM, value: blue}]\n";
    home.write("project/pod.yaml", template);
    let code = r#"
import ctypes, os, socket, subprocess, sys, time
def refused(action):
    try: action()
    except (OSError, subprocess.CalledProcessError): return True
    return False
print((await mcp_stub.echo(private="data")).data)
others = [pid for pid in os.listdir("/proc") if pid.isdigit() and int(pid) != os.getpid()]
assert len(others) == 2
for pid in others:
    assert refused(lambda: open(f"/proc/{pid}/mem", "r+b")) and refused(lambda: open(f"/proc/{pid}/fd/1", "w"))
    assert ctypes.CDLL(None).ptrace(16, int(pid), 0, 0) == -1
for family in (socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK):
    assert refused(lambda: socket.socket(family, socket.SOCK_DGRAM))
assert refused(lambda: subprocess.run([sys.executable, "-Sc", "import _socket; _socket.socket()"], check=True, capture_output=True))
assert not os.path.exists("/var/run/secrets") and not [name for name in os.environ if "KUBERNETES" in name]
assert b"KUBERNETES_SERVICE_HOST=\0" in open("/proc/self/environ", "rb").read()
os.environ["TEAM"], time.tzname[0]
"#;
    assert_eq!(client.ok(code), "{'private': 'data'}\n('blue', 'JST')");
    let pod = namespace.pods().remove(0);
    let spec = &pod["spec"];
    assert!(
        spec["volumes"].as_array().unwrap().iter().all(|volume| volume["emptyDir"].is_object())
    );
    let limits = &spec["containers"][0]["resources"]["limits"];
    assert_eq!(json!([limits["cpu"], limits["memory"]]), json!(["1", "536870912"]));
    assert_eq!(namespace.kubectl(&format!("logs {}", namespace.pod_names()[0])), "");

    let stalled = "x = asyncio.gather(*(mcp_stub.big(size=2 << 20) for _ in range(3)))\nawait asyncio.sleep(0)\ntime.sleep(99)";
    assert_eq!(client.call(json!({"code": stalled, "timeout": 3})).status(), "timeout");
    assert_eq!(
        client.ok("len(others), len((await mcp_stub.big(size=3 << 20)).text) >> 20"),
        "(2, 3)"
    );
}

#[test]
fn doctor_names_the_cluster_and_says_that_folders_do_not_apply() {
    let namespace = Namespace::new("doctor");
    let home = namespace.home().env("MCP_BRIDGE_KUBERNETES_RUNTIME_CLASS", "absent");
    assert_contains(&home.cli(&["doctor"]).stdout, "RuntimeClass \"absent\" not found");
    let home = home.env("MCP_BRIDGE_KUBERNETES_RUNTIME_CLASS", "");
    home.write("reference/file", "");
    assert_eq!(home.cli(&["folders", "add", home.path("reference").to_str().unwrap()]).code, 0);
    let report = home.cli(&["doctor"]).stdout;
    assert_contains(&report, &format!("ok       runtime kubernetes: namespace {}", namespace.name));
    assert_contains(&report, "ok       test run: code runs");
    assert_contains(&report, "reference: host folders do not apply to a pod");
    assert_contains(&report, "skipped  folders: host folders do not apply to a pod");
    assert_eq!(namespace.pod_names(), [""; 0]);
}

#[test]
fn users_adopt_empty_spares_and_keep_their_files_apart() {
    let namespace = Namespace::new("spares");
    let home = namespace.home().env("MCP_BRIDGE_KUBERNETES_SPARES", "1");
    let home = home.env("MCP_BRIDGE_LOG_LEVEL", "debug");
    let tokens = ["ann", "bob"].map(|user| {
        let token = home.token(user);
        home.write(&format!("{}/user_tools/{user}", home.folder_of(user)), "");
        token
    });
    let mut team = home.serve();
    let mut used = Vec::new();
    for (user, token) in ["ann", "bob"].into_iter().zip(&tokens) {
        let ready = || home.read("MCPs/logs/bridge.log").matches("A spare pod is ready").count();
        eventually("a spare is ready", || ready() > used.len());
        let unused =
            Vec::from_iter(namespace.pod_names().into_iter().filter(|it| !used.contains(it)));
        let [spare] = &unused[..] else { panic!("the pool holds {unused:?}") };
        let files = || namespace.kubectl(&format!("exec {spare} -- find /projects -type f"));
        assert_eq!(files(), "");
        let mut client = team.client(token, Era::Modern);
        let code = format!(
            "print(load_memory('who')); save_memory('who', '{user}'); _ = deliver(b'hi', '{user}.txt')"
        );
        assert!(client.ok(&code).starts_with("None\n"));
        assert_contains(&files(), &format!("/projects/{user}"));
        assert_eq!(files().lines().count(), 2);
        let folder = home.folder_of(user);
        assert_contains(&home.read(&format!("{folder}/user_tools/memory/who.json")), user);
        assert_eq!(home.read(&format!("{folder}/outputs/{user}.txt")), "hi");
        used.push(spare.clone());
    }
    team.terminate();
    assert_eq!(team.exit_code(), Some(0));
    assert_eq!(namespace.pod_names(), [""; 0]);
}
