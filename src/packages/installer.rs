//! Has the host's pip or uv fetch wheels for the sandbox's interpreter, which may not be the host's.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

use crate::base::files;
use crate::base::problem::{During, Problem, Result};
use crate::process::{describe_status, output_of};
use crate::sandbox::frames::Platform;
use crate::settings::Settings;

pub async fn install(
    settings: &Settings,
    platform: &Platform,
    requirements: &[String],
    target: &Path,
) -> Result<()> {
    let find = |program: &Path| {
        files::find_program(program, settings.environment.search_path())
            .map(|path| settings.environment.working_dir.join(path))
    };
    let mut command = match (find_pip(find(&settings.python)).await, find(Path::new("uv"))) {
        // uv resolves for another platform more exactly, but cannot see pip's index settings.
        (Some((python, true)), _) | (Some((python, false)), None) => pip(&python, platform),
        (_, Some(program)) => uv(&program, platform),
        (None, None) => {
            return Err(Problem::new("neither pip nor uv was found").hint("install one of them"));
        }
    };
    command
        .args(["--only-binary", ":all:", "--python-version", &platform.python, "--target"])
        .arg(target)
        .args(requirements);
    // Not in the user's directory, where a requirement could name a folder with a build script.
    command.current_dir(target).stdin(Stdio::null()).stdout(std::io::stderr()).kill_on_drop(true);
    let status = command.status().await.during("cannot run the installer")?;
    if status.success() {
        return Ok(());
    }
    let hint = format!(
        "check the names; each package needs a wheel for Python {} on {} Linux",
        platform.python, platform.machine
    );
    Err(Problem::new(format!("the installer {}, and nothing was changed", describe_status(status)))
        .hint(hint))
}

/// The Python that has pip, and whether pip is set to use an index of the user's.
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
