//! Lets tests make an actor of a debug build panic. Release builds have none of this.

/// Panics once for each time that a file named `actor` is put in `MCP_BRIDGE_FAULT_DIR`.
#[cfg(debug_assertions)]
pub fn point(actor: &str) {
    use std::path::PathBuf;
    use std::sync::LazyLock;

    static DIRECTORY: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| std::env::var_os("MCP_BRIDGE_FAULT_DIR").map(PathBuf::from));
    if DIRECTORY
        .as_ref()
        .is_some_and(|directory| std::fs::remove_file(directory.join(actor)).is_ok())
    {
        panic!("a fault was injected into {actor}");
    }
}

#[cfg(not(debug_assertions))]
pub fn point(_actor: &str) {}
