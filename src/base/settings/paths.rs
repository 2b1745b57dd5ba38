//! Where one tenant's files are kept.

use std::path::PathBuf;

use crate::base::text;

#[derive(Debug, Clone)]
pub struct Paths {
    pub state_dir: PathBuf,
    /// Holds the policy and the grants. It is `state_dir`, except for a user of `serve`.
    pub config_dir: PathBuf,
    pub execution_log_dir: PathBuf,
    pub trace_log_path: PathBuf,
    pub file_log_path: PathBuf,
    /// Set for a workflow's run, whose `/projects` and `/packages` are its own and lie here.
    pub workflow_dir: Option<PathBuf>,
}

impl Paths {
    /// Puts all that a tenant stores, logs included, in `state_dir`.
    pub fn new(state_dir: PathBuf, config_dir: PathBuf) -> Self {
        let logs = state_dir.join("logs");
        Self {
            trace_log_path: logs.join("traces.jsonl"),
            file_log_path: logs.join("fileops-audit.log"),
            execution_log_dir: logs,
            workflow_dir: None,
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

    /// The file in which each running bridge holds a lock.
    pub fn presence_path(&self) -> PathBuf {
        self.config_dir.join("control/bridges.lock")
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

    /// The home of this user's instance of a confined server.
    pub fn home_of(&self, server: &str) -> PathBuf {
        let is_plain = |it: u8| it.is_ascii_alphanumeric() || b"-_".contains(&it);
        let name = match (1..=64).contains(&server.len()) && server.bytes().all(is_plain) {
            true => server.to_owned(),
            false => format!("+{}", text::digest(server, 16)),
        };
        self.state_dir.join("homes").join(name)
    }

    /// Holds the temporary folders of all the servers of `serve`. It is not in a user's own folder,
    /// since the path of a socket in there would be too long.
    pub fn servers_temp_dir(&self) -> PathBuf {
        self.config_dir.join("homes/.tmp")
    }

    /// The folder in which `deliver()` puts files.
    pub fn outputs_dir(&self) -> PathBuf {
        self.state_dir.join("outputs")
    }

    /// Holds the old versions of the files that runs have changed. No sandbox mounts it.
    pub fn undo_dir(&self) -> PathBuf {
        self.state_dir.join("undo")
    }

    /// The host folder that the sandbox sees as `/packages`.
    pub fn packages_dir(&self) -> PathBuf {
        self.workflow_dir.as_ref().unwrap_or(&self.state_dir).join("packages")
    }

    /// The host folder that the sandbox sees as `/projects`.
    pub fn projects_dir(&self) -> PathBuf {
        match &self.workflow_dir {
            Some(own) => own.join("projects"),
            None => self.state_dir.join("user_tools"),
        }
    }

    /// Holds the `workflow_dir` of each workflow.
    pub fn workflows_dir(&self) -> PathBuf {
        self.state_dir.join("workflows")
    }
}
