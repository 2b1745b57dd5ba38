//! Detects two Ubuntu features that stop sandboxes with misleading errors: Docker installed as a
//! snap, and AppArmor's restriction on user namespaces.

use std::path::Path;

use super::check::{Check, Verdict, check};
use crate::base::files;
use crate::base::problem::{Problem, Result};
use crate::base::settings::Environment;
use crate::sandbox::detect::Findings;

const PROFILE: &str = include_str!("../../../packaging/apparmor/mcp-bridge");
const PATH_IN_PROFILE: &str = "/usr/local/bin/mcp-bridge";
const NAMESPACE_LIMIT: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";

pub fn checks(findings: &Findings, environment: &Environment) -> Vec<Check> {
    let has_failed = |runtime| findings.passed_over.iter().any(|(name, _)| *name == runtime);
    let docker = files::find_program("docker".as_ref(), environment.search_path());
    let is_a_snap = docker.is_some_and(|docker| docker.ends_with("snap/bin/docker"));
    let is_limited = std::fs::read_to_string(NAMESPACE_LIMIT).is_ok_and(|it| it.trim() == "1");
    let snap = (has_failed("docker") && is_a_snap).then(snap);
    snap.into_iter().chain((has_failed("builtin") && is_limited).then(namespace_limit)).collect()
}

fn snap() -> Check {
    let cause = "Docker is installed as a snap, which cannot start containers that have \
        no-new-privileges, as sandboxes do, nor mount most folders outside your home";
    let fix = "install Docker or Podman with apt instead, or set MCP_BRIDGE_RUNTIME=builtin";
    check("Docker snap", Verdict::Warning, Problem::new(cause).hint(fix))
}

fn namespace_limit() -> Check {
    let cause = "it lets only programs with a profile use user namespaces, as on Ubuntu 24.04, \
        and the builtin runtime needs them";
    let fix = "give this binary one: \
        `mcp-bridge doctor --apparmor-profile | sudo tee /etc/apparmor.d/mcp-bridge`, then \
        `sudo apparmor_parser --replace /etc/apparmor.d/mcp-bridge`";
    check("AppArmor", Verdict::Warning, Problem::new(cause).hint(fix))
}

pub fn apparmor_profile(binary: &Path) -> Result<String> {
    // AppArmor reads a profile's path as a pattern, so refuse a path that could match other files.
    let is_plain = |character: char| character.is_alphanumeric() || "/._-+ ".contains(character);
    let path = binary.to_str().filter(|path| path.chars().all(is_plain)).ok_or_else(|| {
        Problem::new(format!("AppArmor would read {} as a pattern", binary.display()))
            .hint(format!("copy the binary to {PATH_IN_PROFILE}, and run that one"))
    })?;
    Ok(PROFILE.replace(PATH_IN_PROFILE, path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_is_a_pattern_gets_no_profile() {
        for path in ["/opt/*/mcp-bridge", "/a\" {}/b", "/a\nb", "/@{HOME}/b", "/a[bc]"] {
            assert!(apparmor_profile(path.as_ref()).is_err(), "{path}");
        }
    }
}
