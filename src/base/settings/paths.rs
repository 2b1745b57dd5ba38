//! Where one tenant's files are kept.

use std::path::PathBuf;

#[derive(Debug, Clone)]
pub struct Paths {
    pub state_dir: PathBuf,
    /// Holds the policy and the grants. It is `state_dir`, except for a user of `serve`.
    pub config_dir: PathBuf,
    pub execution_log_dir: PathBuf,
    pub trace_log_path: PathBuf,
    pub file_log_path: PathBuf,
}

impl Paths {
    /// Puts all that a tenant stores, logs included, in `state_dir`.
    pub fn new(state_dir: PathBuf, config_dir: PathBuf) -> Self {
        let logs = state_dir.join("logs");
        Self {
            trace_log_path: logs.join("traces.jsonl"),
            file_log_path: logs.join("fileops-audit.log"),
            execution_log_dir: logs,
            state_dir,
            config_dir,
        }
    }

    pub fn log_dir(&self) -> PathBuf {
        self.state_dir.join("logs")
    }

    pub fn policy_path(&self) -> PathBuf {
        self.config_dir.join("policy.toml")
    }

    pub fn folders_path(&self) -> PathBuf {
        self.config_dir.join("folders.toml")
    }

    /// The file that each request to restart a server rewrites, so that running bridges notice it.
    pub fn restart_signal_path(&self) -> PathBuf {
        self.state_dir.join("control/restart-signal")
    }

    pub fn console_log_path(&self) -> PathBuf {
        self.log_dir().join("bridge.log")
    }

    pub fn backups_dir(&self) -> PathBuf {
        self.state_dir.join("backups")
    }

    /// The cache folder, which holds only data that can be recreated.
    pub fn cache_dir(&self) -> PathBuf {
        self.state_dir.join("cache")
    }

    /// The folder of return types learned from this user's results. No other user may share it.
    pub fn shapes_dir(&self) -> PathBuf {
        self.state_dir.join("shapes")
    }

    /// The folder in which `deliver()` puts files.
    pub fn outputs_dir(&self) -> PathBuf {
        self.state_dir.join("outputs")
    }

    /// The host folder that the sandbox sees as `/packages`.
    pub fn packages_dir(&self) -> PathBuf {
        self.state_dir.join("packages")
    }

    /// The host folder that the sandbox sees as `/projects`.
    pub fn projects_dir(&self) -> PathBuf {
        self.state_dir.join("user_tools")
    }
}
