//! The helper process, which restricts itself and becomes the confined program.

use std::convert::Infallible;
use std::fmt::Display;
use std::os::unix::process::CommandExt;
use std::process::Command;

use landlock::ABI;
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::{Program, VARIABLE, file_rules, mounts, system_calls};
use crate::os::files;

pub fn main() -> Result<Infallible, String> {
    let program = std::env::var(VARIABLE).map_err(failed("there is no program to confine"))?;
    let Program { path, args, environment, directory, needed_folders, access } =
        serde_json::from_str(&program).map_err(failed("the program to confine is unreadable"))?;
    let version = std::env::args().nth(2).and_then(|version| version.parse::<i32>().ok());
    let version = ABI::from(version.unwrap_or_default());

    // Root keeps only its right to ignore files' modes, which Landlock still bounds. With others it
    // could read the bridge's environment or load a kernel module.
    let held =
        thread::capabilities(None).map_err(failed("cannot read the capabilities"))?.effective;
    let kept = held & CapabilitySet::DAC_OVERRIDE;
    mounts::apply(&access).map_err(failed(
        "its \"denyRead\" and \"denyWrite\" need user namespaces, and they cannot be used here",
    ))?;
    let sets =
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    thread::set_capabilities(None, sets).map_err(failed("cannot drop the capabilities"))?;
    file_rules::apply(&access, version).map_err(failed("cannot restrict its access to files"))?;
    system_calls::apply(access.has_network, version)
        .map_err(failed("cannot filter its system calls"))?;

    for folder in needed_folders {
        // A file may have the name, and the program itself can say best whether that matters.
        let _ = files::create_private_dir(&folder);
    }
    std::env::set_current_dir(directory).map_err(failed("cannot enter its cwd"))?;
    let error = Command::new(path).args(args).env_clear().envs(environment).exec();
    Err(failed("its command cannot be run")(error))
}

fn failed<E: Display>(attempt: &str) -> impl FnOnce(E) -> String {
    move |error| format!("{attempt}: {error}")
}
