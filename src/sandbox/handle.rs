//! A live sandbox, the same whichever runtime made it.

use std::path::PathBuf;
use std::sync::Arc;

use futures::FutureExt;
use tokio::sync::mpsc;

use super::folders::FolderMounts;
use super::frames::{Greeting, GuestFrame, HostFrame};
use super::lease::Lease;
use super::mounts::{Mounted, Mounts};
use super::output::Output;
use super::route::Route;
use super::{Backend, Copies, Exit, KILLED, Launched, Process, StartError};
use crate::audit::Change;
use crate::base::framing::{LineReader, LineWriter};
use crate::base::problem::{Problem, Result};
use crate::base::secrets::Secrets;
use crate::base::sync::{self, Task};
use crate::base::telemetry::metrics;
use crate::files::grants::Grant;
use crate::files::undo::Recorder;

/// A running sandbox. Dropping this handle ends it.
pub struct Sandbox {
    pub runtime: &'static str,
    pub greeting: Greeting,
    pub output: Arc<Output>,
    pub process: Box<dyn Process>,
    pub copies: Copies,
    /// Makes the changes in granted folders reversible. Only a sandbox with such folders has one.
    pub recorder: Option<Arc<Recorder>>,
    pub(super) mounted: Mounted,
    lease: Lease,
    writer: LineWriter,
    route: Route,
    _tasks: (Task, Task<std::io::Result<()>>, Option<Task>),
}

impl Sandbox {
    /// Starts a sandbox, and returns once its interpreter is ready for code.
    pub(super) async fn start(
        backend: &dyn Backend,
        mounts: &Mounts,
        mounted: Mounted,
        folders: &FolderMounts,
    ) -> Result<Self, StartError> {
        let output =
            Arc::new(Output::new(mounts.settings.max_output_chars, Secrets::of(&mounts.settings)));
        let starting = async {
            let Launched { to_guest, from_guest, process, recorder } =
                backend.launch(mounts, folders, output.clone()).await?;
            let mut reader = LineReader::new(from_guest, mounts.requests.clone());
            let Some(GuestFrame::Ready(greeting)) = reader.next().await.map(GuestFrame::parse)
            else {
                return Err(start_failure(&process.wait().await, &output).into());
            };
            let (writer, writing) =
                LineWriter::spawn_with_spool(to_guest, mounts.settings.paths.cache_dir());
            let route = Route::default();
            let routing = sync::spawn(route.clone().serve(reader, writer.clone()));
            // Discard the interpreter's start-up warnings, so that they are not shown as the first
            // run's output.
            process.drain(0).await;
            output.take();
            metrics::sandbox_started(backend.name());
            let (runtime, output) = (backend.name(), output.clone());
            let lease =
                Lease::new(mounts.folders.clone(), &mounted, folders, &greeting.closed_folders);
            Ok(Self {
                runtime,
                greeting,
                output,
                copies: process.copies(),
                process: lease.bind(process),
                mounted,
                lease,
                writer,
                route,
                _tasks: (routing, writing, recorder.clone().map(|it| sync::spawn(it.watch()))),
                recorder,
            })
        };
        let deadline = backend.start_deadline();
        let too_slow =
            |_| Problem::new(format!("the sandbox did not start in {}s", deadline.as_secs()));
        tokio::time::timeout(deadline, starting).await.map_err(too_slow)?
    }

    /// Whether this sandbox was started for the user who owns `mounts`, judging by its `/projects`.
    pub fn is_for(&self, mounts: &Mounts) -> bool {
        self.mounted.own[0].0 == mounts.settings.paths.projects_dir()
    }

    /// Routes the guest's frames to the returned receiver until it is dropped. Requests that arrive
    /// after the run's report are refused instead.
    pub fn attach(&self, run: u64) -> mpsc::Receiver<GuestFrame> {
        self.route.attach(run)
    }

    /// Sends a frame to the guest. If the sandbox is gone, the frame is dropped silently, and
    /// [`Process::wait`] reports the exit.
    pub async fn send(&self, mut frame: HostFrame<'_>) {
        // Errors can quote a server's stderr or URL, so redact them to keep credentials on the
        // host.
        if let HostFrame::Answer { answer: Err(problem), .. } = &mut frame {
            self.output.secrets.redact_problem(problem);
        }
        let _ = self.writer.send(frame.encode()).await;
    }

    /// Kills the sandbox, and returns once its processes are gone.
    pub async fn end(&self) {
        self.process.kill();
        self.process.wait().await;
        if let Some(recorder) = &self.recorder {
            recorder.end_run(true).await;
        }
    }

    pub fn exit(&self) -> Option<Exit> {
        self.process.wait().now_or_never()
    }

    /// Like [`Self::exit`], but first checks whether the user has just withdrawn a folder's grant.
    pub async fn exit_before_a_run(&self) -> Option<Exit> {
        self.lease.why_it_ended().await.map(Exit::Revoked).or_else(|| self.exit())
    }

    /// Returns the user's current grants, which may include folders that this sandbox has not
    /// mounted.
    pub fn latest_grants(&self) -> Vec<Grant> {
        self.lease.latest_grants()
    }

    /// Takes the notes about granted folders that the model should see after a run.
    pub fn take_folder_notes(&self, has_failed: bool) -> Vec<String> {
        self.lease.take_notes(has_failed)
    }

    /// Returns a function that lists the paths which code has touched in granted folders since
    /// their changes were last taken. It can be called while a run has borrowed the sandbox.
    pub fn touched_paths(&self) -> Box<dyn Fn() -> Vec<PathBuf> + Send + Sync> {
        let output = self.output.clone();
        Box::new(move || output.journal.lock().paths())
    }

    /// Takes the changes that code has made in granted folders since the last call.
    pub async fn take_folder_changes(&self) -> Vec<Change> {
        let touched = self.output.journal.lock().take();
        if touched.is_empty() {
            return Vec::new();
        }
        if touched.is_incomplete {
            tracing::warn!("A run changed more files in granted folders than the audit can name");
        }
        sync::blocking(move || touched.changes()).await.unwrap_or_default()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let reason = match self.exit() {
            None | Some(Exit::Code(KILLED) | Exit::Revoked(_)) => "stopped",
            Some(Exit::Code(_)) => "exited",
            Some(Exit::OutOfMemory) => "out_of_memory",
            Some(Exit::Lost(_) | Exit::Removed(_)) => "runtime_lost",
        };
        metrics::sandbox_exited(self.runtime, reason);
    }
}

pub(super) fn start_failure(exit: &Exit, output: &Output) -> Problem {
    let stderr = output.take().stderr;
    match stderr.trim() {
        "" => Problem::new(exit.describe()),
        stderr => Problem::new(crate::base::text::last_chars(stderr, 2000)),
    }
}
