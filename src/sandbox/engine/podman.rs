//! Connects to Podman through an existing socket, a private service, or its virtual machine.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tempfile::TempDir;
use tokio::process::Command;
use tokio::time::{Instant, sleep};

use super::machine::Machine;
use super::socket::{Api, socket_at};
use crate::base::problem::{During, Problem, Result};
use crate::base::process::reaper::CleanUpTarget;
use crate::base::process::{ProcessGroup, Reaper};
use crate::base::request::Progress;
use crate::base::settings::{EngineKind, Environment};
use crate::base::{files, sync};
use crate::os::paths::LIST_SEPARATOR;
use crate::os::{SYSTEM, System, sockets};
use crate::sandbox::Host;

const SERVICE_DEADLINE: Duration = Duration::from_secs(20);

/// A `podman system service` of our own, which ends when this is dropped or the bridge exits.
pub struct PrivateService {
    group: ProcessGroup,
    directory: TempDir,
}

pub async fn find(
    host: &Host,
    program: &Path,
    progress: &Progress,
) -> Result<(Api, Option<PrivateService>, Option<Machine>)> {
    let environment = &host.settings.environment;
    if let Some(address) = environment.get("CONTAINER_HOST") {
        return Ok((Api::connect(&socket_at(address, "CONTAINER_HOST")?).await?, None, None));
    }
    // When the user gave Podman's path, existing sockets are skipped, since they may belong to a
    // different Podman.
    let sockets =
        if program.components().count() > 1 { Vec::new() } else { usual_sockets(environment) };
    for socket in sockets {
        if let Some(api) =
            Api::connect(&socket).await.ok().filter(|api| api.kind == EngineKind::Podman)
        {
            return Ok((api, None, None));
        }
    }
    // Desktop apps start the bridge with a PATH that omits the folders where Podman is installed.
    let usual = match SYSTEM {
        System::Windows => r"C:\Program Files\RedHat\Podman",
        System::Linux | System::MacOs => "/opt/podman/bin:/opt/homebrew/bin:/usr/local/bin",
    };
    let search_path = format!("{}{LIST_SEPARATOR}{usual}", environment.search_path());
    let name = program.to_owned();
    let found = sync::blocking(move || files::find_program(&name, &search_path)).await?;
    let program = found.ok_or_else(|| {
        Problem::new(format!("{} is not installed", program.display())).hint("install Podman")
    })?;
    if SYSTEM != System::Windows
        && let Some(service) = PrivateService::start(&program, &host.reaper).await?
    {
        return Ok((Api::connect(&service.socket()).await?, Some(service), None));
    }
    let (machine, api) = Machine::bring_up(program, host, progress).await?;
    Ok((api, None, Some(machine)))
}

fn usual_sockets(environment: &Environment) -> Vec<PathBuf> {
    let runtime_dirs = environment.get("XDG_RUNTIME_DIR").into_iter().chain(["/run"]);
    let posing_as_docker =
        environment.get("DOCKER_HOST").and_then(|address| socket_at(address, "").ok());
    runtime_dirs
        .map(|directory| Path::new(directory).join("podman/podman.sock"))
        .chain(posing_as_docker)
        .collect()
}

impl PrivateService {
    fn socket(&self) -> PathBuf {
        self.directory.path().join("api.sock")
    }

    /// Starts a private Podman service. Returns `None` if this Podman is only a client, as on
    /// macOS.
    async fn start(program: &Path, reaper: &Reaper) -> Result<Option<Self>> {
        let (socket, log) = ("api.sock", "service.log");
        let (mut command, own_reaper) = (Command::new(program), reaper.clone());
        let launch = move || {
            let directory = files::private_temp_dir()?;
            command
                .args(["system", "service", "--time=0"])
                .arg(format!("unix://{}", directory.path().join(socket).display()));
            command.current_dir(directory.path()).stdin(Stdio::null()).stdout(Stdio::null());
            command.stderr(std::fs::File::create(directory.path().join(log))?);
            std::io::Result::Ok(Self {
                group: ProcessGroup::spawn(&mut command, &own_reaper, CleanUpTarget::Service)?,
                directory,
            })
        };
        let mut service = sync::blocking(launch).await?.during("cannot start a Podman service")?;
        reaper
            .guard(CleanUpTarget::Directory(service.directory.path().to_owned()))
            .keep_until_exit();
        let deadline = Instant::now() + SERVICE_DEADLINE;
        while sockets::connect(&service.socket()).await.is_err() {
            if Instant::now() > deadline || !matches!(service.group.child.try_wait(), Ok(None)) {
                let log = tokio::fs::read_to_string(service.directory.path().join(log)).await;
                let log = log.unwrap_or_default();
                // Podman exits with the same code for every error, so only its message can show
                // that it lacks the `system service` command.
                if ["unrecognized command", "unknown command", "unknown flag"]
                    .iter()
                    .any(|words| log.contains(words))
                {
                    return Ok(None);
                }
                let cause = format!(
                    "`podman system service` did not start: {}",
                    crate::base::text::last_chars(log.trim(), 1000)
                );
                return Err(Problem::new(cause).hint("check that `podman info` works"));
            }
            sleep(Duration::from_millis(5)).await;
        }
        Ok(Some(service))
    }
}
