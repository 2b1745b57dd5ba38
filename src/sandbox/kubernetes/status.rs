//! What a pod's status says: whether it has started, why it has not, and why it ended.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::api::CONTAINER;
use crate::base::problem::Problem;
use crate::base::text;
use crate::sandbox::{Exit, KILLED};

/// How long a failed pod is kept, so that its bridge, if still alive, can read the cause.
const FAILED_POD_IS_KEPT: SignedDuration = SignedDuration::from_mins(1);
/// How long a pending pod is kept, which is longer than any bridge waits for a pod to start.
const PENDING_POD_IS_KEPT: SignedDuration = SignedDuration::from_mins(10);

#[derive(Debug, PartialEq)]
pub enum Start {
    Running,
    /// The pod has not started yet; the text says what it is waiting for.
    Waiting(String),
    Failed(Problem),
}

/// Finds the sandbox in a list of containers, to which an admission webhook may have added others.
fn ours(containers: &Value) -> &Value {
    let mut containers = containers.as_array().into_iter().flatten();
    containers.find(|container| container["name"] == CONTAINER).unwrap_or(&Value::Null)
}

fn state(pod: &Value) -> &Value {
    &ours(&pod["status"]["containerStatuses"])["state"]
}

fn conditions(pod: &Value) -> impl Iterator<Item = &Value> {
    pod["status"]["conditions"].as_array().into_iter().flatten()
}

fn condition<'a>(pod: &'a Value, kind: &str, status: &str) -> Option<&'a Value> {
    conditions(pod).find(|it| it["type"] == kind && it["status"] == status)
}

fn words(report: &Value) -> String {
    let words =
        report["message"].as_str().or(report["reason"].as_str()).unwrap_or("no reason given");
    text::shorten(words.trim().trim_end_matches('.'), 600).into_owned()
}

pub fn of_start(pod: &Value) -> Start {
    let (waiting, terminated) = (&state(pod)["waiting"], &state(pod)["terminated"]);
    let failed = |cause: String, hint: &str| Start::Failed(Problem::new(cause).hint(hint));
    if terminated.is_object() && terminated["message"].is_string() && eviction(pod).is_none() {
        let hint = "MCP_BRIDGE_IMAGE must have python3, 3.10 or newer, with ctypes";
        return failed(format!("the pod could not start: {}", words(terminated)), hint);
    }
    if let Some(exit) = of_end(pod) {
        return failed(exit.describe(), "try again");
    }
    match waiting["reason"].as_str().unwrap_or_default() {
        "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName" => {
            let image = ours(&pod["spec"]["containers"])["image"].as_str().unwrap_or_default();
            let hint =
                "the user can check MCP_BRIDGE_IMAGE, and imagePullSecrets in the pod template";
            failed(format!("the image {image} cannot be pulled: {}", words(waiting)), hint)
        }
        "CreateContainerConfigError" | "CreateContainerError" | "RunContainerError" => {
            let hint = "the user can check MCP_BRIDGE_IMAGE and the pod template";
            failed(format!("the pod could not start: {}", words(waiting)), hint)
        }
        _ if state(pod)["running"].is_object() => Start::Running,
        _ => Start::Waiting(words(condition(pod, "PodScheduled", "False").unwrap_or(waiting))),
    }
}

fn eviction(pod: &Value) -> Option<String> {
    let by_the_node = Some(&pod["status"]).filter(|status| status["reason"] == "Evicted");
    by_the_node.or(condition(pod, "DisruptionTarget", "True")).map(words)
}

/// Returns why a pod ended, or `None` if Kubernetes has not noticed an end. The container's
/// termination message is never read here, since code can write it.
pub fn of_end(pod: &Value) -> Option<Exit> {
    let (status, terminated) = (&pod["status"], &state(pod)["terminated"]);
    let cause = if let Some(why) = eviction(pod) {
        format!("Kubernetes evicted the pod ({why})")
    } else if terminated["reason"] == "OOMKilled" {
        return Some(Exit::OutOfMemory);
    } else if pod["metadata"]["deletionTimestamp"].is_string() {
        "the pod was deleted".to_owned()
    } else if status["phase"] == "Failed" && status["reason"].is_string() {
        format!("Kubernetes ended the pod ({})", words(status))
    } else {
        match terminated["exitCode"].as_i64()? {
            0 => return Some(connection_cut()),
            code if code == i64::from(KILLED) => {
                "the pod was killed, most likely for want of memory (MCP_BRIDGE_MEMORY)".to_owned()
            }
            code => format!("the pod ended with exit code {code}"),
        }
    };
    Some(Exit::Removed(cause))
}

/// Returns the exit for a pod whose stream was cut. It is not `Exit::Lost`, which would restart
/// runtime detection: code can cause a cut, and spare pods notice their own ends.
pub fn connection_cut() -> Exit {
    let cause = "the connection to the pod was cut, as when the Kubernetes API server restarts";
    Exit::Removed(cause.to_owned())
}

/// Whether a pod can be deleted because no bridge needs it, whichever bridge created it.
pub fn can_be_deleted(pod: &Value, now: Timestamp) -> bool {
    let times = conditions(pod).map(|it| &it["lastTransitionTime"]);
    let times = times.chain([&pod["metadata"]["creationTimestamp"]]);
    let latest = times.filter_map(|time| time.as_str()?.parse::<Timestamp>().ok()).max();
    let is_older_than = |age| latest.is_some_and(|latest| now.duration_since(latest) > age);
    match pod["status"]["phase"].as_str() {
        Some("Succeeded") => eviction(pod).is_none() || is_older_than(FAILED_POD_IS_KEPT),
        Some("Failed") => is_older_than(FAILED_POD_IS_KEPT),
        Some("Pending") => is_older_than(PENDING_POD_IS_KEPT),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_pods_that_no_bridge_can_need_are_litter() {
        let is_litter_at = |phase: &str, minute: u8| {
            let metadata = json!({"creationTimestamp": "2026-01-01T00:00:00Z"});
            let now = format!("2026-01-01T00:{minute:02}:30Z").parse().unwrap();
            can_be_deleted(&json!({"metadata": metadata, "status": {"phase": phase}}), now)
        };
        let phases = ["Succeeded", "Failed", "Pending", "Running"];
        assert_eq!(phases.map(|phase| is_litter_at(phase, 0)), [true, false, false, false]);
        assert_eq!(phases.map(|phase| is_litter_at(phase, 1)), [true, true, false, false]);
        assert_eq!(phases.map(|phase| is_litter_at(phase, 10)), [true, true, true, false]);
    }
}
