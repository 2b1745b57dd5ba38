//! The sandbox's interpreter, as the installer needs to know it.

use serde::Deserialize;

/// The Python version, architecture and C library that a wheel must be built for.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Platform {
    /// The name of this interpreter's directory in `/packages`.
    pub tag: String,
    pub python: String,
    pub machine: String,
    /// The minor version of glibc, or `None` for musl.
    pub glibc_minor: Option<u32>,
}
