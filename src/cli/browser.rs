//! Opens an address for the user.

use std::process::{Command, Stdio};

use crate::base::settings::Environment;

/// Without a browser nothing happens, and the address that the caller has printed will do.
pub fn open(address: &str, environment: &Environment) {
    let usual = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let mut browser = Command::new(environment.get("BROWSER").unwrap_or(usual));
    let _ = browser
        .arg(address)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn();
}
