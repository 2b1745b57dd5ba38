//! The sandbox's interpreter, as the installer needs to know it.

use serde::Deserialize;

/// What a wheel has to fit.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Platform {
    /// Names this interpreter's directory in `/packages`.
    pub tag: String,
    pub python: String,
    pub machine: String,
    /// `None` for musl.
    pub glibc_minor: Option<u32>,
}
