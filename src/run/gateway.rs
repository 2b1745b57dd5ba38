//! All that sandboxed code can reach on the host, for the length of one run.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use indexmap::{IndexMap, IndexSet};
use tokio::sync::{Mutex, Semaphore};

use super::approval::Approvals;
use super::writes::WriteTally;
use crate::audit::RunDetails;
use crate::base::limits::CALLS_IN_FLIGHT;
use crate::base::problem::{Problem, Result};
use crate::base::sync::Lock;
use crate::context::Context;
use crate::directory::Server;
use crate::messages::session::Job;
use crate::messages::upstream::{Link, Purpose};
use crate::request::asking::Asker;
use crate::request::clock::{Clock, Pause};
use crate::request::image::Image;
use crate::request::{Origin, child_span};
use crate::sandbox::frames::{Answer, Refusal, RequestKind};

const PAUSES_FOR_A_SERVER: u32 = 3;
const MOST_NOTES: usize = 20;

pub struct Gateway<'a> {
    pub context: &'a Arc<Context>,
    /// The job's, within the span of the execution.
    pub origin: Origin,
    pub session: &'a str,
    pub clock: Arc<Clock>,
    pub asker: Arc<Asker>,
    pub approvals: Approvals,
    calls_spent: AtomicU64,
    /// For each kind of request, so that helpers do not wait behind slow tools.
    pub slots: [Semaphore; 2],
    pub writes: WriteTally,
    pub details: Lock<RunDetails>,
    pub images: Lock<Vec<Image>>,
    /// Empty when the run may use any server.
    requested: IndexMap<String, Arc<Server>>,
    /// How often each server's start has stopped the clock.
    waited_for: Lock<HashMap<String, u32>>,
    call_orders: Lock<HashMap<String, Arc<Mutex<()>>>>,
    notes: Lock<IndexSet<String>>,
    wants_reset: AtomicBool,
}

impl<'a> Gateway<'a> {
    pub fn new(context: &'a Arc<Context>, job: &'a Job, requested: Vec<Arc<Server>>) -> Self {
        let clock = Arc::new(Clock::new(Duration::from_secs(job.script.timeout_seconds)));
        Self {
            context,
            session: &job.script.session,
            asker: Arc::new(Asker::new(
                job.questions.clone(),
                clock.clone(),
                context.settings.approval_timeout,
            )),
            approvals: Approvals::default(),
            calls_spent: AtomicU64::new(0),
            requested: requested.into_iter().map(|server| (server.name.clone(), server)).collect(),
            origin: job.origin.within(child_span!(job.origin, "execution")),
            clock,
            slots: [(); 2].map(|()| Semaphore::new(CALLS_IN_FLIGHT)),
            writes: WriteTally::default(),
            details: Lock::default(),
            images: Lock::default(),
            waited_for: Lock::default(),
            call_orders: Lock::default(),
            notes: Lock::default(),
            wants_reset: AtomicBool::new(false),
        }
    }

    pub async fn answer(&self, kind: RequestKind, payload: Result<Bytes, String>) -> Answer {
        let payload = payload.map_err(Refusal::Error)?;
        match kind {
            RequestKind::Call => self.call(payload).await,
            RequestKind::Query => self.query(payload).await,
        }
    }

    pub fn may_use(&self, server: &Server) -> bool {
        self.requested.is_empty() || self.requested.contains_key(&server.name)
    }

    pub fn usable_servers(&self) -> Vec<Arc<Server>> {
        self.context
            .directory()
            .servers
            .values()
            .filter(|server| self.may_use(server))
            .cloned()
            .collect()
    }

    /// Any configured server, whether or not this run may use it.
    pub fn find_server(&self, name_or_alias: &str) -> Result<Arc<Server>> {
        let found = self.context.directory().find(name_or_alias);
        found.inspect_err(|_| self.note_broken_configuration())
    }

    pub fn server(&self, name_or_alias: &str) -> Result<Arc<Server>> {
        let server = self.find_server(name_or_alias)?;
        if !self.may_use(&server) {
            let cause = format!("MCP server '{}' is not among this run's `servers`", server.name);
            return Err(
                Problem::new(cause).hint("add it, or leave `servers` out to allow them all")
            );
        }
        Ok(server)
    }

    /// The running server, started if need be.
    pub async fn link(&self, server: &Server, origin: &Origin) -> Result<Link> {
        if let Some(link) = server.link() {
            return Ok(link);
        }
        let _pause = self.pause_for(server);
        server.connect(origin, Purpose::Use).await
    }

    /// The queue of this run's calls that must reach `server` in the order made.
    pub fn call_order(&self, server: &Server) -> Arc<Mutex<()>> {
        self.call_orders.lock().entry(server.name.clone()).or_default().clone()
    }

    /// Returns how many calls the run has now asked to make.
    pub fn spend_a_call(&self) -> u64 {
        self.calls_spent.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Returns the call's number.
    pub fn count_call(&self, tool: String) -> u64 {
        let mut details = self.details.lock();
        details.calls += 1;
        details.tools_used.insert(tool);
        details.calls
    }

    /// Only a few times, or code that retries a failing server would never time out.
    fn pause_for(&self, server: &Server) -> Option<Pause<'_>> {
        let mut waited_for = self.waited_for.lock();
        let pauses = waited_for.entry(server.name.clone()).or_default();
        *pauses += 1;
        (*pauses <= PAUSES_FOR_A_SERVER).then(|| self.clock.pause())
    }

    pub fn note(&self, note: String) {
        let mut notes = self.notes.lock();
        if notes.len() < MOST_NOTES {
            notes.insert(crate::telemetry::secrets::redact(&note).into_owned());
        }
    }

    pub fn take_notes(&self) -> IndexSet<String> {
        std::mem::take(&mut self.notes.lock())
    }

    pub fn request_reset(&self) {
        self.wants_reset.store(true, Ordering::Relaxed);
    }

    pub fn wants_reset(&self) -> bool {
        self.wants_reset.load(Ordering::Relaxed)
    }
}
