//! What the database needs to know of the system beneath it.

use std::path::Path;

#[cfg(target_os = "linux")]
pub fn is_on_a_network(path: &Path) -> bool {
    /// The magic numbers of NFS, SMB, CIFS, SMB2, Ceph, AFS, 9P and FUSE, which may be remote too.
    const NETWORK_KINDS: [u32; 8] = [
        0x6969,
        0x517b,
        0xff53_4d42,
        0xfe53_4d42,
        0x00c3_6400,
        0x5346_414f,
        0x0102_1997,
        0x6573_5546,
    ];
    rustix::fs::statfs(path).is_ok_and(|about| NETWORK_KINDS.contains(&(about.f_type as u32)))
}

#[cfg(target_os = "macos")]
pub fn is_on_a_network(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|about| about.f_flags & libc::MNT_LOCAL as u32 == 0)
}
