//! What the console keeps between requests. Everything else is read afresh for each.

use std::sync::Arc;

use axum::extract::State;
use jiff::Timestamp;

use crate::audit::totals::Totals;
use crate::base::sync::{self, Lock, Task};
use crate::diagnosis::{self, Check, Verdict};
use crate::messages::Address;
use crate::messages::runtime::RuntimeMessage;
use crate::request::Origin;
use crate::sandbox::frames::Platform;
use crate::tenant::Tenant;

pub type Shared = State<Arc<Console>>;

pub struct Console {
    pub tenant: Arc<Tenant>,
    runtime: Address<RuntimeMessage>,
    pub totals: Lock<Totals>,
    /// `None` while it is under way.
    pub examination: Lock<Option<Examination>>,
    examining: Lock<Option<Task>>,
}

#[derive(Clone)]
pub struct Examination {
    pub at: Timestamp,
    pub checks: Vec<Check>,
    /// `None` if no sandbox starts.
    pub platform: Option<Platform>,
}

impl Console {
    pub fn new(tenant: Arc<Tenant>, runtime: Address<RuntimeMessage>) -> Self {
        let (totals, examination, examining) = Default::default();
        Self { tenant, runtime, totals, examination, examining }
    }

    /// As `doctor` does, but with a bare sandbox: a test run would be listed among the user's.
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
            let checks =
                sync::blocking(move || diagnosis::examine(&tenant, &findings, vec![trial])).await;
            *console.examination.lock() = Some(Examination {
                at: Timestamp::now(),
                checks: checks.unwrap_or_default(),
                platform: platform.ok(),
            });
        }));
    }
}
