//! The users who are here. One comes with a first request, and goes when idle or revoked.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::member::Member;
use crate::actors::SessionEndReasons;
use crate::base::problem::Result;
use crate::base::settings::team::TeamSettings;
use crate::base::sync::Lock;
use crate::bridge::Bridge;
use crate::os::allocator;
use crate::team::identity::Caller;
use crate::team::identity::tokens::Tokens;
use crate::tenant::Tenant;
use crate::tenant::users::{User, UserList};

/// How soon a revoked token or a withdrawn folder ends what is running.
const ROUND: Duration = Duration::from_millis(250);
/// By then, a user's servers have exited and their actors have stopped.
const CLEARED_AWAY: Duration = Duration::from_secs(3);

pub struct Members {
    pub bridge: Bridge,
    pub operator: Arc<Tenant>,
    pub settings: TeamSettings,
    pub origin: String,
    pub present: Lock<HashMap<User, Arc<Member>>>,
    pub ends: Lock<HashMap<User, SessionEndReasons>>,
}

impl Members {
    pub async fn of(&self, caller: &Caller) -> Result<Arc<Member>> {
        let known = self.present.lock().get(&caller.user).cloned();
        let member = known.unwrap_or_else(|| self.admit(caller));
        member.note_request(&caller.credential);
        member.tenant.configured().await;
        member.folders.catch_up().await?;
        Ok(member)
    }

    fn admit(&self, caller: &Caller) -> Arc<Member> {
        let start = || {
            let (user, user_list) = (caller.user.clone(), UserList::new(self.operator.settings()));
            let settings = self.operator.settings().for_member(
                &user.name,
                user_list.folder_of(&user),
                &self.origin,
            );
            tracing::info!(target: "bridge:team", user = user.name, "A user has come");
            let ends = self.ends.lock().entry(user.clone()).or_default().clone();
            tokio::task::spawn_blocking(move || user_list.enrol(&user));
            Arc::new(Member::start(
                caller,
                settings,
                &self.settings,
                &self.bridge,
                &self.operator,
                ends,
            ))
        };
        self.present.lock().entry(caller.user.clone()).or_insert_with(start).clone()
    }

    fn all(&self) -> Vec<Arc<Member>> {
        self.present.lock().values().cloned().collect()
    }

    /// For ever.
    pub async fn make_rounds(&self) {
        let tokens = Tokens::new(self.operator.settings());
        loop {
            tokio::time::sleep(ROUND).await;
            let goes =
                |_: &User, member: &mut Arc<Member>| member.is_revoked(&tokens) || member.is_idle();
            for (user, member) in self.present.lock().extract_if(goes) {
                tracing::info!(target: "bridge:team", user = user.name, "A user has gone");
                if member.is_revoked(&tokens) {
                    self.ends.lock().remove(&user);
                }
                tokio::spawn(see_out(member));
            }
            join_all(self.all().iter().map(|member| member.folders.catch_up())).await;
        }
    }

    pub async fn finish_runs(&self) {
        while let Some(busy) = self.all().into_iter().find(|member| member.tenant.has_runs()) {
            busy.tenant.finish_runs().await;
        }
    }

    pub async fn dismiss(&self) {
        join_all(self.all().iter().map(|member| member.leave())).await;
    }
}

async fn see_out(member: Arc<Member>) {
    member.leave().await;
    drop(member);
    tokio::time::sleep(CLEARED_AWAY).await;
    allocator::return_free_memory();
}
