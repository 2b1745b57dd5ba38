//! What is configured: every environment variable that the bridge reads as a setting, declared
//! once. [`Paths`] says where a tenant's files are, and [`Principal`] who is calling.

mod paths;
mod principal;
mod syntax;
pub mod team;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use tracing::Level;

pub use self::paths::Paths;
pub use self::principal::Principal;
use self::syntax::{
    COUNT, CPUS, DAYS, DISCOVERY, FORCING, LEVEL, MEMORY, MODE, OBJECT_NAME, PIDS, RUNTIME, Reader,
    SECONDS, SIZE, SPARES, SWITCH, USER,
};
use crate::base::problem::{During, Problem, Result};
use crate::os::paths::variable_name;
use crate::os::{SYSTEM, System};

/// A snapshot of the process's environment. Other code reads this, and never the real environment.
#[derive(Debug, Clone, Default)]
pub struct Environment {
    pub variables: BTreeMap<String, String>,
    pub home: PathBuf,
    pub working_dir: PathBuf,
}

impl Environment {
    pub fn of_this_process() -> Result<Self> {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| {
                Some((variable_name(name.to_str()?).into_owned(), value.into_string().ok()?))
            })
            .collect();
        let home = std::env::home_dir()
            .ok_or_else(|| Problem::new("the home directory is unknown").hint("set HOME"))?;
        let working_dir = std::env::current_dir().during("cannot read the working directory")?;
        Ok(Self { variables, home, working_dir })
    }

    /// Returns a variable's value. An empty variable counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.get_even_if_empty(name).filter(|value| !value.is_empty())
    }

    pub fn get_even_if_empty(&self, name: &str) -> Option<&str> {
        self.variables.get(&*variable_name(name)).map(String::as_str)
    }

    pub fn search_path(&self) -> &str {
        self.get("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin")
    }

    /// Expands a leading `~`. Clients pass values as typed, with no shell to expand it.
    pub fn expand_home(&self, text: &str) -> String {
        match text.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with(std::path::is_separator) => {
                format!("{}{rest}", self.home.display())
            }
            _ => text.to_owned(),
        }
    }

    pub fn absolute(&self, text: &str) -> PathBuf {
        self.working_dir.join(self.expand_home(text))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RuntimeChoice {
    Auto,
    Builtin,
    /// A container engine, and the name or path of its program.
    Engine(EngineKind, PathBuf),
    Kubernetes,
}

#[derive(Debug, Clone)]
pub struct KubernetesSettings {
    /// The namespace for pods. With `None`, it comes from the kubeconfig or the bridge's own pod.
    pub namespace: Option<String>,
    pub runtime_class: Option<String>,
    pub template: Option<PathBuf>,
    pub spares: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum EngineKind {
    Podman,
    Docker,
}

impl EngineKind {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OutputMode {
    Compact,
    Toon,
}

#[derive(Debug, Clone)]
pub struct Settings {
    pub principal: Principal,
    pub paths: Paths,
    pub environment: Environment,
    pub runtime: RuntimeChoice,
    pub image: String,
    pub kubernetes: KubernetesSettings,
    pub python: PathBuf,
    pub container_user: User,
    pub timeout_seconds: u64,
    /// The longest that a run stays in the foreground.
    pub max_timeout_seconds: u64,
    /// Whether the user set `max_timeout_seconds`. If not, a longer run continues as a job.
    pub is_max_timeout_set: bool,
    pub max_job_seconds: u64,
    /// How long a request waits for its run before it replies. With `None`, the client's profile
    /// decides.
    pub reply_within: Option<Duration>,
    pub memory_bytes: u64,
    pub pids: u64,
    pub cpus: Option<f64>,
    pub runtime_idle_timeout: Option<Duration>,
    pub output_mode: OutputMode,
    /// Whether replies include structured content. With `None`, the client's profile decides.
    pub structured_content: Option<bool>,
    /// The log level that the user chose. With `None`, commands are quieter than the MCP server.
    pub log_level: Option<Level>,
    pub max_log_bytes: u64,
    /// How long logs, backups and caches are kept. With `None`, they are kept for ever.
    pub retention: Option<Duration>,
    pub allow_self_server: bool,
    pub servers_config: Option<PathBuf>,
    pub read_other_clients: bool,
    pub max_output_chars: usize,
    pub max_store_bytes: u64,
    pub max_outputs_bytes: u64,
    pub max_undo_bytes: u64,
    pub workspace_bytes: u64,
    pub tmp_bytes: u64,
    pub max_sessions: usize,
    pub session_idle_timeout: Option<Duration>,
    /// How long an unused MCP server keeps running. Only `serve` sets it.
    pub server_idle_timeout: Option<Duration>,
    /// The private key of `serve`, which its servers may not read.
    pub tls_key: Option<PathBuf>,
    pub index_timeout: Duration,
    pub index_linger: Duration,
    pub search_model_idle_timeout: Option<Duration>,
    pub approval_timeout: Duration,
    /// Whether the person's browser asks them when their desktop client cannot.
    pub asks_in_browser: bool,
    pub trace_content: bool,
    /// Whether the bridge was started with `--read-only`.
    pub read_only: bool,
    /// Whether this process is a command or the console. Its variables are a shell's, so what it
    /// finds of a server need not hold for a client's bridge.
    pub is_a_command: bool,
    /// Whether an engine that lacks the sandbox's image may download it.
    pub may_pull_the_image: bool,
}

impl Settings {
    pub fn read(environment: Environment) -> Result<Self> {
        let read = Reader(&environment);
        let state_dir = read.path("MCP_BRIDGE_STATE_DIR").unwrap_or(environment.home.join("MCPs"));
        let defaults = Paths::new(state_dir.clone(), state_dir);
        let paths = Paths {
            execution_log_dir: read.path("CODEXEC_LOG_DIR").unwrap_or(defaults.execution_log_dir),
            trace_log_path: read.path("TRACE_LOG_PATH").unwrap_or(defaults.trace_log_path),
            file_log_path: read.path("AUDIT_LOG_PATH").unwrap_or(defaults.file_log_path),
            ..defaults
        };
        let log_level = match read.value("MCP_BRIDGE_LOG_LEVEL", LEVEL)? {
            Some(level) => Some(level),
            // `LOG_LEVEL` is often set for other programs, with levels of their own, so an unknown
            // value is ignored.
            None => read.value("LOG_LEVEL", LEVEL).unwrap_or_default(),
        };
        let usual_python = if SYSTEM == System::Windows { "python" } else { "python3" };
        let python = environment.get("MCP_BRIDGE_PYTHON").unwrap_or(usual_python);
        let runtime = match read.value("MCP_BRIDGE_RUNTIME", RUNTIME)? {
            Some(RuntimeChoice::Engine(kind, program)) => RuntimeChoice::Engine(
                kind,
                environment.expand_home(&program.to_string_lossy()).into(),
            ),
            other => other.unwrap_or(RuntimeChoice::Auto),
        };
        let max_timeout = read.value("MCP_BRIDGE_MAX_TIMEOUT", SECONDS)?;
        let memory_bytes = read.value("MCP_BRIDGE_MEMORY", MEMORY)?.unwrap_or(512 << 20);
        // `/tmp` gets half of the memory limit, because libraries such as openpyxl stage whole
        // files there and its content counts as memory.
        let default_tmp_bytes = (memory_bytes / 2).max(64 << 20);
        Ok(Self {
            runtime,
            image: environment.get("MCP_BRIDGE_IMAGE").unwrap_or("python:3.14-slim").to_owned(),
            kubernetes: KubernetesSettings {
                namespace: read.value("MCP_BRIDGE_KUBERNETES_NAMESPACE", OBJECT_NAME)?,
                runtime_class: read.value("MCP_BRIDGE_KUBERNETES_RUNTIME_CLASS", OBJECT_NAME)?,
                template: read.path("MCP_BRIDGE_KUBERNETES_TEMPLATE"),
                spares: read.value("MCP_BRIDGE_KUBERNETES_SPARES", SPARES)?.unwrap_or(1),
            },
            python: environment.expand_home(python).into(),
            container_user: read.value("MCP_BRIDGE_CONTAINER_USER", USER)?.unwrap_or(NOBODY),
            timeout_seconds: read.value("MCP_BRIDGE_TIMEOUT", SECONDS)?.unwrap_or(30),
            max_timeout_seconds: max_timeout.unwrap_or(120),
            is_max_timeout_set: max_timeout.is_some(),
            max_job_seconds: read.value("MCP_BRIDGE_MAX_JOB_TIME", SECONDS)?.unwrap_or(3600),
            reply_within: read.value("MCP_BRIDGE_REPLY_WITHIN", SECONDS)?.map(Duration::from_secs),
            memory_bytes,
            pids: read.value("MCP_BRIDGE_PIDS", PIDS)?.unwrap_or(128),
            cpus: read.value("MCP_BRIDGE_CPUS", CPUS)?,
            runtime_idle_timeout: read.idle_timeout("MCP_BRIDGE_RUNTIME_IDLE_TIMEOUT", 300)?,
            output_mode: read.value("MCP_BRIDGE_OUTPUT_MODE", MODE)?.unwrap_or(OutputMode::Compact),
            structured_content: read.value("MCP_BRIDGE_STRUCTURED_CONTENT", FORCING)?.flatten(),
            log_level,
            max_log_bytes: read.value("MCP_BRIDGE_MAX_LOG_SIZE", SIZE)?.unwrap_or(64 << 20),
            retention: read.value("MCP_BRIDGE_RETENTION_DAYS", DAYS)?,
            allow_self_server: read.value("MCP_BRIDGE_ALLOW_SELF_SERVER", SWITCH)?.unwrap_or(false),
            servers_config: read.path("MCP_SERVERS_CONFIG"),
            read_other_clients: read.value("MCP_BRIDGE_DISCOVERY", DISCOVERY)?.unwrap_or(true),
            max_output_chars: read.value("MCP_BRIDGE_MAX_OUTPUT", COUNT)?.unwrap_or(24_000),
            max_store_bytes: read.value("MCP_BRIDGE_MAX_STORE", SIZE)?.unwrap_or(1 << 30),
            max_outputs_bytes: read.value("MCP_BRIDGE_MAX_OUTPUTS", SIZE)?.unwrap_or(1 << 30),
            max_undo_bytes: read.value("MCP_BRIDGE_MAX_UNDO", SIZE)?.unwrap_or(2 << 30),
            workspace_bytes: read.value("MCP_BRIDGE_MAX_WORKSPACE", SIZE)?.unwrap_or(128 << 20),
            tmp_bytes: read.value("MCP_BRIDGE_MAX_TMP", SIZE)?.unwrap_or(default_tmp_bytes),
            max_sessions: read.value("MCP_BRIDGE_MAX_SESSIONS", COUNT)?.unwrap_or(8),
            session_idle_timeout: read.idle_timeout("MCP_BRIDGE_SESSION_IDLE_TIMEOUT", 1800)?,
            index_timeout: read.duration("MCP_BRIDGE_INDEX_TIMEOUT", 20)?,
            index_linger: read.duration("MCP_BRIDGE_INDEX_LINGER", 60)?,
            search_model_idle_timeout: read
                .idle_timeout("MCP_BRIDGE_SEARCH_MODEL_IDLE_TIMEOUT", 300)?,
            approval_timeout: read.duration("MCP_BRIDGE_APPROVAL_TIMEOUT", 300)?,
            asks_in_browser: read.value("MCP_BRIDGE_ASK_IN_BROWSER", SWITCH)?.unwrap_or(true),
            trace_content: read.value("MCP_BRIDGE_TRACE_CONTENT", SWITCH)?.unwrap_or(false),
            read_only: false,
            is_a_command: false,
            may_pull_the_image: true,
            principal: Principal::OWNER,
            server_idle_timeout: None,
            tls_key: None,
            paths,
            environment,
        })
    }

    /// Returns the longest `timeout` that a run can have, and the name of the setting that decides
    /// it.
    pub fn time_limit(&self, is_background: bool) -> (u64, &'static str) {
        let may_be_a_job =
            !self.is_max_timeout_set && self.max_job_seconds > self.max_timeout_seconds;
        if is_background || may_be_a_job {
            (self.max_job_seconds, "MCP_BRIDGE_MAX_JOB_TIME")
        } else {
            (self.max_timeout_seconds, "MCP_BRIDGE_MAX_TIMEOUT")
        }
    }

    /// Returns the name that is recorded with this user's answers to approval requests.
    pub fn person(&self) -> String {
        let account =
            || ["USER", "LOGNAME", "USERNAME"].iter().find_map(|name| self.environment.get(name));
        self.principal.user_name().or_else(account).unwrap_or("the user").to_owned()
    }
}

pub const NOBODY: User = User { uid: 65534, gid: 65534 };

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn read(variables: &[(&str, &str)]) -> Result<Settings> {
        let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string()));
        Settings::read(Environment {
            variables: variables.collect(),
            home: "/home/me".into(),
            working_dir: "/src".into(),
        })
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        let settings = read(&[
            ("MCP_BRIDGE_TIMEOUT", "45s"),
            ("MCP_BRIDGE_MAX_TIMEOUT", ""),
            ("MCP_BRIDGE_MEMORY", "1.5G"),
            ("LOG_LEVEL", "Warning"),
            ("MCP_BRIDGE_STATE_DIR", "~/state"),
            ("MCP_BRIDGE_RUNTIME", "~/bin/podman-remote"),
            ("MCP_BRIDGE_SESSION_IDLE_TIMEOUT", "0"),
        ])
        .unwrap();
        assert_eq!((settings.timeout_seconds, settings.max_timeout_seconds), (45, 120));
        assert_eq!(settings.memory_bytes, 1536 << 20);
        assert_eq!(settings.log_level, Some(Level::WARN));
        assert_eq!(settings.paths.trace_log_path, Path::new("/home/me/state/logs/traces.jsonl"));
        let podman = RuntimeChoice::Engine(EngineKind::Podman, "/home/me/bin/podman-remote".into());
        assert_eq!(settings.runtime, podman);
        assert_eq!(settings.session_idle_timeout, None);
    }

    #[test]
    fn a_bad_value_is_named_with_what_is_allowed() {
        assert_eq!(
            read(&[("MCP_BRIDGE_MEMORY", "lots")]).unwrap_err().to_string(),
            "MCP_BRIDGE_MEMORY cannot be \"lots\"\nhint: use a size of at least 32m, such as 512m or 2g"
        );
        for (name, value) in [
            ("MCP_BRIDGE_TIMEOUT", "0"),
            ("MCP_BRIDGE_CPUS", "nan"),
            ("MCP_BRIDGE_RUNTIME", "none"),
            ("MCP_BRIDGE_CONTAINER_USER", "0:0"),
            ("MCP_BRIDGE_KUBERNETES_NAMESPACE", "a/../b"),
        ] {
            assert!(read(&[(name, value)]).unwrap_err().cause.starts_with(name));
        }
    }
}
