//! The host's files that a sandbox can reach or produce.

pub mod grants;
pub mod outputs;
pub mod packages;
pub mod projects;
pub mod undo;
