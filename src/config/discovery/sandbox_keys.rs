//! Reads `sandboxEnabled` and `sandbox`, which confine a local server. They are VS Code's keys. An
//! entry whose rules cannot all be enforced is unusable, and never runs with fewer.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::confinement::Confinement;
use super::definition::Local;
use super::dialect::Dialect;
use super::variables::{Place, VariableScope};
use crate::base::problem::{During, Problem, Result};
use crate::os::confinement;

const CONTAINER_ENGINES: [&str; 5] =
    ["docker", "docker-compose", "nerdctl", "podman", "podman-compose"];
const OPT_OUT: &str = "if you trust it with all that the bridge can reach, set \"sandboxEnabled\": false in its entry";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Sandbox {
    filesystem: Filesystem,
    network: Network,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Filesystem {
    allow_write: Vec<String>,
    deny_read: Vec<String>,
    deny_write: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Network {
    allowed_domains: Option<Vec<String>>,
    denied_domains: Vec<String>,
}

impl Sandbox {
    fn read(value: &Value, place: &str) -> Result<Self> {
        let sandbox = Option::<Self>::deserialize(value);
        Ok(sandbox.during(format_args!("{place} cannot be enforced"))?.unwrap_or_default())
    }
}

/// Whether `~` in this entry means a home of the instance's own.
pub(super) fn has_own_home(entry: &Value, scope: &VariableScope<'_>) -> bool {
    scope.is_for_a_team && !entry["command"].is_null() && entry["sandboxEnabled"] != false
}

/// Warns of denials that do not apply. On stdio they need `sandboxEnabled`, as in VS Code.
pub(super) fn unused_denials(entry: &Value, is_for_a_team: bool) -> Option<Problem> {
    let denies = ["/filesystem/denyRead", "/filesystem/denyWrite", "/network"];
    let has_denials = denies.iter().any(|rule| entry["sandbox"].pointer(rule).is_some());
    (has_denials && !is_for_a_team && entry["sandboxEnabled"].is_null()).then(|| {
        Problem::new("\"sandbox\" is ignored, except by `serve`")
            .hint("add \"sandboxEnabled\": true")
    })
}

pub(super) fn read(
    entry: &Value,
    local: &Local,
    scope: &VariableScope<'_>,
) -> Result<Option<Confinement>> {
    match entry["sandboxEnabled"] {
        Value::Bool(true) => {}
        Value::Null if scope.is_for_a_team => {}
        Value::Bool(false) | Value::Null => return Ok(None),
        _ => return Err(Problem::new("its \"sandboxEnabled\" must be true or false")),
    }
    let own = Sandbox::read(&entry["sandbox"], "its \"sandbox\"")?;
    let of_the_file = Sandbox::read(at_the_top(scope), "the \"sandbox\" at the top of its file")?;
    let paths = |lists: &[&[String]]| -> Result<Vec<String>> {
        lists.concat().iter().map(|it| plain_path(scope.expand(it, Place::CommandLine))).collect()
    };
    let denied_domains = [own.network.denied_domains, of_the_file.network.denied_domains].concat();
    // Under `serve` the default is the whole network, so a file's list can only take from that.
    let for_all = of_the_file.network.allowed_domains.filter(|_| scope.is_for_a_team);
    let allowed_domains = own.network.allowed_domains.or(for_all);
    let confinement = Confinement {
        is_for_a_team: scope.is_for_a_team,
        allow_write: paths(&[&own.filesystem.allow_write])?,
        deny_read: paths(&[&own.filesystem.deny_read, &of_the_file.filesystem.deny_read])?,
        deny_write: paths(&[&own.filesystem.deny_write, &of_the_file.filesystem.deny_write])?,
        has_network: has_network(allowed_domains, &denied_domains, scope)?,
        env_values: local.env.values().flatten().cloned().collect(),
    };
    check_command(&local.command).and_then(|()| check_support()).map_err(|it| it.hint(OPT_OUT))?;
    Ok(Some(confinement))
}

fn check_support() -> Result<()> {
    let cause = "it cannot be confined without Landlock, which needs Linux 5.19 or later with it switched on";
    confinement::is_supported().then_some(()).ok_or_else(|| Problem::new(cause))
}

/// Returns the rules for all of a file's servers. Other clients give that key other meanings.
fn at_the_top<'a>(scope: &VariableScope<'a>) -> &'a Value {
    match scope.dialect {
        Dialect::Bridge | Dialect::VsCode => &scope.document["sandbox"],
        Dialect::VsCodeSettings => {
            scope.document.get("mcp.sandbox").unwrap_or(&scope.document["mcp"]["sandbox"])
        }
        _ => &Value::Null,
    }
}

/// Refuses a path with a wildcard, other than a final `/**`, which means the folder itself.
fn plain_path(path: String) -> Result<String> {
    let plain = path.strip_suffix("/**").map_or(&*path, |it| if it.is_empty() { "/" } else { it });
    if plain.is_empty() || plain.contains(['*', '?', '[']) && !Path::new(plain).exists() {
        let problem = Problem::new("its \"sandbox\" has a path that is empty or has a wildcard");
        let cause = format!("its \"sandbox\" has the path {path:?}, which cannot be enforced");
        return Err(problem.privately(cause).hint("name each file or folder, without wildcards"));
    }
    Ok(plain.to_owned())
}

fn has_network(
    allowed: Option<Vec<String>>,
    denied: &[String],
    scope: &VariableScope<'_>,
) -> Result<bool> {
    let has_all = |domains: &[String]| domains.iter().any(|domain| domain == "*");
    let allows_none = allowed.as_ref().map_or(!scope.is_for_a_team, Vec::is_empty);
    if allows_none || has_all(denied) {
        return Ok(false);
    }
    if allowed.as_deref().is_none_or(has_all) && denied.is_empty() {
        return Ok(true);
    }
    let problem = Problem::new(
        "its \"sandbox\" has a list of domains (allowedDomains or deniedDomains), which the bridge cannot enforce",
    );
    Err(problem.hint(r#"give it all of the network with "allowedDomains": ["*"], or none with []"#))
}

fn check_command(command: &str) -> Result<()> {
    let name = command.rsplit('/').next().unwrap_or(command);
    if !CONTAINER_ENGINES.contains(&name) {
        return Ok(());
    }
    Err(Problem::new("it cannot be confined, since a container engine can reach the whole machine"))
}
