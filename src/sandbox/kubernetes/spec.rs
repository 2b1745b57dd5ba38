//! Builds a pod's spec from our defaults, then the operator's template, then the fields that
//! isolation requires. Each layer overrides the one before.

use std::path::Path;

use serde_json::{Value, json};

use super::api::CONTAINER;
use crate::base::limits::MIB;
use crate::base::problem::{During, Problem, Result};
use crate::base::settings::{Settings, User};
use crate::base::text;

pub const LABEL: (&str, &str) = ("app.kubernetes.io/name", "mcp-bridge-sandbox");

/// The suffixes of the `KUBERNETES_*` variables, which the kubelet sets whatever
/// `enableServiceLinks` says, so the spec blanks them.
const SERVICE_VARIABLES: [&str; 8] = [
    "SERVICE_HOST",
    "SERVICE_PORT",
    "SERVICE_PORT_HTTPS",
    "PORT",
    "PORT_443_TCP",
    "PORT_443_TCP_PROTO",
    "PORT_443_TCP_PORT",
    "PORT_443_TCP_ADDR",
];

/// Returns the most bytes that a pod's changes may bring `/projects` to. This is above the
/// configured limit, so that a run which exceeds the limit is stopped, as on the other runtimes,
/// and loses nothing.
pub fn most_stored_bytes(settings: &Settings) -> u64 {
    2 * settings.max_store_bytes + 16 * MIB as u64
}

/// Builds the spec of a sandbox pod, without a name. Reading the template is blocking file I/O.
pub fn pod(settings: &Settings, environment: &[(&str, String)]) -> Result<Value> {
    let mut pod = defaults(settings);
    if let Some(path) = &settings.kubernetes.template {
        let hint = "mend the file that MCP_BRIDGE_KUBERNETES_TEMPLATE names";
        merge(&mut pod, template(path).map_err(|it| it.during(path.display()).hint(hint))?);
    }
    merge(&mut pod, required(settings, environment));
    Ok(pod)
}

fn template(path: &Path) -> Result<Value> {
    let content = text::decode(&std::fs::read(path).during("cannot read it")?);
    let content = content.ok_or_else(|| Problem::new("it is not text"))?;
    let template: Value = serde_saphyr::from_str(&content).during("it is not YAML")?;
    if !template.is_object() {
        return Err(Problem::new("it is not a pod, with `metadata` or `spec`"));
    }
    for container in template["spec"]["containers"].as_array().into_iter().flatten() {
        if container["name"] != CONTAINER {
            return Err(Problem::new(format!("its one container must be named {CONTAINER}")));
        }
        // Probes and lifecycle hooks are refused. Their processes do not descend from the guest, so
        // they can still open sockets, and code could take one over.
        let starts_processes = |key: &&String| key.ends_with("Probe") || *key == "lifecycle";
        let keys = container.as_object().into_iter().flat_map(|container| container.keys());
        if let Some(key) = keys.into_iter().find(starts_processes) {
            return Err(Problem::new(format!("the sandbox cannot have a {key}")));
        }
    }
    Ok(template)
}

fn defaults(settings: &Settings) -> Value {
    let disk_bytes = most_stored_bytes(settings) + 4096 * MIB as u64;
    let cpu_request = settings.cpus.map_or(50, |cpus| millicores(cpus).min(50));
    json!({
        "spec": {
            "terminationGracePeriodSeconds": 5,
            "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": CONTAINER,
                "resources": {
                    "limits": {"cpu": "1", "ephemeral-storage": disk_bytes.to_string()},
                    "requests": {
                        "cpu": format!("{cpu_request}m"),
                        "memory": settings.memory_bytes.min(128 * MIB as u64).to_string(),
                        "ephemeral-storage": "64Mi",
                    },
                },
            }],
        },
    })
}

fn millicores(cpus: f64) -> u64 {
    (cpus * 1000.0).round() as u64
}

fn required(settings: &Settings, environment: &[(&str, String)]) -> Value {
    let in_memory = |bytes: u64| json!({"medium": "Memory", "sizeLimit": bytes.to_string()});
    let volumes = [
        ("ipc", in_memory(8 * MIB as u64)),
        ("tmp", in_memory(settings.tmp_bytes)),
        ("workspace", in_memory(settings.workspace_bytes)),
        ("projects", json!({})),
        ("packages", json!({})),
    ];
    let mounts =
        volumes.iter().map(|(name, _)| json!({"name": name, "mountPath": format!("/{name}")}));
    let mounts = Vec::from_iter(mounts);
    let blanks =
        SERVICE_VARIABLES.map(|name| json!({"name": format!("KUBERNETES_{name}"), "value": ""}));
    let variables = environment.iter().map(|(name, value)| json!({"name": name, "value": value}));
    let User { uid, gid } = settings.container_user;
    let mut limits = json!({"memory": settings.memory_bytes.to_string()});
    if let Some(cpus) = settings.cpus {
        limits["cpu"] = format!("{}m", millicores(cpus)).into();
    }
    let mut pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"labels": {LABEL.0: LABEL.1}},
        "spec": {
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "hostNetwork": false,
            "hostPID": false,
            "hostIPC": false,
            "shareProcessNamespace": false,
            "hostname": "sandbox",
            "dnsPolicy": "None",
            "dnsConfig": {"nameservers": ["127.0.0.1"]},
            "securityContext": {"runAsNonRoot": true},
            "volumes": volumes.map(|(name, kind)| json!({"name": name, "emptyDir": kind})),
            "containers": [{
                "name": CONTAINER,
                "image": settings.image,
                "command": ["python3", "-s", "-c", include_str!("waiting.py")],
                "args": [most_stored_bytes(settings).to_string()],
                "workingDir": "/",
                "env": Vec::from_iter(variables.chain(blanks)),
                "volumeMounts": mounts,
                "resources": {"limits": limits},
                // The pod's log holds only Python's error when it cannot start, so it is safe to
                // quote.
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "securityContext": {
                    "runAsUser": uid,
                    "runAsGroup": gid,
                    "runAsNonRoot": true,
                    "privileged": false,
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "capabilities": {"add": [], "drop": ["ALL"]},
                },
            }],
        },
    });
    if let Some(class) = &settings.kubernetes.runtime_class {
        pod["spec"]["runtimeClassName"] = class.as_str().into();
    }
    pod
}

/// Objects are merged, and so are lists of things that have names. Anything else is replaced.
fn merge(base: &mut Value, over: Value) {
    let are_named =
        |items: &[Value]| !items.is_empty() && items.iter().all(|it| it["name"].is_string());
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => over
            .into_iter()
            .for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value)),
        (Value::Array(base), Value::Array(over)) if are_named(&over) => {
            for item in over {
                match base.iter_mut().find(|old| old["name"] == item["name"]) {
                    Some(old) => merge(old, item),
                    None => base.push(item),
                }
            }
        }
        (base, over) => *base = over,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::settings::Environment;

    fn pod_from(template: &[u8]) -> Result<Value> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, template).unwrap();
        let mut settings = Settings::read(Environment::default()).unwrap();
        settings.kubernetes.template = Some(file.path().to_owned());
        pod(&settings, &[])
    }

    #[test]
    fn a_template_adds_to_the_pod_and_cannot_open_it() {
        let template = "spec:\n  hostNetwork: true\n  nodeSelector: {pool: code}\n  containers:\n  - name: sandbox\n    \
                        resources: {limits: {cpu: 2}}\n    securityContext: {runAsUser: 0, capabilities: {add: [NET_RAW]}}\n";
        let pod = pod_from(template.as_bytes()).unwrap();
        let (spec, container) = (&pod["spec"], &pod["spec"]["containers"][0]);
        assert_eq!(
            json!([spec["hostNetwork"], spec["nodeSelector"]]),
            json!([false, {"pool": "code"}])
        );
        let (limits, security) = (&container["resources"]["limits"], &container["securityContext"]);
        assert_eq!(json!([limits["cpu"], limits["memory"]]), json!([2, "536870912"]));
        assert_eq!(
            json!([security["runAsUser"], security["capabilities"]["add"]]),
            json!([65534, []])
        );

        let from_windows = format!("\u{feff}{}", template.replace('\n', "\r\n"));
        let wide = Vec::from_iter(from_windows.encode_utf16().flat_map(u16::to_le_bytes));
        assert_eq!(
            [pod_from(from_windows.as_bytes()), pod_from(&wide)],
            [Ok(pod.clone()), Ok(pod)]
        );
    }

    #[test]
    fn a_bad_template_names_its_fault() {
        for (template, cause) in [
            ("spec: [", "it is not YAML"),
            ("- a", "it is not a pod"),
            ("spec: {containers: [{name: other}]}", "must be named sandbox"),
            ("spec: {containers: [{name: sandbox, livenessProbe: {}}]}", "have a livenessProbe"),
        ] {
            assert!(pod_from(template.as_bytes()).unwrap_err().cause.contains(cause), "{template}");
        }
    }
}
