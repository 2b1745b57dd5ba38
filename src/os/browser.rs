//! Opens an address in the user's browser.

use std::process::Stdio;

use tokio::process::{Child, Command};

use crate::base::settings::Environment;

/// `None` if the program for that cannot be started. It goes on when the result is dropped.
pub fn open(address: &str, environment: &Environment) -> Option<Child> {
    let usual = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let mut browser = Command::new(environment.get("BROWSER").unwrap_or(usual));
    browser.arg(address).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    browser.spawn().ok()
}
