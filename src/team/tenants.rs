//! The actor that starts a user's tenant at their first request, and stops it when they are idle or
//! their token is revoked. A user never has two tenants at once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use ractor::{Actor, ActorRef};

use super::identity::Caller;
use super::member::Member;
use crate::actors::{Handled, Ref, Restartable, SessionEndReasons, report_to};
use crate::base::fault;
use crate::base::problem::Result;
use crate::base::settings::team::TeamSettings;
use crate::base::settings::{Principal, Settings};
use crate::base::sync::{self, Task};
use crate::bridge::Bridge;
use crate::messages::{Address, Reply};
use crate::tenant::Tenant;
use crate::tenant::users::{User, UserList};

/// How often revoked tokens and withdrawn folders are checked for, to end the runs that use them.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

type Admission = (Caller, Reply<Arc<Member>>);

pub enum TenantsMessage {
    Admit(Admission),
    List(Reply<Vec<Arc<Member>>>),
    /// The user's tenant has finished starting or draining.
    PhaseEnded(User),
    /// The tenants whose tokens are revoked. Naming their users would not do: a user may have come
    /// back with a new token, and so have a new tenant, since the check began.
    Checked(Vec<Arc<Member>>),
}

#[derive(Clone)]
pub struct Tenants {
    pub address: Address<TenantsMessage>,
    pub bridge: Bridge,
    pub operator: Arc<Tenant>,
    pub settings: Arc<TeamSettings>,
    /// The address at which users reach the bridge.
    pub url: String,
}

enum Phase {
    /// The tenant's configuration and folder grants are being read.
    Starting {
        _start: Task,
    },
    Serving,
    /// The tenant is stopping: its runs are being interrupted and answered.
    Draining {
        _drain: Task,
    },
}

struct Slot {
    member: Arc<Member>,
    phase: Phase,
    /// The requests that wait for this tenant to start or, if it is draining, for its replacement.
    waiters: Vec<Admission>,
}

/// Stops the tenant, so that after a panic of the actor none runs on with nobody to stop it.
impl Drop for Slot {
    fn drop(&mut self) {
        self.member.tenant.stop();
        self.member.closing.cancel();
    }
}

#[derive(Default)]
pub struct State {
    slots: HashMap<User, Slot>,
    /// Why each user's sessions ended. It outlasts an idle tenant, so that a user who returns is
    /// told why their variables are gone.
    end_reasons: HashMap<User, SessionEndReasons>,
    check: Option<Task>,
}

impl Restartable for Tenants {
    fn close(&self) {
        self.address.close();
    }
}

impl Actor for Tenants {
    type Msg = TenantsMessage;
    type State = State;
    type Arguments = ();

    async fn pre_start(&self, myself: Ref<Self>, (): ()) -> Handled<State> {
        self.address.bind(myself);
        Ok(State::default())
    }

    async fn handle(&self, myself: Ref<Self>, message: Self::Msg, state: &mut State) -> Handled {
        fault::point("tenants");
        match message {
            TenantsMessage::Admit(admission) => self.admit(admission, &myself, state),
            TenantsMessage::List(reply) => {
                let _ = reply.send(Ok(state.slots.values().map(|it| it.member.clone()).collect()));
            }
            TenantsMessage::PhaseEnded(user) => {
                let Some(slot) = state.slots.get_mut(&user) else { return Ok(()) };
                let waiters = std::mem::take(&mut slot.waiters);
                if let Phase::Draining { .. } = std::mem::replace(&mut slot.phase, Phase::Serving) {
                    state.slots.remove(&user);
                }
                waiters.into_iter().for_each(|waiter| self.admit(waiter, &myself, state));
            }
            TenantsMessage::Checked(revoked) => {
                state.check = None;
                state.drain_revoked_and_idle(&revoked, &myself);
            }
        }
        if state.check.is_none() && !state.slots.is_empty() {
            let members = state.slots.values().map(|slot| slot.member.clone());
            let checking = check(members.collect(), UserList::new(&self.operator.settings().paths));
            state.check = Some(report_to(&myself, checking));
        }
        Ok(())
    }
}

impl Tenants {
    fn admit(&self, (caller, reply): Admission, myself: &Ref<Self>, state: &mut State) {
        let slot = state.slots.entry(caller.user.clone()).or_insert_with(|| {
            let end_reasons = state.end_reasons.entry(caller.user.clone()).or_default();
            self.start(&caller, end_reasons.clone(), myself)
        });
        if let Phase::Serving = slot.phase {
            slot.member.note_request(&caller.credential);
            let _ = reply.send(Ok(slot.member.clone()));
        } else {
            slot.waiters.retain(|(_, reply)| !reply.is_closed());
            slot.waiters.push((caller, reply));
        }
    }

    fn start(&self, caller: &Caller, end_reasons: SessionEndReasons, myself: &Ref<Self>) -> Slot {
        let Self { bridge, operator, settings: team, url, .. } = self;
        let (user, user_list) = (caller.user.clone(), UserList::new(&operator.settings().paths));
        tracing::info!(target: "bridge:team", user = user.name, "A user has come");
        let principal = Principal::member(&user.name, url, team.admins.contains(&user.name));
        let settings =
            Settings { principal, paths: user_list.paths_of(&user), ..operator.settings().clone() };
        let member = Arc::new(Member::start(caller, settings, team, bridge, operator, end_reasons));
        let (starting, enrolled) = (member.clone(), user.clone());
        sync::spawn_blocking(move || user_list.enrol(&enrolled));
        let start = report_to(myself, async move {
            let _ = tokio::join!(starting.tenant.configured(), starting.folders.catch_up());
            TenantsMessage::PhaseEnded(user)
        });
        Slot { member, phase: Phase::Starting { _start: start }, waiters: Vec::new() }
    }
}

impl State {
    fn drain_revoked_and_idle(
        &mut self,
        revoked: &[Arc<Member>],
        myself: &ActorRef<TenantsMessage>,
    ) {
        for (user, slot) in &mut self.slots {
            let is_revoked = revoked.iter().any(|member| Arc::ptr_eq(member, &slot.member));
            if matches!(slot.phase, Phase::Serving) && (is_revoked || slot.member.is_idle()) {
                tracing::info!(target: "bridge:team", user = user.name, "A user has gone");
                if is_revoked {
                    self.end_reasons.remove(user);
                }
                let (user, member) = (user.clone(), slot.member.clone());
                let drain = report_to(myself, async move {
                    member.leave().await;
                    TenantsMessage::PhaseEnded(user)
                });
                slot.phase = Phase::Draining { _drain: drain };
            }
        }
    }
}

/// Finds the tenants whose users or tokens are revoked, and reloads any folder grants that have changed.
async fn check(members: Vec<Arc<Member>>, users: UserList) -> TenantsMessage {
    tokio::time::sleep(CHECK_INTERVAL).await;
    let checking = sync::blocking(move || {
        let folders = members.iter().map(|member| member.folders.clone());
        let outdated: Vec<_> = folders.filter(|folders| folders.is_outdated()).collect();
        let revoked = members.into_iter().filter(|member| member.is_revoked(&users));
        (outdated, revoked.collect())
    });
    let (outdated, revoked) = checking.await.unwrap_or_default();
    join_all(outdated.iter().map(|folders| folders.catch_up())).await;
    TenantsMessage::Checked(revoked)
}

impl Address<TenantsMessage> {
    /// Returns the caller's [`Member`], starting their tenant and waiting for it if necessary.
    pub async fn admit(&self, caller: &Caller) -> Result<Arc<Member>> {
        self.ask(|reply| TenantsMessage::Admit((caller.clone(), reply))).await
    }

    async fn members(&self) -> Vec<Arc<Member>> {
        self.ask(TenantsMessage::List).await.unwrap_or_default()
    }

    pub async fn finish_runs(&self) {
        while let Some(busy) = self.members().await.into_iter().find(|it| it.tenant.has_runs()) {
            busy.tenant.finish_runs().await;
        }
    }

    pub async fn stop_all(&self) {
        join_all(self.members().await.iter().map(|member| member.leave())).await;
    }
}
