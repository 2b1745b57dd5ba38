//! How a server is doing. That is what the user's clients have found, which need not be what the
//! console would find with the variables of its own shell.

use std::sync::Arc;

use maud::{Markup, html};

use super::parts::{self, Tone, badge};
use super::state::Console;
use crate::base::problem::{Problem, ProblemKind};
use crate::base::request::Origin;
use crate::catalog::servers::Server;
use crate::catalog::servers::health::{Health, HealthRecord};
use crate::config::discovery::Endpoint;
use crate::messages::upstream::Purpose;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unusable,
    Starting,
    Failed,
    Running,
    Idle,
    NotStarted,
}

pub struct Condition {
    state: State,
    pub health: Health,
    /// Why the server cannot be used at present, if it cannot.
    pub obstacle: Option<Problem>,
    /// The variables without which the console cannot start it, though a client may.
    lacking: Vec<String>,
    /// Whether the failure is that of a client's bridge that is still running.
    fails_in_a_client: bool,
}

/// Starts a server to check it. It does not wait, since a start can take a minute and the page
/// shows the progress.
pub fn check(server: Arc<Server>) {
    tokio::spawn(
        async move { server.connect(&Origin::background(), Purpose::Index).await.is_ok() },
    );
}

impl Condition {
    /// It blocks. A server that was shown as failed is checked once its entry has been edited.
    pub fn of(server: &Arc<Server>, console: &Console) -> Self {
        let (definition, settings) = (server.definition(), console.tenant.settings());
        let record = HealthRecord::of(&definition, &console.tenant.storage().database, settings);
        let (health, is_starting) = (record.read(), server.status().is_starting());
        let unusable = match &definition.launch.endpoint {
            Endpoint::Unusable(problem) if console.principal().may_use_host() => {
                Some(problem.for_the_user())
            }
            Endpoint::Unusable(problem) => Some(problem.clone()),
            _ => None,
        };
        let lacks_variables = settings.is_a_command
            && matches!(&definition.launch.endpoint, Endpoint::Unusable(it) if it.kind == ProblemKind::UnsetVariable);
        let lacking =
            Vec::from_iter(definition.unset_variables.iter().filter(|_| lacks_variables).cloned());
        let fails_in_a_client = record.fails_elsewhere(&health);
        // A command's failure for want of the same variables says nothing of a client.
        let is_failing = health.is_failing && (lacking.is_empty() || health.failed_in.is_some());
        let state = match () {
            () if unusable.is_some() && lacking.is_empty() => State::Unusable,
            () if fails_in_a_client => State::Failed,
            () if is_starting => State::Starting,
            () if record.is_running() || server.status().link().is_some() => State::Running,
            () if is_failing => State::Failed,
            () if health.started_at.is_some() => State::Idle,
            () => State::NotStarted,
        };
        let obstacle = match state {
            State::Unusable => unusable,
            State::Failed => health.failure.clone().map(|(_, problem)| problem),
            _ => None,
        };
        let earlier = match state {
            State::Failed | State::Unusable => console
                .failed_entries
                .lock()
                .insert(server.name.clone(), definition.entry_digest.clone()),
            _ => console.failed_entries.lock().remove(&server.name),
        };
        if state == State::NotStarted && lacking.is_empty() && earlier.is_some() {
            check(server.clone());
        }
        Self { state, health, obstacle, lacking, fails_in_a_client }
    }

    pub fn can_be_checked(&self) -> bool {
        self.lacking.is_empty() && self.state != State::Unusable
    }

    pub fn badge(&self) -> Markup {
        match self.state {
            State::Unusable => badge(Tone::Warning, "Unusable"),
            State::Starting => badge(Tone::Busy, "Starting"),
            State::Failed => badge(Tone::Bad, "Failed"),
            State::Running => badge(Tone::Good, "Running"),
            State::Idle => badge(Tone::Quiet, "Idle"),
            State::NotStarted => badge(Tone::Quiet, "Not started"),
        }
    }

    /// Renders the present obstacle or else the last error, with when and where it was met.
    pub fn details(&self) -> Markup {
        let Health { started_at, failure, failed_in, .. } = &self.health;
        html! {
            @if !self.lacking.is_empty() {
                p.notice { "The console was started without " code { (parts::shown(&self.lacking.join(", "))) } ", so it cannot check this server. The state is what your client has found." }
            }
            @match (self.state, failure) {
                (State::Failed, Some((time, problem))) => {
                    h2 { "Failed " @if failed_in.is_some() { "for a client, " } @else { "in a check, " } (parts::time(*time)) }
                    (parts::problem(problem))
                    @if let Some(start) = started_at.filter(|start| self.fails_in_a_client && start > time) {
                        p.notice { "It has started elsewhere since, " (parts::time(start)) ". That client tries again at its next call; if it still fails, it has other variables or another PATH." }
                    }
                }
                (State::Unusable, _) => { @if let Some(problem) = &self.obstacle { (parts::problem(problem)) } }
                (_, Some((time, problem))) if !self.health.is_failing => {
                    details.past { summary { "An earlier error, " (parts::time(*time)) ". It has started since." } p.notice.lines { (parts::sentence(&problem.cause)) } }
                }
                _ => {}
            }
        }
    }
}
