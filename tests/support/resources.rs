//! What a bridge holds, as the kernel sees it.

use std::fs;
use std::time::{Duration, Instant};

use super::team::Team;
use super::{Client, eventually, process_status};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Resources {
    /// Zombies included.
    descendants: usize,
    /// Each container has a socket, too.
    pipes_and_sockets: usize,
}

fn descendants(pid: u32) -> usize {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children: String = tasks
        .map(|task| fs::read_to_string(task.path().join("children")).unwrap_or_default())
        .collect();
    children.split_whitespace().map(|child| 1 + descendants(child.parse().unwrap())).sum()
}

pub trait Bridge {
    fn pid(&self) -> u32;

    fn resources(&self) -> Resources {
        let open = fs::read_dir(format!("/proc/{}/fd", self.pid()))
            .unwrap()
            .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        let streams = open.filter(|target| {
            ["pipe:", "socket:"].iter().any(|kind| target.to_string_lossy().starts_with(kind))
        });
        Resources { descendants: descendants(self.pid()), pipes_and_sockets: streams.count() }
    }

    /// What it holds once that has stopped changing, as it does while the spare sandbox starts.
    fn settled_resources(&self) -> Resources {
        let mut last = (self.resources(), Instant::now());
        eventually("the resources settle", || {
            if self.resources() != last.0 {
                last = (self.resources(), Instant::now());
            }
            last.1.elapsed() > Duration::from_secs(2)
        });
        last.0
    }

    /// Anonymous memory in MB, once it has not fallen for longer than idle threads and a trim take.
    fn settled_memory(&self) -> u64 {
        let mut least = (u64::MAX, Instant::now());
        eventually("the memory settles", || {
            let memory = self.memory_megabytes("RssAnon");
            if memory < least.0 {
                least = (memory, Instant::now());
            }
            least.1.elapsed() > Duration::from_secs(3)
        });
        least.0
    }

    #[track_caller]
    fn await_resources(&self, baseline: Resources) {
        let is_within = |now: Resources| {
            now.descendants <= baseline.descendants
                && now.pipes_and_sockets <= baseline.pipes_and_sockets
        };
        eventually(&format!("{:?} is back to {baseline:?}", self.resources()), || {
            is_within(self.resources())
        });
    }

    /// The peak without the binary's own pages, which in a debug build outweigh most data.
    fn peak_data_megabytes(&self) -> u64 {
        self.memory_megabytes("VmHWM").saturating_sub(self.memory_megabytes("RssFile"))
    }

    /// `field` is `VmRSS` for now, or `VmHWM` for the peak.
    fn memory_megabytes(&self, field: &str) -> u64 {
        let size = process_status(self.pid(), field).unwrap();
        size.trim_end_matches(" kB").parse::<u64>().unwrap() * 1024 / 1_000_000
    }
}

impl Bridge for Client {
    fn pid(&self) -> u32 {
        Client::pid(self)
    }
}

impl Bridge for Team<'_> {
    fn pid(&self) -> u32 {
        self.process.0.id()
    }
}
