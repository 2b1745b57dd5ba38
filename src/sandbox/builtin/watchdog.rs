//! Enforces the memory limit over all of the builtin sandbox's processes and temporary files.
//!
//! The watchdog samples often while anything in the sandbox uses the processor. Otherwise it sleeps
//! on a timer that counts the interpreter's processor time, so an idle sandbox costs almost
//! nothing.
#![allow(unsafe_code)]

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use super::root::SCRATCH;

const BUSY_INTERVAL: Duration = Duration::from_millis(20);
/// How often an idle sandbox is still sampled, to catch a process that was started between two
/// ticks of the CPU timer.
const IDLE_INTERVAL: Duration = Duration::from_secs(2);

pub struct Watchdog {
    limit_bytes: u64,
    /// How many processes an idle sandbox has apart from init. The interpreter has the highest ID.
    own_processes: usize,
    /// The timer on the interpreter's processor time, or `None` until the interpreter has started.
    timer: Option<CpuTimer>,
    last_check: Instant,
    is_idle: bool,
}

impl Watchdog {
    pub fn new(limit_bytes: u64, own_processes: usize) -> Self {
        Self { limit_bytes, own_processes, timer: None, last_check: Instant::now(), is_idle: false }
    }

    pub fn wake(&mut self) {
        self.is_idle = false;
    }

    pub fn time_to_next_check(&self) -> Duration {
        let interval = if self.is_idle { IDLE_INTERVAL } else { BUSY_INTERVAL };
        interval.saturating_sub(self.last_check.elapsed())
    }

    /// Measures the sandbox's memory if a check is due, and returns whether it exceeds the limit.
    pub fn is_over_limit(&mut self) -> io::Result<bool> {
        if !self.time_to_next_check().is_zero() {
            return Ok(false);
        }
        let pid_of = |entry: fs::DirEntry| entry.file_name().to_str()?.parse::<i32>().ok();
        let pids = fs::read_dir("/proc")?.flatten().filter_map(pid_of);
        // `/proc` lists process IDs in ascending order, so the interpreter is found by position.
        let pids: Vec<_> = pids.filter(|pid| *pid > 1).collect();
        if let (None, Some(interpreter)) = (&self.timer, pids.get(self.own_processes - 1)) {
            self.timer = CpuTimer::of(*interpreter).ok();
        }
        // The timer fails once the interpreter is gone, which ends the sandbox anyway.
        let was_busy = self.timer.as_mut().is_none_or(|timer| timer.rearm().unwrap_or(true));
        self.is_idle = pids.len() == self.own_processes && !was_busy;
        let processes: Vec<_> =
            pids.iter().map(|pid| PathBuf::from(format!("/proc/{pid}"))).collect();
        self.last_check = Instant::now();
        let scratch_bytes = scratch_bytes()?;
        let exceeds = |measure: fn(&Path) -> u64| {
            scratch_bytes + processes.iter().map(|process| measure(process)).sum::<u64>()
                > self.limit_bytes
        };
        // Resident size counts pages shared after a fork twice. Proportional size does not, but is
        // slow to read, so it is used only to confirm.
        Ok(exceeds(resident_bytes) && exceeds(proportional_bytes))
    }
}

/// A timer that sends SIGALRM as soon as the watched process uses the processor.
struct CpuTimer {
    clock: libc::clockid_t,
    timer: libc::timer_t,
    last_cpu_time: (libc::time_t, libc::c_long),
}

fn check(result: libc::c_int) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

impl CpuTimer {
    fn of(pid: i32) -> io::Result<Self> {
        let (mut clock, mut timer) = (0, std::ptr::null_mut());
        // SAFETY: both calls write only to the locals given; a null event means SIGALRM.
        unsafe {
            check(libc::clock_getcpuclockid(pid, &mut clock))?;
            check(libc::timer_create(clock, std::ptr::null_mut(), &mut timer))?;
        }
        Ok(Self { clock, timer, last_cpu_time: (0, 0) })
    }

    /// Arms the timer again, and returns whether the watched process has run since the last call.
    fn rearm(&mut self) -> io::Result<bool> {
        // SAFETY: all zeros is a valid time, and the clock and the timer are ours.
        let now = unsafe {
            let mut setting: libc::itimerspec = std::mem::zeroed();
            let mut now: libc::timespec = std::mem::zeroed();
            setting.it_value.tv_nsec = 1;
            check(libc::timer_settime(self.timer, 0, &setting, std::ptr::null_mut()))?;
            check(libc::clock_gettime(self.clock, &mut now))?;
            (now.tv_sec, now.tv_nsec)
        };
        Ok(std::mem::replace(&mut self.last_cpu_time, now) != now)
    }
}

fn scratch_bytes() -> io::Result<u64> {
    let used = |path| {
        rustix::fs::statvfs(path).map(|space| (space.f_blocks - space.f_bfree) * space.f_frsize)
    };
    Ok(SCRATCH.into_iter().map(used).sum::<Result<u64, _>>()?)
}

/// Returns a process's memory use. One whose main thread has exited reports none itself, so the
/// figure is then read from its other threads.
fn resident_bytes(process: &Path) -> u64 {
    let of = |task: &Path| {
        sum_fields(&task.join("status"), &["RssAnon:", "RssShmem:", "VmSwap:", "VmPTE:"])
    };
    let threads = || fs::read_dir(process.join("task")).into_iter().flatten().flatten();
    of(process).or_else(|| threads().find_map(|thread| of(&thread.path()))).unwrap_or(0)
}

fn proportional_bytes(process: &Path) -> u64 {
    let shared_out =
        sum_fields(&process.join("smaps_rollup"), &["Pss_Anon:", "Pss_Shmem:", "SwapPss:"]);
    let page_tables = sum_fields(&process.join("status"), &["VmPTE:"]).unwrap_or(0);
    shared_out.map_or_else(|| resident_bytes(process), |bytes| bytes + page_tables)
}

/// Adds up lines such as `RssAnon: 1024 kB` from a `/proc` file, in bytes. Returns `None` if the
/// first of `fields` is missing.
fn sum_fields(path: &Path, fields: &[&str]) -> Option<u64> {
    // The file is read as bytes, because a process can give itself a name that is not UTF-8.
    let content = fs::read(path).ok()?;
    let content = String::from_utf8_lossy(&content);
    let kibibytes = |field: &&str| {
        let value = content.lines().find_map(|line| line.strip_prefix(field))?;
        value.split_whitespace().next()?.parse::<u64>().ok()
    };
    kibibytes(fields.first()?)?;
    Some(fields.iter().filter_map(kibibytes).sum::<u64>() * 1024)
}
