//! Builds a container's configuration, which gives the same isolation as every other runtime.

use std::collections::HashMap;
use std::path::Path;

use bollard::models::{ContainerCreateBody, HostConfig, HostConfigLogConfig, Mount, MountType};

use super::identity::Identity;
use super::ownership::{LABEL, Owner};
use super::socket::Api;
use crate::base::limits::SHARED_MEMORY_BYTES;
use crate::base::problem::{Problem, Result};
use crate::base::settings::{EngineKind, Settings};
use crate::files::projects::Access;
use crate::os::paths::in_sandbox;
use crate::os::{SYSTEM, System};
use crate::sandbox::folders::FolderMounts;
use crate::sandbox::guest::Guest;

/// Proxy variables that are blanked in containers, because Podman would copy them from its own
/// environment and they can hold credentials.
const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "ftp_proxy", "no_proxy"];

/// What a container's Python runs first, with the guest's marker as its first argument. An engine
/// that lacks a folder mounts an empty one, or its own machine's folder of that name.
const START: &str = "\
import os, sys
if not os.path.exists('/ipc/' + sys.argv[1]):
    sys.exit(
        \"its containers do not get the bridge's state folder, so the engine is on another \"
        'machine, or in a virtual machine with which that folder is not shared\\n'
        'hint: use an engine on this machine, or set MCP_BRIDGE_STATE_DIR to a folder that it shares'
    )
from guest.system.container_pid1 import main
main()";

pub struct Spec<'a> {
    pub settings: &'a Settings,
    pub api: &'a Api,
    pub owner: &'a Owner,
    pub guest: Guest,
    /// The result of [`Guest::marker`].
    pub marker: String,
    pub folders: &'a FolderMounts,
    pub identity: Identity,
    pub cpus: Option<f64>,
}

impl Spec<'_> {
    /// Fails if the engine would misread one of the paths to mount.
    pub fn check(&self) -> Result<()> {
        let state_dir = &self.settings.paths.state_dir;
        if state_dir.to_str().is_none() || in_sandbox(state_dir).contains(':') {
            let problem = Problem::new(format!("containers cannot mount {}", state_dir.display()));
            return Err(problem.hint("set MCP_BRIDGE_STATE_DIR to a path without a colon"));
        }
        self.folders.all().iter().map(|mount| &mount.path).try_for_each(|path| {
            check_spelling(self.api, path).map_err(|problem| problem.during(path.display()))
        })
    }

    pub fn body(&self) -> ContainerCreateBody {
        let (Identity { user, access, .. }, folders) =
            (&self.identity, self.folders.variable(&self.guest));
        let mut command = Vec::from(["-s", "-c", START, &self.marker].map(str::to_owned));
        command.extend(match (&folders, access) {
            (Some(_), _) => Some("--folders".to_owned()),
            (None, Access::Group) => Some("--share-with-group".to_owned()),
            (None, _) => None,
        });
        let ours = self
            .guest
            .environment()
            .chain([("PYTHONPATH", "/ipc")])
            .chain((SYSTEM == System::Windows).then_some(("MCP_BRIDGE_ON_WINDOWS", "1")))
            .chain(folders.iter().map(|(name, value)| (&**name, &**value)))
            .map(|(name, value)| format!("{name}={value}"));
        let proxies = PROXY_VARIABLES
            .iter()
            .flat_map(|name| [format!("{name}="), format!("{}=", name.to_uppercase())]);
        ContainerCreateBody {
            image: Some(self.settings.image.clone()),
            entrypoint: Some(vec!["python3".to_owned()]),
            cmd: Some(command),
            env: Some(
                ours.chain(proxies.filter(|_| self.api.kind == EngineKind::Podman)).collect(),
            ),
            user: Some(format!("{}:{}", user.uid, user.gid)),
            hostname: Some("sandbox".to_owned()),
            labels: Some(HashMap::from([(LABEL.to_owned(), self.owner.label.clone())])),

            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            open_stdin: Some(true),
            stdin_once: Some(true),
            tty: Some(false),
            // The working directory cannot be `/workspace`, since Podman requires it to exist in
            // the image.
            working_dir: Some("/".to_owned()),
            host_config: Some(self.host_config()),
            ..Default::default()
        }
    }

    fn host_config(&self) -> HostConfig {
        let (settings, Identity { user, groups, access }) = (self.settings, &self.identity);
        let scratch = |path: &str, bytes| {
            (path.to_owned(), format!("rw,noexec,nosuid,nodev,mode=1777,size={bytes}"))
        };
        let mut tmpfs = HashMap::from([
            scratch("/tmp", settings.tmp_bytes),
            scratch("/workspace", settings.workspace_bytes),
        ]);
        if self.api.kind == EngineKind::Podman {
            // With a read-only root, Podman would otherwise mount a writable `/var/tmp` of its own.
            tmpfs.insert("/var/tmp".to_owned(), "ro,size=4096".to_owned());
        }
        HostConfig {
            network_mode: Some("none".to_owned()),
            cap_drop: Some(vec!["ALL".to_owned()]),
            security_opt: Some(vec!["no-new-privileges".to_owned()]),
            readonly_rootfs: Some(true),
            init: Some(false),
            tmpfs: Some(tmpfs),
            shm_size: Some(SHARED_MEMORY_BYTES as i64),
            binds: Some(self.binds()),
            mounts: Some(self.folder_mounts()),
            memory: Some(settings.memory_bytes as i64),
            memory_swap: Some(settings.memory_bytes as i64),
            pids_limit: Some(settings.pids as i64),
            cpu_period: self.cpus.map(|_| 100_000),
            cpu_quota: self.cpus.map(|cpus| (cpus * 100_000.0) as i64),
            group_add: Some(groups.iter().map(u32::to_string).collect()),
            userns_mode: match access {
                Access::HostUser => Some(format!("keep-id:uid={},gid={}", user.uid, user.gid)),
                _ => self.api.remaps_users.then(|| "host".to_owned()),
            },
            // Container logging is off, since frames hold tool data that must not reach the
            // system's log.
            log_config: Some(HostConfigLogConfig { typ: Some("none".to_owned()), config: None }),
            ..Default::default()
        }
    }

    /// Returns the granted folders as `Mounts` entries, since with `Binds` Docker would create a
    /// missing folder. The folders are never relabelled for SELinux.
    fn folder_mounts(&self) -> Vec<Mount> {
        let mounts = self.folders.all().into_iter().filter(|it| !needs_bind(self.api, &it.path));
        let mounts = mounts.map(|mount| Mount {
            typ: Some(MountType::BIND),
            source: Some(mount.path.display().to_string()),
            target: Some(in_sandbox(&mount.path).into()),
            read_only: Some(!mount.write),
            ..Default::default()
        });
        mounts.collect()
    }

    fn binds(&self) -> Vec<String> {
        // `z` is SELinux's shared label, since several sessions mount these folders. Relabelling
        // alters files, so it is requested only where SELinux is present.
        let label = if Path::new("/sys/fs/selinux/enforce").exists() { ",z" } else { "" };
        let store_mode = if self.settings.read_only { "ro" } else { "rw" };
        // Only Podman gets these mount options, because Docker refuses them on a bind mount.
        let inert = if self.api.kind == EngineKind::Podman { ",noexec,nosuid,nodev" } else { "" };
        let folders = self.folders.all().into_iter().filter(|it| needs_bind(self.api, &it.path));
        let folders = folders.map(|folder| {
            let mode = if folder.write { "rw" } else { "ro" };
            format!("{}:{}:{mode}", folder.path.display(), in_sandbox(&folder.path))
        });
        let own = [
            format!("{}:/ipc:ro{label}", self.guest.directory.display()),
            format!("{}:/packages:ro{label}", self.settings.paths.packages_dir().display()),
            format!(
                "{}:/projects:{store_mode}{inert}{label}",
                self.settings.paths.projects_dir().display()
            ),
        ];
        own.into_iter().chain(folders).collect()
    }
}

/// Whether `path` must be passed in `Binds`. Podman pastes the path of a `Mounts` entry into a list
/// of options, where a comma, quote, `=` or line break would start another option.
fn needs_bind(api: &Api, path: &Path) -> bool {
    api.kind == EngineKind::Podman && path.to_string_lossy().contains([',', '"', '=', '\n', '\r'])
}

pub fn check_spelling(api: &Api, path: &Path) -> Result<()> {
    if needs_bind(api, path) && in_sandbox(path).contains(':') {
        let cause = "Podman cannot mount a path with both a colon and a comma, a quote or `=`";
        return Err(Problem::new(cause).hint("rename the folder"));
    }
    Ok(())
}
