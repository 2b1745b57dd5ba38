//! Opens a URL in the user's browser.

use std::process::{Command, Stdio};

use crate::base::settings::Environment;

/// Opens `address` in a browser. Without one it does nothing, so callers also print the address.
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
