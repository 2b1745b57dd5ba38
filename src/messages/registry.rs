//! Messages for the Registry.

use std::sync::Arc;

use crate::discovery::Discovery;

pub enum RegistryMessage {
    /// The configuration as it now stands.
    Apply(Arc<Discovery>),
    /// The backoff of the named server's failed actor is over.
    Revive(String),
}
