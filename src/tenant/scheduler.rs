//! The actor that starts workflows when they are due. Any number of schedulers may share a state
//! folder, since each occurrence is claimed in its owner's database.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use jiff::Timestamp;
use ractor::Actor;

use super::Tenant;
use super::users::{User, UserList};
use crate::actors::{Handled, Ref, Restartable, report_to};
use crate::base::fault;
use crate::base::file_lock::FileLock;
use crate::base::problem::Result;
use crate::base::settings::Settings;
use crate::base::sync::{self, Task};
use crate::consent::policy::Groups;
use crate::run::Storage;
use crate::workflows::WorkflowStore;

/// How often the scheduler looks at the clock and at the signal of changes. It cannot sleep until
/// the next due time, since timers stand still while a laptop sleeps.
const TICK: Duration = Duration::from_secs(1);
/// How often it reads the databases even so, which finds the runs of a process that has died.
const REVIEW_INTERVAL: Duration = Duration::from_secs(30);

/// Gives the tenant of a user of `serve` who is in these groups, and starts it if need be.
pub type Admit = dyn Fn(User, Groups) -> BoxFuture<'static, Result<Arc<Tenant>>> + Send + Sync;

#[derive(Clone)]
pub struct Scheduler {
    /// The tenant whose workflows the commands manage.
    pub own: Arc<Tenant>,
    /// Set under `serve`, whose users' schedules run too.
    pub admit: Option<Arc<Admit>>,
}

pub enum SchedulerMessage {
    /// Something is due, or the schedules may have changed.
    Woken,
    Reviewed(Review),
}

/// What the scheduler knew when it last read the databases.
pub struct Review {
    last_change: Vec<u8>,
    next_due: Option<Timestamp>,
}

pub struct State {
    _step: Task,
    _announcement: Option<FileLock>,
}

impl Restartable for Scheduler {}

impl Actor for Scheduler {
    type Msg = SchedulerMessage;
    type State = State;
    type Arguments = ();

    async fn pre_start(&self, myself: Ref<Self>, (): ()) -> Handled<State> {
        let announced = self.own.storage().workflows.with(|store| store.scheduler.announce()).await;
        announced
            .as_ref()
            .err()
            .inspect(|it| tracing::warn!(target: "bridge:scheduler", "{}", it.cause));
        Ok(State {
            _step: report_to(&myself, self.clone().review()),
            _announcement: announced.ok(),
        })
    }

    async fn handle(&self, myself: Ref<Self>, message: Self::Msg, state: &mut State) -> Handled {
        fault::point("scheduler");
        state._step = match message {
            SchedulerMessage::Woken => report_to(&myself, self.clone().review()),
            SchedulerMessage::Reviewed(review) => report_to(&myself, self.clone().wait(review)),
        };
        Ok(())
    }
}

impl Scheduler {
    async fn last_change(&self) -> Vec<u8> {
        let files = self.own.storage().workflows.scheduler.clone();
        sync::blocking(move || files.last_change()).await.unwrap_or_default()
    }

    async fn wait(self, Review { last_change, next_due }: Review) -> SchedulerMessage {
        let began = Instant::now();
        loop {
            let remaining =
                next_due.and_then(|due| Timestamp::now().duration_until(due).try_into().ok());
            tokio::time::sleep(remaining.unwrap_or(TICK).min(TICK)).await;
            if next_due.is_some_and(|due| due <= Timestamp::now())
                || began.elapsed() >= REVIEW_INTERVAL
                || self.last_change().await != last_change
            {
                return SchedulerMessage::Woken;
            }
        }
    }

    /// Starts all that is due, and finds out when more will be. One user's failure holds up no
    /// other, and is tried again at the next review.
    async fn review(self) -> SchedulerMessage {
        let last_change = self.last_change().await;
        let mut results = vec![(None, self.review_own().await)];
        if let Some(admit) = &self.admit {
            let users = UserList::new(&self.own.settings().paths);
            let listed = users.clone();
            for user in sync::blocking(move || listed.all()).await.unwrap_or_default() {
                results.push((
                    Some(user.name.clone()),
                    self.review_user(user, &users, &**admit).await,
                ));
            }
        }
        let due_times = results.into_iter().filter_map(|(user, result)| {
            result.unwrap_or_else(|problem| {
                tracing::error!(target: "bridge:scheduler", user, "Cannot run schedules: {}", problem.cause);
                None
            })
        });
        SchedulerMessage::Reviewed(Review { last_change, next_due: due_times.min() })
    }

    async fn review_own(&self) -> Result<Option<Timestamp>> {
        match self.own.storage().workflows.with(WorkflowStore::next_due).await? {
            Some(due) if due <= Timestamp::now() => start_due(&self.own).await,
            later => Ok(later),
        }
    }

    /// Reads a user's database without their tenant, which is started only when something is due.
    async fn review_user(
        &self,
        user: User,
        users: &UserList,
        admit: &Admit,
    ) -> Result<Option<Timestamp>> {
        let settings = Settings { paths: users.paths_of(&user), ..self.own.settings().clone() };
        let (users, owner) = (users.clone(), user.clone());
        let store = Storage::new(&settings).workflows;
        let reading = store.with(move |store| {
            let Some(due) = store.next_due()? else { return Ok(None) };
            match users.current_groups(&owner)? {
                Some(groups) => Ok(Some((due, groups))),
                None => store.end_schedules().map(|_| None),
            }
        });
        match reading.await? {
            Some((due, groups)) if due <= Timestamp::now() => {
                start_due(&admit(user, groups).await?).await
            }
            later => Ok(later.map(|(due, _)| due)),
        }
    }
}

/// Starts a tenant's due runs, and returns when more are due.
async fn start_due(tenant: &Arc<Tenant>) -> Result<Option<Timestamp>> {
    let store = &tenant.storage().workflows;
    for invocation in store.with(|store| store.claim_due(Timestamp::now())).await? {
        tenant.start_unattended(invocation, "mcp-bridge scheduler").await;
    }
    store.with(WorkflowStore::next_due).await
}
