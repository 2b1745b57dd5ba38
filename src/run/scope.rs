//! The context that all parts of one run share: its servers, its clock, its way to ask the user,
//! and its notes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use tokio::sync::watch;

use crate::base::problem::{Problem, ProblemKind, Result};
use crate::base::request::asking::Asker;
use crate::base::request::clock::{Clock, Pause};
use crate::base::request::{Origin, child_span};
use crate::base::settings::Settings;
use crate::base::sync::Lock;
use crate::catalog::servers::{Server, ServerList};
use crate::messages::session::Submission;
use crate::messages::upstream::{Link, Purpose};
use crate::workflows::Invocation;

const PAUSES_FOR_A_SERVER: u32 = 3;
const MOST_NOTES: usize = 20;

pub struct Scope<'a> {
    /// The request's origin, within the span of this execution.
    pub origin: Origin,
    pub submission: &'a Submission,
    pub settings: &'a Settings,
    pub clock: Arc<Clock>,
    pub asker: Arc<Asker>,
    server_list: &'a watch::Receiver<Arc<ServerList>>,
    /// The servers that the run's `servers` argument names. If it is empty, any server may be used.
    requested: &'a [String],
    /// How often the run's clock has been paused to wait for each server to start.
    waited_for: Lock<HashMap<String, u32>>,
    /// Each note, with whether it may quote something from the session.
    notes: Lock<IndexMap<String, bool>>,
}

impl<'a> Scope<'a> {
    pub fn new(
        submission: &'a Submission,
        requested: &'a [String],
        server_list: &'a watch::Receiver<Arc<ServerList>>,
        settings: &'a Settings,
    ) -> Self {
        let clock = Arc::new(Clock::new(Duration::from_secs(submission.script.timeout_seconds)));
        Self {
            origin: submission.origin.within(child_span!(submission.origin, "execution")),
            submission,
            settings,
            asker: Arc::new(Asker::new(
                submission.questions.clone(),
                clock.clone(),
                settings.approval_timeout,
            )),
            clock,
            server_list,
            requested,
            waited_for: Lock::default(),
            notes: Lock::default(),
        }
    }

    /// Returns the workflow whose run this is, if any.
    pub fn workflow(&self) -> Option<&'a Arc<Invocation>> {
        self.submission.workflow.as_ref()
    }

    pub fn server_list(&self) -> Arc<ServerList> {
        self.server_list.borrow().clone()
    }

    pub fn may_use(&self, server: &Server) -> bool {
        self.requested.is_empty() || self.requested.contains(&server.name)
    }

    pub fn usable_servers(&self) -> Vec<Arc<Server>> {
        self.server_list().servers.values().filter(|server| self.may_use(server)).cloned().collect()
    }

    /// Finds a configured server, whether or not this run may use it.
    pub fn find_server(&self, name_or_alias: &str) -> Result<Arc<Server>> {
        self.server_list().find(name_or_alias).inspect_err(|_| self.note_broken_configuration())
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

    /// Returns a connection to `server`, starting it if it is not running.
    pub async fn link(&self, server: &Server) -> Result<Link> {
        if let Some(link) = server.status().link() {
            return Ok(link);
        }
        let _pause = self.pause_for(server);
        let connected = server.connect(&self.origin, Purpose::Use).await;
        connected.map_err(|problem| problem.of_kind(ProblemKind::NotSent))
    }

    /// Pauses the run's clock while a server starts. It does so only a few times for each server,
    /// or code that retries a failing server would never time out.
    fn pause_for(&self, server: &Server) -> Option<Pause<'_>> {
        let mut waited_for = self.waited_for.lock();
        let pauses = waited_for.entry(server.name.clone()).or_default();
        *pauses += 1;
        (*pauses <= PAUSES_FOR_A_SERVER).then(|| self.clock.pause())
    }

    pub fn note(&self, note: String) {
        self.add_note(note, true);
    }

    /// Adds a note that quotes no result and no argument, so that the guard need not check it.
    pub fn note_fixed(&self, note: String) {
        self.add_note(note, false);
    }

    fn add_note(&self, note: String, may_quote: bool) {
        let mut notes = self.notes.lock();
        if notes.len() < MOST_NOTES {
            notes.entry(note).or_insert(may_quote);
        }
    }

    pub fn notes(&self) -> Vec<String> {
        self.notes.lock().keys().cloned().collect()
    }

    pub fn is_fixed_note(&self, note: &str) -> bool {
        self.notes.lock().get(note) == Some(&false)
    }

    pub fn how_to_approve(&self, id: &str) -> String {
        match self.settings.principal.console_page(&format!("/approvals/{id}")) {
            Some(page) => format!("have the user open {page}"),
            None => {
                format!("have the user run `mcp-bridge approve {id}` or open `mcp-bridge console`")
            }
        }
    }

    /// Adds a note if part of the configuration is unreadable. It omits the details, which can
    /// quote a configuration file and so are for the user alone.
    pub fn note_broken_configuration(&self) {
        if !self.server_list().discovery.diagnostics.is_empty() {
            let note = "Part of the configuration cannot be read, so a server may be missing. \
                    The user can see why with `mcp-bridge servers`.";
            self.note_fixed(note.to_owned());
        }
    }
}
