//! Wine's one user, whose home the tests take turns to have.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};

use crate::support::{Client, Era, Finished, eventually, processes_marked, succeed};

pub const BRIDGE: &str = r"C:\Program Files\Bridge\mcp-bridge.exe";
pub const HOME: &str = r"C:\users\root";
const VARIABLES: [&str; 7] =
    ["HOME", "MCP_BRIDGE_IMAGE", "PATH", "WINEDEBUG", "WINEDLLOVERRIDES", "WINEPATH", "WINEPREFIX"];

pub struct User {
    home: PathBuf,
    _turn: MutexGuard<'static, ()>,
}

impl User {
    pub fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        eventually("the last test's bridge is gone", || processes_marked(BRIDGE).is_empty());
        let prefix = std::env::var_os("WINEPREFIX").expect("run this under `.ci/windows with`");
        let user = Self { home: PathBuf::from(prefix).join("drive_c/users/root"), _turn: turn };
        for folder in ["MCPs", "My Work", "AppData/Roaming/Claude", "AppData/Roaming/Code"] {
            let _ = fs::remove_dir_all(user.path(folder));
        }
        user.write("My Work/server.py", include_str!("server.py"));
        user
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.home.join(relative)
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        fs::write(self.path(relative), content).unwrap();
    }

    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap_or_default()
    }

    pub fn configure(&self, servers: Value) {
        self.write("MCPs/servers.json", json!({"mcpServers": servers}).to_string());
    }

    pub fn bridge(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("wine");
        command.arg(BRIDGE).args(arguments).current_dir(self.path("My Work")).stdin(Stdio::null());
        command.env_clear().envs(VARIABLES.map(|name| (name, std::env::var(name).unwrap())));
        command.env("MCP_BRIDGE_RUNTIME", "docker").env("LANG", "C.UTF-8");
        command
    }

    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> String {
        succeed(&mut self.bridge(arguments))
    }

    pub fn cli(&self, arguments: &[&str]) -> Finished {
        Finished::of(&mut self.bridge(arguments))
    }

    pub fn start(&self) -> Client {
        Client::start(self.bridge(&[]), Era::Legacy, json!({}))
    }
}

/// Ends a bridge as clients do. Once in a few thousand exits, the Linux process in which Wine runs
/// it ends by `SIGKILL`, which hides the bridge's own status. So its error output is checked too.
#[track_caller]
pub fn finish(mut client: Client) {
    client.close_stdin();
    let status = client.wait();
    let stderr = client.stderr();
    let is_an_error = |line: &str| {
        line.starts_with("error:") || line.starts_with("wine:") || line.contains("[ERROR]")
    };
    assert!(!stderr.lines().any(is_an_error), "{status}\n{stderr}");
    assert!(status.success() || status.signal() == Some(libc::SIGKILL), "{status}\n{stderr}");
}
