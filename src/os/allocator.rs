//! Makes this process give the memory that it has freed back to the system.
#![allow(unsafe_code)]

use std::thread;
use std::time::Duration;

/// How long after a request the trim comes, which also bounds how often a busy bridge trims.
const TRIM_DELAY: Duration = Duration::from_secs(1);

/// Configures glibc to keep little freed memory. By default it raises its mmap and trim thresholds
/// to the largest block freed so far, and then keeps up to 64 MiB. It also keeps an arena for each
/// thread, and lists of small free blocks that it does not join into pages.
pub fn keep_little_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (option, value) in [
        (libc::M_MMAP_THRESHOLD, 1 << 20),
        (libc::M_TRIM_THRESHOLD, 1 << 20),
        (libc::M_ARENA_MAX, 2),
        (libc::M_MXFAST, 0),
    ] {
        // SAFETY: `mallopt` takes no pointers, and is called before any other thread exists.
        unsafe { libc::mallopt(option, value) };
    }
}

/// Starts a thread that gives free memory back to the system shortly after the returned function is
/// called. Calls are cheap, and without them the thread never wakes.
pub fn start_trimmer() -> std::io::Result<impl Fn() + Clone + Send + Sync> {
    let trimmer = thread::Builder::new().spawn(|| {
        loop {
            thread::park();
            thread::sleep(TRIM_DELAY);
            trim();
        }
    })?;
    let trimmer = trimmer.thread().clone();
    Ok(move || trimmer.unpark())
}

/// Returns the free pages that lie between those in use, which glibc never does unasked.
fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` takes no pointers, and takes the allocator's locks itself.
    unsafe {
        libc::malloc_trim(0)
    };
}
