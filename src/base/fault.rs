//! Lets tests make a debug build fail at a chosen point. Release builds have none of this.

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

/// Ends the process as a kill would, on the Nth call, where N is `MCP_BRIDGE_FAULT_EXIT`.
pub fn exit_point() {
    #[cfg(debug_assertions)]
    {
        use std::sync::atomic::{AtomicU32, Ordering};

        static CALLS: AtomicU32 = AtomicU32::new(1);
        let number = CALLS.fetch_add(1, Ordering::Relaxed).to_string();
        if std::env::var("MCP_BRIDGE_FAULT_EXIT") == Ok(number) {
            std::process::exit(137);
        }
    }
}

/// Whether the variable `MCP_BRIDGE_FAULT_<name>` is set.
pub fn is_on(name: &str) -> bool {
    cfg!(debug_assertions) && std::env::var_os(format!("MCP_BRIDGE_FAULT_{name}")).is_some()
}
