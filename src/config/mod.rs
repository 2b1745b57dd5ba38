//! Clients' configuration files and our own: finding the servers in them, and editing them.

pub mod discovery;
pub mod install;
