//! The state that the console keeps between requests. Everything else is read afresh each time.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Extension;
use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::{Notify, watch};

use super::presence::PagePresence;
use crate::audit::totals::Totals;
use crate::audit::unfinished::Unfinished;
use crate::base::problem::Problem;
use crate::base::request::Origin;
use crate::base::settings::{Paths, Principal};
use crate::base::sync::{self, Lock, Task};
use crate::catalog::servers::ServerList;
use crate::files::packages::Platform;
use crate::messages::Address;
use crate::messages::runtime::RuntimeMessage;
use crate::tenant::Tenant;
use crate::tenant::diagnosis::{self, Check, Verdict};
use crate::tenant::users::UserList;
use crate::upstream::PendingLogin;

pub type Shared = Extension<Arc<Console>>;

pub struct Console {
    pub tenant: Arc<Tenant>,
    runtime: Address<RuntimeMessage>,
    /// Notified when the user saves a secret, so that their servers are defined again.
    pub secrets_changed: Arc<Notify>,
    /// The server name and OAuth login that are waiting for this user's browser to return.
    pub(super) login: Lock<Option<(String, PendingLogin)>>,
    pub(super) totals: Lock<Totals>,
    unfinished: Lock<Unfinished>,
    /// The entry with which each server was last shown as failed, by its name.
    pub(super) failed_entries: Lock<HashMap<String, String>>,
    /// Under `serve`, the operator's servers, whose mistakes an admin may see.
    operators_servers: Option<watch::Receiver<Arc<ServerList>>>,
    /// The results of the latest health checks, or `None` while they are running.
    pub examination: Lock<Option<Examination>>,
    examining: Lock<Option<Task>>,
    pub(super) page: PagePresence,
}

#[derive(Clone)]
pub struct Examination {
    pub at: Timestamp,
    pub checks: Vec<Check>,
    /// The sandbox's Python platform, or `None` if no sandbox could be started.
    pub platform: Option<Platform>,
}

impl Console {
    pub fn new(tenant: Arc<Tenant>, runtime: Address<RuntimeMessage>) -> Self {
        let (secrets_changed, login, totals, unfinished, failed_entries) = Default::default();
        let (operators_servers, examination, examining, page) = Default::default();
        Self {
            tenant,
            runtime,
            secrets_changed,
            login,
            totals,
            unfinished,
            failed_entries,
            operators_servers,
            examination,
            examining,
            page,
        }
    }

    pub fn in_the_team_of(self, operator: &Tenant) -> Self {
        let is_admin = self.principal().may_read_all_users_logs();
        Self { operators_servers: is_admin.then(|| operator.follow_server_list()), ..self }
    }

    /// Returns the mistakes in the configuration that this user may see.
    pub(super) fn broken_entries(&self) -> Vec<Problem> {
        let operators = self.operators_servers.as_ref().map(|it| it.borrow().clone());
        operators.unwrap_or_else(|| self.tenant.server_list()).discovery.diagnostics.clone()
    }

    /// Lists the runs in `logs` that have no end, as stand-ins for their records. It blocks.
    pub(super) fn unfinished_runs(&self, logs: &[(Option<String>, Paths)]) -> Vec<Value> {
        self.unfinished.lock().of(logs.iter().map(|(_, paths)| paths))
    }

    pub(super) fn principal(&self) -> &Principal {
        &self.tenant.settings().principal
    }

    /// Returns the name and paths of each user whose audit files this user may read. It blocks on
    /// file reads.
    pub(super) fn readable_logs(&self) -> Vec<(Option<String>, Paths)> {
        let own = &self.tenant.settings().paths;
        if !self.principal().may_read_all_users_logs() {
            return vec![(self.principal().user_name().map(str::to_owned), own.clone())];
        }
        let user_list = UserList::new(own);
        user_list
            .all()
            .iter()
            .map(|user| (Some(user.name.clone()), user_list.paths_of(user)))
            .collect()
    }

    pub(super) fn examine_once(self: &Arc<Self>) {
        if self.examining.lock().is_none() {
            self.examine();
        }
    }

    /// Runs the checks of `doctor` in the background. It only starts a sandbox and runs no test
    /// code, since that would be listed among the user's runs.
    pub fn examine(self: &Arc<Self>) {
        let console = self.clone();
        *self.examination.lock() = None;
        *self.examining.lock() = Some(sync::spawn(async move {
            let tenant = console.tenant.clone();
            let sandbox = tenant.sandbox(&Origin::background()).await;
            let platform = sandbox.map(|sandbox| sandbox.greeting.platform.clone());
            let trial = match &platform {
                Ok(_) => diagnosis::ok("sandbox", "it starts"),
                Err(problem) => diagnosis::check("sandbox", Verdict::Failed, problem.clone()),
            };
            let findings = console.runtime.ask(RuntimeMessage::Describe).await.unwrap_or_default();
            tenant
                .indexer()
                .recall(&Vec::from_iter(tenant.server_list().servers.values().cloned()))
                .await;
            // A user of `serve` gets only the sandbox check, as the others describe the operator's
            // machine.
            let checks = if console.principal().may_use_host() {
                let model = diagnosis::search_model(tenant.settings()).await.ok();
                let examining = move || diagnosis::examine(&tenant, &findings, vec![trial]);
                sync::blocking(examining)
                    .await
                    .map(|checks| [checks, Vec::from_iter(model)].concat())
            } else {
                Ok(vec![trial])
            };
            *console.examination.lock() = Some(Examination {
                at: Timestamp::now(),
                checks: checks.unwrap_or_default(),
                platform: platform.ok(),
            });
        }));
    }
}
