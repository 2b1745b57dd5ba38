//! What the system knows of a file, apart from its content.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// Undo's logs store these names.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    File,
    Directory,
    Link,
    /// A socket, a FIFO or a device.
    Special,
}

/// Seconds and nanoseconds since 1970.
pub type FileTime = (i64, i64);

#[derive(Debug, Clone, Copy)]
pub struct Status {
    pub kind: Kind,
    pub device: u64,
    pub inode: u64,
    pub links: u64,
    /// The permission bits. On Windows, which has access lists instead, they are all set.
    pub mode: u32,
    /// The user and the group, which are 0 on Windows.
    pub owner: (u32, u32),
    pub size: u64,
    pub accessed: FileTime,
    pub modified: FileTime,
    /// When the content or anything else about the file last changed.
    pub changed: FileTime,
    pub born: Option<SystemTime>,
}
