//! Opens an address in the user's browser.

use std::process::Stdio;

use tokio::process::{Child, Command};

use crate::base::settings::Environment;
use crate::os::process::browser_command;

/// Returns `None` if `address` is no web address, or the browser cannot be started. The browser
/// keeps running when the result is dropped.
pub fn open(address: &str, environment: &Environment) -> Option<Child> {
    // A server chooses the address of its login, and for a `file:` address the system would start a
    // program.
    if !["http://", "https://"].iter().any(|scheme| address.starts_with(scheme)) {
        return None;
    }
    let mut browser = environment.get("BROWSER").map_or_else(browser_command, Command::new);
    browser.arg(address).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    browser.spawn().ok()
}
