//! Makes this process give the memory of large messages back to the system.
#![allow(unsafe_code)]

/// Left alone, glibc raises both thresholds to fit the largest block freed so far, and then keeps
/// up to 64 MiB of freed memory for good.
pub fn release_large_blocks() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for threshold in [libc::M_MMAP_THRESHOLD, libc::M_TRIM_THRESHOLD] {
        // SAFETY: `mallopt` takes no pointers, and is called before any other thread exists.
        unsafe { libc::mallopt(threshold, 1 << 20) };
    }
}
