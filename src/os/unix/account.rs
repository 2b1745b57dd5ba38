//! The account that this process runs as.

use rustix::process::{getegid, geteuid, getgroups, getuid};

/// Returns the name by which the system's service manager knows the account.
pub fn identifier() -> std::io::Result<String> {
    Ok(getuid().as_raw().to_string())
}

/// Returns the numbers of the user and the group, on a system that has such numbers.
pub fn ids() -> Option<(u32, u32)> {
    Some((geteuid().as_raw(), getegid().as_raw()))
}

pub fn other_groups() -> Vec<u32> {
    getgroups().unwrap_or_default().iter().map(|group| group.as_raw()).collect()
}
