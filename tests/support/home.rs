//! A temporary home directory, and commands that see nothing else.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Client, Era, Finished, PYTHON, binary, eventually, runtime};

/// What the scripts that set up the engines and the cluster export.
const ENGINE_VARIABLES: [&str; 9] = [
    "MCP_BRIDGE_FAULT_FOREIGN_MOUNTS",
    "KUBECONFIG",
    "MCP_BRIDGE_KUBERNETES_NAMESPACE",
    "MCP_BRIDGE_IMAGE",
    "DOCKER_HOST",
    "CONTAINER_HOST",
    "CONTAINERS_CONF",
    "CONTAINERS_STORAGE_CONF",
    "XDG_RUNTIME_DIR",
];

pub struct Home {
    directory: TempDir,
    variables: BTreeMap<String, OsString>,
    is_guarded: bool,
}

impl Home {
    pub fn new() -> Self {
        let directory = tempfile::Builder::new().prefix("home-").tempdir().unwrap();
        let inherited = ENGINE_VARIABLES
            .iter()
            .chain(&["PATH"])
            .filter_map(|name| Some((name.to_string(), std::env::var_os(name)?)));
        let home = Self { variables: inherited.collect(), directory, is_guarded: true };
        home.write("stub/server.py", include_str!("../fixtures/server.py"));
        fs::create_dir(home.path("project")).unwrap();
        let path = home.path("");
        // The test cluster is too slow for pods that no test uses, and for a client's patience.
        let slow = [("MCP_BRIDGE_KUBERNETES_SPARES", "0"), ("MCP_BRIDGE_REPLY_WITHIN", "900")];
        let slow = slow.into_iter().filter(|_| runtime() == "kubernetes");
        slow.fold(home, |home, (name, value)| home.env(name, value))
            // No test may open the browser of the machine that it runs on.
            .env("BROWSER", "false")
            .env("HOME", path)
            .env("MCP_BRIDGE_RUNTIME", runtime())
            .env("MCP_BRIDGE_PYTHON", &*PYTHON)
    }

    /// With the fixture server configured as `stub`.
    pub fn with_stub() -> Self {
        Self::new().server("stub", &[])
    }

    /// With a `stub` that may get `concurrency` calls at once, writes included.
    pub fn with_concurrent_stub(concurrency: u16) -> Self {
        let home = Self::new();
        let mut entry = home.stub("stub", &[]);
        entry["concurrency"] = concurrency.into();
        home.configure("stub", entry);
        home
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.insert(name.to_owned(), value.as_ref().to_owned());
        self
    }

    pub fn server(self, name: &str, options: &[&str]) -> Self {
        self.configure(name, self.stub(name, options));
        self
    }

    /// A fixture server that lists `tools`. It still answers only to the names of its own.
    pub fn server_with_tools(self, name: &str, tools: &Value) -> Self {
        let file = format!("stub/{name}.tools");
        self.write(&file, tools.to_string());
        let option = format!("catalog={}", self.path(&file).display());
        self.server(name, &[&option])
    }

    /// The fixture server's config entry; `options` are its `--stub-` switches.
    pub fn stub(&self, name: &str, options: &[&str]) -> Value {
        let mut args = vec![
            "-S".to_owned(),
            self.path("stub/server.py").display().to_string(),
            format!("--stub-name={name}"),
        ];
        args.extend(options.iter().map(|option| format!("--stub-{option}")));
        json!({"command": *PYTHON, "args": args, "sandbox": self.sandbox_for("stub")})
    }

    /// An entry's `sandbox` that lets a confined server write in `folder`, as to its journal.
    pub fn sandbox_for(&self, folder: &str) -> Value {
        json!({"filesystem": {"allowWrite": [self.path(folder)]}})
    }

    pub fn policy(self, text: &str) -> Self {
        let guard = if self.is_guarded { "" } else { "guard = 'allow'\n" };
        self.write("MCPs/policy.toml", format!("{guard}{text}"));
        self
    }

    /// For a test of something else, whose model reads outside text and then writes.
    pub fn unguarded(mut self) -> Self {
        let policy = self.read("MCPs/policy.toml");
        self.is_guarded = false;
        self.policy(&policy)
    }

    /// A client that can ask its user.
    pub fn start_asking(&self, era: Era) -> Client {
        Client::start(self.bridge(&[]), era, json!({"elicitation": {}}))
    }

    pub fn configure(&self, name: &str, entry: Value) {
        self.write(&format!("MCPs/{name}.json"), json!({"mcpServers": {name: entry}}).to_string());
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.directory.path().join(relative).components().collect()
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn write_program(&self, relative: &str, script: &str) -> PathBuf {
        // Written by another process: a descriptor of ours could leak into a parallel test's
        // fork, and make the program "busy".
        self.write("draft", script);
        let path = self.path(relative);
        super::succeed(Command::new("install").arg("-D").arg(self.path("draft")).arg(&path));
        path
    }

    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap_or_default()
    }

    pub fn json_lines(&self, relative: &str) -> Vec<Value> {
        self.read(relative).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Lets the fixture's calls that wait for this file go on.
    pub fn open_gate(&self, file: &str) {
        self.write(&format!("stub/{file}"), "");
    }

    /// The rest of each line that the fixture server journalled for `event`.
    pub fn journal(&self, server: &str, event: &str) -> Vec<String> {
        let journal = self.read(&format!("stub/{server}.journal"));
        journal
            .lines()
            .filter_map(|line| line.strip_prefix(event))
            .map(|rest| rest.trim().to_owned())
            .collect()
    }

    pub fn pids(&self, server: &str, event: &str) -> Vec<u32> {
        self.journal(server, event).iter().map(|pid| pid.parse().unwrap()).collect()
    }

    #[track_caller]
    pub fn await_journal(&self, server: &str, event: &str, count: usize) {
        eventually(&format!("{server} journals {event} {count} times"), || {
            self.journal(server, event).len() >= count
        });
    }

    #[track_caller]
    pub fn await_file(&self, relative: &str) {
        eventually(&format!("{relative} exists"), || self.path(relative).exists());
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        eventually(&format!("the log says {text:?}"), || {
            self.read("MCPs/logs/bridge.log").contains(text)
        });
    }

    /// Unique to this home, for telling its processes from other tests'.
    pub fn marker(&self) -> String {
        format!("marker-{}", self.directory.path().file_name().unwrap().display())
    }

    /// Python code that starts a lasting child with [`Self::marker`] in its command line. The code
    /// waits for the child to print, because `Popen` can return before `/proc` shows that command
    /// line, and a test would then take the child for ended.
    pub fn start_marked_child(&self) -> String {
        format!(
            "import subprocess; _ = subprocess.Popen(['sh', '-c', 'echo; sleep 600; : {}'], \
             stdout=subprocess.PIPE, start_new_session=True).stdout.readline()",
            self.marker()
        )
    }

    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .env_clear()
            .envs(&self.variables)
            .current_dir(self.path("project"))
            .stdin(Stdio::null());
        command
    }

    pub fn bridge(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(binary());
        command.args(arguments);
        command
    }

    /// The bridge in a user namespace of its own, in which `/proc/sys/user/<limit>` is zero.
    pub fn bridge_denied(&self, limit: &str, arguments: &[&str]) -> Command {
        self.bridge_after(&format!("Path('/proc/sys/user/{limit}').write_text('0')"), arguments)
    }

    /// The bridge in user and mount namespaces of its own, which this Python has prepared.
    pub fn bridge_after(&self, preparation: &str, arguments: &[&str]) -> Command {
        let mut command = self.command(&*PYTHON);
        command
            .args(["-c", include_str!("../fixtures/namespaces.py"), preparation])
            .arg(binary())
            .args(arguments);
        command
    }

    pub fn cli(&self, arguments: &[&str]) -> Finished {
        Finished::of(&mut self.bridge(arguments))
    }

    pub fn start(&self) -> Client {
        Client::start(self.bridge(&[]), Era::Legacy, json!({}))
    }

    /// Replaces what differs between runs, for snapshots.
    pub fn mask(&self, text: &str) -> String {
        text.replace(self.path("").to_str().unwrap(), "$HOME")
            .replace(PYTHON.to_str().unwrap(), "$PYTHON")
    }
}
