//! What the database needs to know of the system beneath it.

use std::path::{Component, Path, Prefix};

/// A drive letter that is mapped to a share resolves to the share's own path.
#[allow(clippy::disallowed_methods)]
pub fn is_on_a_network(path: &Path) -> bool {
    let real = path.canonicalize().unwrap_or_default();
    let Some(Component::Prefix(start)) = real.components().next() else { return false };
    matches!(start.kind(), Prefix::UNC(..) | Prefix::VerbatimUNC(..))
}
