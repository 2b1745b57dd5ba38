//! Sends the code to the guest, and serves the guest's requests until the code ends or is stopped.

use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use futures::future::{AbortHandle, abortable, try_join};
use futures::stream::FuturesUnordered;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::Receiver;
use tokio::time::{Instant, interval_at, timeout};
use tokio_util::sync::CancellationToken;

use super::gateway::Gateway;
use super::interrupt::{Interruption, Kill, interrupt_until};
use super::workflow;
use crate::audit::Change;
use crate::base::limits::CALLS_IN_FLIGHT;
use crate::base::problem::Problem;
use crate::files::projects::ProjectsFolder;
use crate::messages::session::Submission;
use crate::messages::session_state::SessionState;
use crate::sandbox::frames::{GuestFrame, HostFrame, Report, RunOrder};
use crate::sandbox::{Exit, Sandbox};

/// Beyond this many unanswered requests, the guest's frames are left unread.
const MOST_OPEN_REQUESTS: usize = 1024;
const HEARTBEAT: Duration = Duration::from_secs(1);
const SHARING_DEADLINE: Duration = Duration::from_secs(5);
const DRAIN_DEADLINE: Duration = Duration::from_secs(5);

pub struct Ending {
    pub interruption: Option<Interruption>,
    /// The guest's report, or how the sandbox ended without one.
    pub report: Result<Report, Exit>,
    pub kill: Option<Kill>,
    pub changes: Vec<Change>,
    /// The line that sums up the changes in granted folders.
    pub file_changes: Option<String>,
}

impl Ending {
    fn new(
        interruption: Option<Interruption>,
        report: Result<Report, Exit>,
        kill: Option<Kill>,
    ) -> Self {
        Self { interruption, report, kill, changes: Vec::new(), file_changes: None }
    }
}

struct Driver<'a> {
    submission: &'a Submission,
    gateway: &'a Gateway<'a>,
    store: &'a ProjectsFolder,
    shutdown: &'a CancellationToken,
    sandbox: &'a Sandbox,
    number: u64,
    frames: Receiver<GuestFrame>,
}

pub async fn drive(
    submission: &Submission,
    gateway: &Gateway<'_>,
    store: &ProjectsFolder,
    shutdown: &CancellationToken,
    session: &mut SessionState,
) -> Ending {
    let server_list = gateway.scope.server_list();
    let has_new_servers =
        session.known_generation.replace(server_list.generation) != Some(server_list.generation);
    let names_by_alias =
        || server_list.servers.values().map(|server| (&*server.alias, &*server.name)).collect();
    let order = RunOrder {
        code: &submission.script.code,
        servers: has_new_servers.then(names_by_alias),
        grants: session.sandbox.latest_grants(),
        workflow: submission.workflow.as_deref().map(workflow::order_for),
    };

    let recording = store.record().await;
    let overflows = store.overflows();
    let (sandbox, number) = (&session.sandbox, session.runs);
    sandbox.recorder.iter().for_each(|it| it.begin_run(&submission.origin.request_id));
    let mut driver = Driver {
        submission,
        gateway,
        store,
        shutdown,
        sandbox,
        number,
        frames: sandbox.attach(number),
    };
    let mut ending = match driver.serve(order).await {
        Ok(report) => Ending::new(None, report, None),
        Err(interruption) => driver.interrupt(interruption).await,
    };
    if ending.report.is_ok()
        && timeout(DRAIN_DEADLINE, sandbox.process.drain(number)).await.is_err()
    {
        gateway.scope.note_fixed(
            "Some output may be missing: the sandbox did not confirm the end of it.".to_owned(),
        );
    }
    if let Some(recorder) = &sandbox.recorder {
        let refusals;
        (ending.file_changes, refusals) = recorder.end_run(ending.report.is_err()).await;
        refusals.into_iter().for_each(|note| gateway.scope.note(note));
    }
    shutdown.run_until_cancelled(sandbox.copies.fetch()).await;
    sandbox.copies.take_notes().into_iter().for_each(|note| gateway.scope.note(note));
    store.update().await;
    if ending.report.is_ok() && recording.shuts_host_out() {
        let _ = timeout(SHARING_DEADLINE, driver.share_files()).await;
        store.update().await;
    }
    if overflows.has_changed().unwrap_or(false) {
        ending.interruption.get_or_insert(Interruption::StoreFull);
    }
    // Trust the guest's report of changes only for `/workspace`. The host observes `/projects`
    // itself.
    let claimed = ending.report.iter_mut().flat_map(|report| report.workspace.drain(..));
    ending.changes = claimed
        .filter(|change| change.path.starts_with("/workspace/"))
        .chain(recording.changes())
        .chain(sandbox.take_folder_changes().await)
        .collect();
    ending
}

impl Driver<'_> {
    /// Serves the guest's requests until the run ends. Returning drops the requests that are still
    /// open, which cancels their tool calls.
    async fn serve(&mut self, order: RunOrder<'_>) -> Result<Result<Report, Exit>, Interruption> {
        let Self { submission, gateway, store, sandbox, number, .. } = *self;
        // Each kind of request has its own limit, so that helper queries do not wait behind slow
        // tools.
        let slots = &[(); 2].map(|()| Semaphore::new(CALLS_IN_FLIGHT));
        let mut requests = FuturesUnordered::new();
        let mut aborts: HashMap<u64, AbortHandle> = HashMap::new();
        let mut overflows = store.overflows();
        let mut stopped = pin!(async {
            tokio::select! {
                biased;
                // Send the code before checking for cancellation. A guest that never got it could
                // not report its end, and would be killed.
                never = async {
                    sandbox.send(HostFrame::Run { number, order }).await;
                    heartbeat(store, submission).await
                } => never,
                () = submission.cancel.cancelled() => Interruption::Cancelled,
                () = gateway.scope.clock.expired() => Interruption::Timeout,
                _ = overflows.changed() => Interruption::StoreFull,
            }
        });
        let mut exited = sandbox.process.wait();
        gateway.scope.clock.start();
        loop {
            tokio::select! {
                biased;
                interruption = &mut stopped => return Err(interruption),
                // Read frames before polling requests, so that a request that is already cancelled
                // never starts.
                Some(frame) = self.frames.recv(), if requests.len() < MOST_OPEN_REQUESTS => match frame {
                    GuestFrame::Request { id, kind, payload } => {
                        let (request, abort) = abortable(async move {
                            let _slot = slots[kind as usize].acquire().await;
                            // The future is large and is moved several times, so it is boxed.
                            let answer = async { Box::pin(gateway.answer(kind, payload?)).await }.await;
                            sandbox.output.observe_answer(&answer);
                            sandbox.send(HostFrame::Answer { id, answer }).await;
                            id
                        });
                        aborts.insert(id, abort);
                        requests.push(request);
                    }
                    GuestFrame::Cancel { id } => aborts.remove(&id).iter().for_each(AbortHandle::abort),
                    GuestFrame::Done { run, report } if run == number => {
                        if !aborts.is_empty() && report.exit_code == 0 {
                            let unfinished = crate::base::text::counted(aborts.len(), "request");
                            gateway.scope.note_fixed(format!("The code ended with {unfinished} unfinished, now cancelled: await tasks and join threads."));
                        }
                        return Ok(Ok(report));
                    }
                    GuestFrame::Done { .. } | GuestFrame::Ready(_) | GuestFrame::Shared | GuestFrame::Bytecode(_) | GuestFrame::Malformed => {
                        gateway.scope.note_fixed("Malformed frames were ignored: the code wrote to the bridge's private descriptor.".to_owned());
                    }
                },
                Some(answered) = requests.next() => {
                    if let Ok(id) = answered {
                        aborts.remove(&id);
                    }
                }
                exit = &mut exited => return Ok(Err(exit)),
            }
        }
    }

    /// Interrupts the code, and kills the sandbox if that does not stop it.
    async fn interrupt(&mut self, interruption: Interruption) -> Ending {
        let (process, shutdown) = (&*self.sandbox.process, self.shutdown);
        let has_stopped = CancellationToken::new();
        let reported = async {
            let report = self.wait_for_report().await;
            has_stopped.cancel();
            Ok(report)
        };
        let (report, kill) = tokio::select! {
            biased;
            () = shutdown.cancelled() => (None, Some(Kill::Shutdown)),
            ended = try_join(reported, interrupt_until(&has_stopped, process)) => match ended {
                Ok((report, ())) => (report, None),
                Err(kill) => (None, Some(kill)),
            },
            _ = process.wait() => (None, None),
        };
        if kill.is_some() {
            process.kill();
        }
        let report = match report {
            Some(report) => Ok(report),
            None => Err(process.wait().await),
        };
        Ending::new(Some(interruption), report, kill)
    }

    async fn wait_for_report(&mut self) -> Option<Report> {
        loop {
            match self.frames.recv().await? {
                GuestFrame::Done { run, report } if run == self.number => return Some(report),
                GuestFrame::Request { id, .. } => {
                    let answer = Err(Problem::new("the run is ending"));
                    self.sandbox.send(HostFrame::Answer { id, answer }).await;
                }
                _ => {}
            }
        }
    }

    async fn share_files(&mut self) {
        self.sandbox.send(HostFrame::Share).await;
        while !matches!(self.frames.recv().await, Some(GuestFrame::Shared) | None) {}
    }
}

/// Tells the client every second that the run is alive, and measures `/projects` in case no file
/// events report its growth.
async fn heartbeat<Never>(store: &ProjectsFolder, submission: &Submission) -> Never {
    let started = Instant::now();
    let mut ticks = interval_at(started + HEARTBEAT, HEARTBEAT);
    loop {
        ticks.tick().await;
        submission.origin.progress.report(format!("Running for {}s", started.elapsed().as_secs()));
        store.update().await;
    }
}
