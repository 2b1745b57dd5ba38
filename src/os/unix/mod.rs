//! Linux and macOS.

pub mod account;
pub mod directory;
pub mod files;
pub mod locks;
pub mod paths;
pub mod process;
pub mod signals;
pub mod sockets;
pub mod stdio;
pub mod storage;
pub mod time_zone;

pub use rustix::io::Errno;
