//! Runs the host's pip or uv to fetch wheels for the sandbox's interpreter, which may differ from
//! the host's.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::Command;

use crate::base::problem::{During, Problem, Result};
use crate::base::process::reaper::CleanUpTarget;
use crate::base::process::{ProcessGroup, Reaper, describe_status, output_of};
use crate::base::settings::Settings;
use crate::base::{files, sync};
use crate::files::packages::Platform;

const LONGEST_LINE_BYTES: u64 = 64 << 10;

/// A callback that receives each line that the installer prints.
pub type Listener<'a> = &'a (dyn Fn(&str) + Sync);

pub struct Installer<'a> {
    pub settings: &'a Settings,
    pub platform: &'a Platform,
    pub reaper: &'a Reaper,
    pub listener: Listener<'a>,
    /// An empty working folder for the installer, which is later removed with whatever is left in
    /// it.
    pub scratch: &'a Path,
}

impl Installer<'_> {
    /// Installs `requirements` into `target`. `pins` is a constraints file's text, which fixes the
    /// versions of packages without requiring them.
    pub async fn install(&self, requirements: &[&str], pins: &str, target: &Path) -> Result<()> {
        let Self { platform, reaper, listener, scratch, .. } = *self;
        let mut command = self.command().await?;
        if !pins.is_empty() {
            tokio::fs::write(scratch.join("pins.txt"), pins)
                .await
                .during("cannot run the installer")?;
            command.args(["--constraint", "pins.txt"]);
        }
        command
            .args(["--only-binary", ":all:", "--python-version", &platform.python, "--target"])
            .arg(target)
            .args(requirements);
        // Run in the scratch folder. In the user's directory a requirement could name a folder with
        // a build script, and in the target `python -m pip` could import what it has just
        // installed.
        command.current_dir(scratch).env("TMPDIR", scratch).env("PYTHONUNBUFFERED", "1");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut group = ProcessGroup::spawn(&mut command, reaper, CleanUpTarget::Group)
            .during("cannot run the installer")?;
        let (stdout, stderr) = (group.child.stdout.take(), group.child.stderr.take());
        let ended = async {
            let status = group.child.wait().await;
            // A process that the installer has left behind would hold the pipes open.
            drop(group);
            status
        };
        let (status, ..) = tokio::join!(ended, relay(stdout, listener), relay(stderr, listener));
        let status = status.during("cannot run the installer")?;
        if status.success() {
            return Ok(());
        }
        let hint = format!(
            "check the names; each package needs a wheel for Python {} on {} Linux",
            platform.python, platform.machine
        );
        let cause = format!("the installer {}, and nothing was changed", describe_status(status));
        Err(Problem::new(cause).hint(hint))
    }

    async fn command(&self) -> Result<Command> {
        let Self { settings, platform, .. } = *self;
        let (environment, programs) =
            (settings.environment.clone(), [settings.python.clone(), "uv".into()]);
        let find = move |program: PathBuf| {
            files::find_program(&program, environment.search_path())
                .map(|path| environment.working_dir.join(path))
        };
        let [python, uv_program] = sync::blocking(move || programs.map(find)).await?;
        match (find_pip(python).await, uv_program) {
            // Prefer uv, which resolves for another platform more exactly, unless pip has index
            // settings, which uv cannot see.
            (Some((python, true)), _) | (Some((python, false)), None) => Ok(pip(&python, platform)),
            (_, Some(program)) => Ok(uv(&program, platform)),
            (None, None) => {
                Err(Problem::new("neither pip nor uv was found").hint("install one of them"))
            }
        }
    }
}

async fn relay(pipe: Option<impl AsyncRead + Unpin>, listener: Listener<'_>) {
    let (Some(mut pipe), mut line) = (pipe.map(BufReader::new), Vec::new()) else { return };
    while let Ok(1..) = (&mut pipe).take(LONGEST_LINE_BYTES).read_until(b'\n', &mut line).await {
        listener(String::from_utf8_lossy(&line).trim_end());
        line.clear();
    }
}

/// Returns `python` if it has pip, and whether that pip is configured with a custom package index.
async fn find_pip(python: Option<PathBuf>) -> Option<(PathBuf, bool)> {
    let python = python?;
    let mut command = Command::new(&python);
    let config = output_of(
        command.args(["-m", "pip", "config", "list"]).current_dir("/"),
        Duration::from_secs(30),
    )
    .await
    .ok()?;
    let config = String::from_utf8_lossy(&config);
    Some((python, config.contains("index") || config.contains("find-links")))
}

fn pip(python: &Path, platform: &Platform) -> Command {
    let mut command = Command::new(python);
    command.args([
        "-m",
        "pip",
        "install",
        "--no-user",
        "--disable-pip-version-check",
        "--no-warn-conflicts",
    ]);
    command.env("PIP_ROOT_USER_ACTION", "ignore").env("PIP_REQUIRE_VIRTUALENV", "false");
    let families: Vec<_> = match platform.glibc_minor {
        Some(newest) => (17..=newest)
            .rev()
            .map(|minor| format!("manylinux_2_{minor}"))
            .chain(["manylinux2014".to_owned()])
            .collect(),
        None => vec!["musllinux_1_2".to_owned(), "musllinux_1_1".to_owned()],
    };
    command.args(families.iter().map(|family| format!("--platform={family}_{}", platform.machine)));
    command
}

fn uv(program: &Path, platform: &Platform) -> Command {
    let family = match platform.glibc_minor {
        Some(minor @ 31..) => format!("manylinux_2_{}", minor.min(40)),
        Some(28..) => "manylinux_2_28".to_owned(),
        Some(_) => "manylinux_2_17".to_owned(),
        None => "unknown-linux-musl".to_owned(),
    };
    let mut command = Command::new(program);
    command
        .args(["pip", "install", "--compile-bytecode", "--link-mode=copy"])
        .arg(format!("--python-platform={}-{family}", platform.machine));
    command
}
