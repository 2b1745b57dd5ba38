//! The state that the console keeps between requests. Everything else is read afresh each time.

use std::sync::Arc;

use axum::Extension;
use jiff::Timestamp;
use tokio::sync::Notify;

use super::presence::PagePresence;
use crate::audit::totals::Totals;
use crate::base::request::Origin;
use crate::base::settings::Settings;
use crate::base::sync::{self, Lock, Task};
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
    /// The user's state as a member of a team. It is `None` except under `serve`.
    pub membership: Option<Membership>,
    pub totals: Lock<Totals>,
    /// The results of the latest health checks, or `None` while they are running.
    pub examination: Lock<Option<Examination>>,
    examining: Lock<Option<Task>>,
    pub(super) page: PagePresence,
}

pub struct Membership {
    is_admin: bool,
    pub secrets_changed: Arc<Notify>,
    /// The server name and OAuth login that are waiting for this user's browser to return.
    pub(super) login: Lock<Option<(String, PendingLogin)>>,
}

impl Membership {
    pub fn new(is_admin: bool) -> Self {
        Self { is_admin, secrets_changed: Arc::default(), login: Lock::default() }
    }
}

#[derive(Clone)]
pub struct Examination {
    pub at: Timestamp,
    pub checks: Vec<Check>,
    /// The sandbox's Python platform, or `None` if no sandbox could be started.
    pub platform: Option<Platform>,
}

impl Console {
    pub fn new(
        tenant: Arc<Tenant>,
        runtime: Address<RuntimeMessage>,
        membership: Option<Membership>,
    ) -> Self {
        let (totals, examination, examining, page) = Default::default();
        Self { tenant, runtime, membership, totals, examination, examining, page }
    }

    pub(super) fn is_admin(&self) -> bool {
        self.membership.as_ref().is_some_and(|membership| membership.is_admin)
    }

    /// Returns the settings of each user whose audit files this user may read. It blocks on file
    /// reads.
    pub(super) fn readable_logs(&self) -> Vec<Settings> {
        let own = self.tenant.settings();
        if !self.is_admin() {
            return vec![own.clone()];
        }
        let user_list = UserList::new(own);
        user_list
            .all()
            .iter()
            .map(|user| own.for_member(&user.name, user_list.folder_of(user), ""))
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
                .recall(&Vec::from_iter(tenant.directory().servers.values().cloned()))
                .await;
            // A user of `serve` gets only the sandbox check, as the others describe the operator's
            // machine.
            let checks = match console.membership {
                Some(_) => Ok(vec![trial]),
                None => {
                    sync::blocking(move || diagnosis::examine(&tenant, &findings, vec![trial]))
                        .await
                }
            };
            *console.examination.lock() = Some(Examination {
                at: Timestamp::now(),
                checks: checks.unwrap_or_default(),
                platform: platform.ok(),
            });
        }));
    }
}
