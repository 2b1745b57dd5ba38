//! The helper process, which restricts itself and becomes the confined program.

use std::convert::Infallible;
use std::os::unix::process::CommandExt;
use std::process::Command;

use landlock::ABI;
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::{Program, VARIABLE, file_rules, mounts, system_calls};
use crate::base::files;
use crate::base::problem::{During, Problem, Result};

/// Runs the helper, and must be called while the process has one thread. It returns only with an
/// error, which goes to stderr, where the bridge reads it.
pub fn main() -> Result<Infallible> {
    let program = std::env::var(VARIABLE).during("there is no program to confine")?;
    let Program { path, args, environment, directory, needed_folders, access } =
        serde_json::from_str(&program).during("the program to confine is unreadable")?;
    let version = std::env::args().nth(2).and_then(|version| version.parse::<i32>().ok());
    let version = ABI::from(version.unwrap_or_default());

    // Root keeps only its right to ignore files' modes, which Landlock still bounds. With others it
    // could read the bridge's environment or load a kernel module.
    let held = thread::capabilities(None).during("cannot read the capabilities")?.effective;
    let kept = held & CapabilitySet::DAC_OVERRIDE;
    mounts::apply(&access).during(
        "its \"denyRead\" and \"denyWrite\" need user namespaces, and they cannot be used here",
    )?;
    let sets =
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    thread::set_capabilities(None, sets).during("cannot drop the capabilities")?;
    file_rules::apply(&access, version)?;
    system_calls::apply(access.has_network, version).during("cannot filter its system calls")?;

    for folder in needed_folders {
        // A file may have the name, and the program itself can say best whether that matters.
        let _ = files::create_private_dir(&folder);
    }
    std::env::set_current_dir(directory).during("cannot enter its cwd")?;
    let error = Command::new(path).args(args).env_clear().envs(environment).exec();
    Err(Problem::from_error(&error).during("its command cannot be run"))
}
