//! Reports which paths in a folder, such as `/projects`, have changed.
//!
//! This uses inotify directly, because the end of a run needs all events so far at once, whereas
//! `notify` delivers them from another thread. On other systems, every update scans the whole
//! folder.

#[cfg(target_os = "linux")]
pub use self::inotify::{Events, Readiness};
#[cfg(not(target_os = "linux"))]
pub use self::unsupported::{Events, Readiness};

#[cfg(target_os = "linux")]
mod inotify {
    use std::collections::{BTreeSet, HashMap};
    use std::ffi::OsStr;
    use std::mem::MaybeUninit;
    use std::os::fd::{AsRawFd, OwnedFd};
    use std::os::unix::ffi::OsStrExt;
    use std::path::{Path, PathBuf};

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use tokio::net::unix::pipe;

    use crate::os::directory::Directory;

    /// The most events handled one by one, which is the kernel's default queue length. Beyond that,
    /// a full scan is cheaper.
    const MOST_EVENTS: usize = 16_384;

    pub struct Events {
        inotify: OwnedFd,
        directories: HashMap<i32, PathBuf>,
    }

    pub struct Readiness(pipe::Receiver);

    impl Readiness {
        /// Waits until there is a new event.
        pub async fn wait(&self) -> std::io::Result<()> {
            self.0.readable().await?;
            // `drain_into` does the reading, so readiness is cleared here for the next wait.
            let _ = self.0.try_io(|| Err::<(), _>(std::io::ErrorKind::WouldBlock.into()));
            Ok(())
        }
    }

    fn warn_of_scanning(error: &rustix::io::Errno, limit: &str) {
        let hint = format!("raise the kernel's fs.inotify.max_user_{limit}");
        tracing::warn!(hint, "Cannot watch a user's /projects, so it is scanned instead: {error}");
    }

    impl Events {
        pub fn new() -> Option<Self> {
            let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
            let inotify = inotify.inspect_err(|error| warn_of_scanning(error, "instances")).ok()?;
            Some(Self { inotify, directories: HashMap::new() })
        }

        pub fn readiness(&self) -> Option<Readiness> {
            let descriptor = self.inotify.try_clone().ok()?;
            pipe::Receiver::from_owned_fd_unchecked(descriptor).ok().map(Readiness)
        }

        pub fn watch(&mut self, directory: &Directory, path: &Path) -> bool {
            let kinds = WatchFlags::CREATE
                | WatchFlags::DELETE
                | WatchFlags::MODIFY
                | WatchFlags::MOVE
                | WatchFlags::ATTRIB;
            let opened = format!("/proc/self/fd/{}", directory.0.as_raw_fd());
            let watch = inotify::add_watch(&self.inotify, opened, kinds);
            let watch = watch.inspect_err(|error| warn_of_scanning(error, "watches"));
            watch.map(|watch| self.directories.insert(watch, path.to_owned())).is_ok()
        }

        pub fn drain_into(&mut self, changed: &mut BTreeSet<PathBuf>) {
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
            for count in 0.. {
                let Ok(event) = reader.next() else { return };
                if event.events().contains(ReadFlags::IGNORED) {
                    self.directories.remove(&event.wd());
                } else if event.events().contains(ReadFlags::QUEUE_OVERFLOW) || count > MOST_EVENTS
                {
                    changed.insert(PathBuf::new());
                    return;
                } else if let Some(directory) = self.directories.get(&event.wd()) {
                    let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
                    changed.insert(name.map_or(directory.clone(), |name| directory.join(name)));
                }
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod unsupported {
    use std::collections::BTreeSet;
    use std::path::{Path, PathBuf};

    use crate::os::directory::Directory;

    pub enum Events {}
    pub enum Readiness {}

    impl Readiness {
        pub async fn wait(&self) -> std::io::Result<()> {
            match *self {}
        }
    }

    impl Events {
        pub fn new() -> Option<Self> {
            None
        }

        pub fn readiness(&self) -> Option<Readiness> {
            match *self {}
        }

        pub fn watch(&mut self, _: &Directory, _: &Path) -> bool {
            match *self {}
        }

        pub fn drain_into(&mut self, _: &mut BTreeSet<PathBuf>) {
            match *self {}
        }
    }
}
