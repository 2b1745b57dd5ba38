//! Finds the real interpreter behind `python3`, and the directories that it needs.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::problem::{During, Problem, Result};
use crate::settings::Settings;
use crate::{files, process};

const PROBE: &str = include_str!("probe.py");
const HINT: &str = "install Python 3.10 or newer, or name one in MCP_BRIDGE_PYTHON";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Interpreter {
    pub executable: PathBuf,
    /// Mounted where they are on the host, since the interpreter finds them by its own path.
    pub library_dirs: Vec<PathBuf>,
    /// A virtual environment's packages, which work from anywhere.
    pub site_dirs: Vec<PathBuf>,
}

impl Interpreter {
    pub async fn probe(settings: &Settings) -> Result<Self> {
        let environment = &settings.environment;
        let python =
            files::find_program(&settings.python, environment.search_path()).ok_or_else(|| {
                let (python, path) = (settings.python.display(), environment.search_path());
                Problem::new(format!("{python} was not found (PATH is {path})")).hint(HINT)
            })?;
        // Isolated and from `/`, so that a cloned repository cannot choose or feed the interpreter.
        let mut command = Command::new(environment.working_dir.join(python));
        command.args(["-I", "-c", PROBE]).current_dir("/");
        let answer = process::output_of(&mut command, Duration::from_secs(30)).await;
        let answer = answer.map_err(|problem| problem.hint(HINT))?;
        // A site hook may have printed before the probe did.
        let last_line =
            answer.trim_ascii_end().rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
        serde_json::from_slice(last_line)
            .during(format_args!("{} is not a Python interpreter", settings.python.display()))
            .map_err(|problem| problem.hint(HINT))
    }
}
