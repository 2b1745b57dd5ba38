//! Opens an address in the user's browser.

use std::process::Stdio;

use tokio::process::{Child, Command};

use crate::base::settings::Environment;
use crate::os::process::browser_command;

/// `None` if it is no web address, or the browser cannot be started. It goes on when the result is dropped.
pub fn open(address: &str, environment: &Environment) -> Option<Child> {
    // A server chooses the address of its login, and the system would open a program's as readily.
    if !["http://", "https://"].iter().any(|scheme| address.starts_with(scheme)) {
        return None;
    }
    let mut browser = environment.get("BROWSER").map_or_else(browser_command, Command::new);
    browser.arg(address).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    browser.spawn().ok()
}
