//! Finds a container engine's socket in the usual places, and asks which engine it is.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bollard::{API_DEFAULT_VERSION, Docker};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::base::file_lock::FileLock;
use crate::base::problem::{During, Problem, Result};
use crate::base::settings::{EngineKind, Environment};
use crate::base::{sync, text};
use crate::os::{SYSTEM, System, sockets};

/// How long an engine gets to answer a ping. A live one is far quicker, even if the connection has
/// to start it.
const ANSWER_DEADLINE: Duration = Duration::from_secs(5);
const REQUEST_DEADLINE_SECONDS: u64 = 120;

pub struct Api {
    pub docker: Docker,
    pub socket: PathBuf,
    /// The engine that really answers on the socket, since Podman often stands in for Docker.
    pub kind: EngineKind,
    pub version: String,
    pub is_rootless: bool,
    /// Whether Docker uses `userns-remap`, under which containers share no group with the host.
    pub remaps_users: bool,
}

pub fn client(socket: &Path) -> Result<Docker> {
    let client = sockets::CONNECT_TO_AN_ENGINE(
        &socket.to_string_lossy(),
        REQUEST_DEADLINE_SECONDS,
        API_DEFAULT_VERSION,
    );
    client.map_err(|error| super::problem(&error))
}

impl Api {
    pub async fn connect(socket: &Path) -> Result<Self> {
        Self::introduce(socket).await.map_err(|problem| problem.during(socket.display()))
    }

    /// Waits for the right to create a container, which lasts as long as the returned lock.
    /// Rootless Podman 4 crashes when it creates two `keep-id` containers at once, so all bridges
    /// take turns by locking the socket's directory. Other engines need no lock.
    pub async fn turn_to_create(&self) -> Option<FileLock> {
        let needs_turns = self.kind == EngineKind::Podman && self.is_rootless;
        let directory = self.socket.parent().filter(|_| needs_turns)?.to_owned();
        sync::blocking(move || FileLock::on_directory(&directory)).await.ok()?.ok()
    }

    async fn introduce(socket: &Path) -> Result<Self> {
        let pinged = timeout(ANSWER_DEADLINE, ping(socket))
            .await
            .map_err(|_| Problem::new("it does not answer"))?;
        let (listener_uid, headers) = pinged.during("cannot connect")?;
        let header = |name: &str| {
            headers
                .lines()
                .find_map(|line| Some(line.to_lowercase().strip_prefix(name)?.trim().to_owned()))
        };
        let (docker, socket) = (client(socket)?, socket.to_owned());
        let podmans_version = header("libpod-api-version:");
        // Podman's ping does not say whether it is rootless, but the user who listens on the socket
        // does.
        if let (Some(version), Some(uid)) = (podmans_version.clone(), listener_uid) {
            let (kind, is_rootless) = (EngineKind::Podman, uid != 0);
            return Ok(Self { docker, socket, kind, version, is_rootless, remaps_users: false });
        }
        let info = timeout(4 * ANSWER_DEADLINE, docker.info())
            .await
            .map_err(|_| Problem::new("it does not answer"))?;
        let info = info.map_err(|error| super::problem(&error))?;
        if info.os_type.as_deref() == Some("windows") {
            return Err(Problem::new("it runs Windows containers; switch it to Linux containers"));
        }
        let has = |name| info.security_options.iter().flatten().any(|option| option == name);
        let (is_rootless, remaps_users) = (has("name=rootless"), has("name=userns"));
        let kind = if podmans_version.is_some() { EngineKind::Podman } else { EngineKind::Docker };
        let version = podmans_version.or(info.server_version).unwrap_or_default();
        Ok(Self { docker, socket, kind, version, is_rootless, remaps_users })
    }
}

/// Pings an engine, and returns the listener's user ID and the response headers, which bollard does
/// not expose. The headers identify Podman at once, whereas its `/version` takes longer than
/// starting a container.
async fn ping(socket: &Path) -> std::io::Result<(Option<u32>, String)> {
    let (mut stream, listener_uid) = sockets::connect(socket).await?;
    stream.write_all(b"GET /_ping HTTP/1.1\r\nHost: engine\r\nConnection: close\r\n\r\n").await?;
    let mut answer = String::new();
    stream.take(4096).read_to_string(&mut answer).await?;
    Ok((listener_uid, answer))
}

/// Returns the path of the local socket at `address`. `origin` names the setting that gave the
/// address, for the error message.
pub fn socket_at(address: &str, origin: &str) -> Result<PathBuf> {
    let local = address
        .strip_prefix(sockets::SCHEME)
        .or(Some(address).filter(|path| path.starts_with('/')));
    local.map(PathBuf::from).ok_or_else(|| {
        Problem::new(format!(
            "{origin} is {address}, and sandboxes need an engine that shares this machine's files"
        ))
        .hint(format!("use a {} socket", sockets::SCHEME))
    })
}

pub async fn find_docker(environment: &Environment) -> Result<Api> {
    let (environment, mut first_failure) = (environment.clone(), None);
    for socket in sync::blocking(move || docker_sockets(&environment)).await?? {
        match Api::connect(&socket).await {
            Ok(api) => return Ok(api),
            Err(problem) => first_failure = first_failure.or(Some(problem)),
        }
    }
    let problem = first_failure.unwrap_or_else(|| Problem::new("no Docker socket was found"));
    Err(problem.hint("start Docker and make sure that you may use its socket, or set DOCKER_HOST"))
}

/// Lists the sockets where Docker may listen. An address that the user chose is the only candidate,
/// as it is for `docker` itself.
fn docker_sockets(environment: &Environment) -> Result<Vec<PathBuf>> {
    if let Some(address) = environment.get("DOCKER_HOST") {
        return Ok(vec![socket_at(address, "DOCKER_HOST")?]);
    }
    if let Some(socket) = context_socket(environment)? {
        return Ok(vec![socket]);
    }
    if SYSTEM == System::Windows {
        return Ok(vec!["//./pipe/docker_engine".into()]);
    }
    let rootless = environment
        .get("XDG_RUNTIME_DIR")
        .map(|directory| Path::new(directory).join("docker.sock"));
    let desktops = [
        ".docker/run",
        ".docker/desktop",
        ".colima/default",
        ".config/colima/default",
        ".orbstack/run",
        ".rd",
    ];
    let desktops = desktops.map(|directory| environment.home.join(directory).join("docker.sock"));
    Ok(rootless
        .into_iter()
        .chain(["/var/run/docker.sock".into()])
        .chain(desktops)
        .filter(|socket| socket.exists())
        .collect())
}

fn context_socket(environment: &Environment) -> Result<Option<PathBuf>> {
    let config =
        environment.get("DOCKER_CONFIG").map_or(environment.home.join(".docker"), PathBuf::from);
    let string_at = |file: &str, pointer| {
        let document: Value =
            serde_json::from_slice(&std::fs::read(config.join(file)).ok()?).ok()?;
        Some(document.pointer(pointer)?.as_str()?.to_owned())
    };
    let name = environment
        .get("DOCKER_CONTEXT")
        .map(str::to_owned)
        .or_else(|| string_at("config.json", "/currentContext"));
    let Some(name) = name.filter(|name| !name.is_empty() && name != "default") else {
        return Ok(None);
    };
    let origin = format!("the Docker context '{name}'");
    let address = string_at(
        &format!("contexts/meta/{}/meta.json", text::digest(&name, 64)),
        "/Endpoints/docker/Host",
    );
    let address = address.ok_or_else(|| {
        Problem::new(format!("{origin} does not exist")).hint("see `docker context ls`")
    })?;
    socket_at(&address, &origin).map(Some)
}
