//! Opens an address in the user's browser.

use std::process::Stdio;

use tokio::process::{Child, Command};

use crate::base::settings::Environment;
use crate::os::process::browser_command;

/// `None` if the program for that cannot be started. It goes on when the result is dropped.
pub fn open(address: &str, environment: &Environment) -> Option<Child> {
    let mut browser = environment.get("BROWSER").map_or_else(browser_command, Command::new);
    browser.arg(address).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    browser.spawn().ok()
}
