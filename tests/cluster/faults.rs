//! Each fault reaches the model as its cause, and the next run works once that is gone.

use rustix::process::Signal;
use serde_json::json;

use crate::Namespace;
use crate::support::{
    Client, Home, assert_contains, cluster, eventually, is_in_a_sandbox, signal, succeed,
};

/// Starts a run that writes to `/projects`, has a marked child, and goes on for ever.
fn begin_endless_run(home: &Home, client: &mut Client, first: &str) -> u64 {
    let code = format!(
        "import os, time\n{}\nawait mcp_stub.write(id=1)\n{first}\nwhile True: time.sleep(0.1)",
        home.start_marked_child()
    );
    let calls = home.journal("stub", "write").len();
    let id = client.begin(json!({"code": code, "timeout": 120}));
    home.await_journal("stub", "write", calls + 1);
    assert!(is_in_a_sandbox(&home.marker()));
    id
}

#[test]
fn an_eviction_and_an_out_of_memory_kill_are_named() {
    let namespace = Namespace::new("ends");
    let home = namespace.home().env("MCP_BRIDGE_MEMORY", "128m");
    let mut client = home.start();
    let id = begin_endless_run(&home, &mut client, "open('/projects/work', 'w').write('kept')");
    let (pod, file) = (&namespace.pod_names()[0], home.path("eviction.json"));
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
    home.write("eviction.json", eviction.to_string());
    let address = format!("/api/v1/namespaces/{}/pods/{pod}/eviction", namespace.name);
    namespace.kubectl(&format!("create --raw {address} --filename {}", file.display()));
    let reply = client.reply(id).fails_with("Kubernetes evicted the pod (Eviction API");
    assert_contains(&reply.notes(), "variables and /workspace were lost");

    assert_eq!(client.ok("open('/projects/work').read()"), "'kept'");
    client.run("x = b'x' * (300 << 20)").fails_with("memory (MCP_BRIDGE_MEMORY");
    assert_eq!(client.ok("6 * 7"), "42");
}

#[test]
fn what_keeps_a_pod_from_starting_is_named_until_it_is_mended() {
    let namespace = Namespace::new("starts");
    let image = format!("localhost/{}:1", namespace.name);
    let home = namespace.home().env("MCP_BRIDGE_IMAGE", &image);
    let mut config = namespace
        .kubectl("config view --raw --minify --flatten --output=json")
        .parse::<serde_json::Value>()
        .unwrap();
    config["users"][0]["user"]["as"] = "bridge".into();
    home.write("kubeconfig", config.to_string());
    let config = home.path("kubeconfig");
    let home = home.env("KUBECONFIG", config);
    let mut client = home.start();
    let allow = |role: &str, verbs: &str, resource: &str| {
        namespace.kubectl(&format!("create role {role} --verb={verbs} --resource={resource}"));
        namespace.kubectl(&format!("create rolebinding {role} --role={role} --user=bridge"));
    };
    let await_quota = |pods: &str| {
        let hard = || namespace.kubectl("get quota room --output=jsonpath={.status.hard.pods}");
        eventually("the quota is in force", || hard() == pods);
    };

    namespace.kubectl("create quota room --hard=pods=0");
    let reply = client.run("1").fails_with("User \"bridge\" cannot create resource \"pods\"");
    reply.fails_with("hint: the bridge needs permission");
    allow("pods", "create,get,list,delete", "pods");

    await_quota("0");
    client.run("1").fails_with("exceeded quota: room").fails_with("raise the quota");
    namespace.kubectl(r#"patch quota room --patch={"spec":{"hard":{"pods":"9"}}}"#);
    await_quota("9");

    client.run("1").fails_with(&format!("the image {image} cannot be pulled"));
    let real = std::env::var("MCP_BRIDGE_IMAGE").unwrap();
    succeed(&mut cluster(&["node", "ctr", "--namespace=k8s.io", "images", "tag", &real, &image]));

    client.run("1").fails_with("resource \"pods/exec\"").fails_with("needs permission");
    allow("exec", "create,get", "pods/exec");
    assert_eq!(client.ok("6 * 7"), "42");
    client.finish();
    assert_eq!(namespace.pod_names(), [""; 0]);
}

#[test]
fn a_restart_of_the_api_server_ends_the_code_and_is_named() {
    struct Outage;
    impl Drop for Outage {
        fn drop(&mut self) {
            let _ = cluster(&["api", "start"]).output();
        }
    }
    let namespace = Namespace::new("restart");
    let home = namespace.home();
    let mut client = home.start();
    let id = begin_endless_run(&home, &mut client, "");
    let (old, outage) = (namespace.pod_names().remove(0), Outage);
    succeed(&mut cluster(&["api", "stop"]));
    client.reply(id).fails_with("as when the Kubernetes API server restarts");
    client.run("1").fails_with("the Kubernetes API server is out of reach");
    eventually("the code has stopped", || !is_in_a_sandbox(&home.marker()));
    drop(outage);
    assert_eq!(client.ok("6 * 7"), "42");
    eventually("the old pod is collected", || !namespace.pod_names().contains(&old));
}

#[test]
fn no_code_outlives_a_killed_or_silent_bridge_and_its_pod_is_collected() {
    let namespace = Namespace::new("orphans");
    let home = namespace.home();
    let stop_all_else = "for pid in filter(str.isdigit, os.listdir('/proc')):\n  if int(pid) != os.getpid(): os.kill(int(pid), 19)";
    let mut client = home.start();
    begin_endless_run(&home, &mut client, stop_all_else);
    client.kill();
    eventually("the code has stopped", || !is_in_a_sandbox(&home.marker()));
    eventually("the pod has finished", || namespace.pods()[0]["status"]["phase"] == "Succeeded");
    let orphan = namespace.pod_names().remove(0);

    let mut client = home.start();
    let id = begin_endless_run(&home, &mut client, stop_all_else);
    eventually("the pod is collected", || !namespace.pod_names().contains(&orphan));
    // To the pod, this is a connection that is cut without a word.
    signal(client.pid(), Signal::STOP);
    eventually("the code has stopped", || !is_in_a_sandbox(&home.marker()));
    signal(client.pid(), Signal::CONT);
    client.reply(id).fails_with("the connection to the pod was cut");
}
