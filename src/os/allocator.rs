//! Makes this process give the memory that it has freed back to the system.
#![allow(unsafe_code)]

/// Left alone, glibc raises both thresholds to fit the largest block freed so far, and then keeps
/// up to 64 MiB of freed memory for good. It also keeps free memory for each thread of the pool.
pub fn keep_little_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (option, value) in [
        (libc::M_MMAP_THRESHOLD, 1 << 20),
        (libc::M_TRIM_THRESHOLD, 1 << 20),
        (libc::M_ARENA_MAX, 2),
    ] {
        // SAFETY: `mallopt` takes no pointers, and is called before any other thread exists.
        unsafe { libc::mallopt(option, value) };
    }
}

/// Also the free pages between those in use, which glibc never returns unasked.
pub fn return_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` takes no pointers, and takes the allocator's locks itself.
    unsafe {
        libc::malloc_trim(0)
    };
}
