//! The user's folders in the sandbox. `inside` runs on every runtime, as the isolation suite does.

mod commands;
mod exceptions;
mod inside;
mod plans;
mod sessions;
mod undo;

use std::path::Path;

use serde_json::json;

use crate::support::{Client, Home, succeed};

#[track_caller]
pub fn grant(home: &Home, folder: &Path, write: bool) {
    succeed(home.bridge(&["folders", "add"]).arg(folder).args(write.then_some("--write")));
}

/// Homes are in `/tmp`, which the sandbox has too, and so treats in its own way.
pub fn outside_tmp() -> tempfile::TempDir {
    tempfile::tempdir_in("/var/tmp").unwrap()
}

/// A home whose `data` holds `file` and is granted.
fn home_with_data(write: bool) -> Home {
    let home = Home::new();
    home.write("data/file", "from the host");
    grant(&home, &home.path("data"), write);
    home
}

/// A client whose session is in `folder`, and has `failure(action)`, which names an action's error.
fn start_in(home: &Home, folder: &Path) -> Client {
    let mut client = crate::isolation::start(home);
    client.ok(&format!(
        r#"
import errno
from pathlib import Path
os.chdir({})
def failure(action):
    try: action()
    except OSError as error: return errno.errorcode[error.errno]
"#,
        json!(folder)
    ));
    client
}

/// A reply's text up to its line about changed files.
fn printed(reply: &str) -> &str {
    reply.split("\nfiles: ").next().unwrap()
}
