//! Messages for the Registry.

use std::sync::Arc;

use crate::discovery::Discovery;
use crate::request::Origin;

pub enum RegistryMessage {
    /// The configuration as it now stands.
    Apply(Arc<Discovery>, Origin),
    /// The backoff of the named server's failed actor is over.
    Revive(String),
}
