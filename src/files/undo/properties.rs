//! The property checks for undo, which `crate::properties` runs.

use std::path::{Component, Path};

use super::changes;
use super::tree::{Spot, TOP, Tree};

/// Checks that a damaged log is refused, or else names no path outside the folders that it lists.
pub fn check_log(bytes: &[u8]) {
    let mut tree = Tree::default();
    // The first line is the log's header.
    for line in bytes.split(|byte| *byte == b'\n').skip(1) {
        match serde_json::from_slice(line) {
            Ok(event) if tree.accepts(&event) => tree.apply(event),
            _ => break,
        }
    }
    changes::summary(&tree, Path::new("/home/user"));
    let spots = tree.nodes.iter().flat_map(|node| [&node.origin, &node.place]).flatten();
    for Spot(_, name) in spots.filter(|Spot(parent, _)| *parent != TOP) {
        let parts = Vec::from_iter(Path::new(&name.0).components());
        assert!(matches!(parts[..], [Component::Normal(_)]), "{name:?}");
    }
    for id in 0..tree.nodes.len() {
        let _ = (tree.path_before(id), tree.path_after(id), tree.remaining_name(id));
    }
}
