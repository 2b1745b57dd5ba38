//! The files through which schedulers and other processes learn of each other. All of a bridge's
//! users share them, and they hold nothing of any user's.

use std::fs;
use std::path::PathBuf;

use crate::base::file_lock::FileLock;
use crate::base::files;
use crate::base::problem::{During, Problem, Result};
use crate::base::request::random_id;
use crate::base::settings::Paths;

/// Every method blocks.
#[derive(Clone)]
pub struct SchedulerFiles(PathBuf);

impl SchedulerFiles {
    pub fn of(paths: &Paths) -> Self {
        Self(paths.config_dir.join("scheduler"))
    }

    /// The file that gives an installed scheduler its variables.
    pub fn environment_path(&self) -> PathBuf {
        self.0.join("environment")
    }

    /// Shows other processes that a scheduler runs, for as long as the result is kept.
    pub fn announce(&self) -> Result<FileLock> {
        let path = self.0.join("running.lock");
        FileLock::shared(&path).during(format_args!("cannot lock {}", path.display()))
    }

    /// Returns the warning for a schedule, if no scheduler runs.
    pub fn absence(&self) -> Option<Problem> {
        (!FileLock::is_held(&self.0.join("running.lock"))).then(|| {
            Problem::new("no scheduler is running, so nothing will run on its schedule").hint(
                "run `mcp-bridge scheduler install`, or keep `mcp-bridge scheduler` or `mcp-bridge serve` running",
            )
        })
    }

    /// Has the schedulers read the schedules again. If this fails, they still do so now and then.
    pub(super) fn signal_change(&self) {
        let _ = files::create_private_dir(&self.0)
            .and_then(|()| fs::write(self.0.join("changed"), random_id()));
    }

    /// Returns a value that differs after each [`Self::signal_change`].
    pub fn last_change(&self) -> Vec<u8> {
        fs::read(self.0.join("changed")).unwrap_or_default()
    }
}
