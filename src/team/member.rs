//! One active user of `serve`: their tenant, their MCP endpoint, and their view of the
//! configuration.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::allowance::Allowance;
use crate::actors::SessionEndReasons;
use crate::base::settings::Settings;
use crate::base::settings::team::TeamSettings;
use crate::base::sync::{self, Lock, Task};
use crate::bridge::{Bridge, View};
use crate::catalog::servers::ServerList;
use crate::config::discovery::Discovery;
use crate::consent::policy::{Groups, Policy, Rules};
use crate::console::Console;
use crate::files::grants::Folders;
use crate::mcp::http::McpService;
use crate::team::identity::{Caller, Credential};
use crate::tenant::Tenant;
use crate::tenant::users::{User, UserList};

const LAST_ANSWERS: Duration = Duration::from_secs(2);

pub struct Member {
    pub tenant: Arc<Tenant>,
    pub endpoint: McpService,
    pub console: Arc<Console>,
    pub allowance: Allowance,
    /// Separate allowances for cancellations and answers, and for console pages, so that a user who
    /// has reached the main limit can still end requests.
    pub allowance_for_replies: Allowance,
    pub allowance_for_pages: Allowance,
    last_busy: Lock<Instant>,
    pub folders: Arc<Folders>,
    rules: Arc<OwnRules>,
    /// The IDs of the tokens that this user has presented since their tenant started.
    tokens: Lock<HashSet<String>>,
    /// Cancelling this token ends the user's open requests and streams.
    pub closing: CancellationToken,
    _following: [Task; 2],
}

struct OwnRules {
    user: User,
    groups: Lock<Groups>,
    everyones: watch::Receiver<Arc<Rules>>,
    own: watch::Sender<Arc<Rules>>,
}

impl OwnRules {
    /// Publishes the user's rules. The caller holds the lock on the groups, so that nobody sees new
    /// groups before their rules are in force.
    fn publish(&self, groups: &Groups) {
        let (everyones, user) = (self.everyones.borrow().clone(), &self.user.name);
        if *groups == Groups::Unknown && everyones.policy().is_some_and(Policy::has_group_sections)
        {
            tracing::warn!(
                target: "bridge:team",
                user,
                hint = "have the provider send the claim, or name it in MCP_BRIDGE_OIDC_GROUPS_CLAIM",
                "A token names no groups, so its user gets the restrictions of every group"
            );
        }
        self.own.send_replace(everyones.for_member(user, groups).into());
    }

    async fn follow(self: Arc<Self>) {
        let mut everyones = self.everyones.clone();
        while everyones.changed().await.is_ok() {
            self.publish(&self.groups.lock());
        }
    }
}

/// Keeps a user's servers up to date. They are derived from the operator's server list and not from
/// the files, so that a shared server exists before the user's list names it.
async fn follow_servers(
    mut operators: watch::Receiver<Arc<ServerList>>,
    secrets_changed: Arc<Notify>,
    settings: Arc<Settings>,
    own: watch::Sender<Option<Arc<Discovery>>>,
) {
    loop {
        let (everyones, settings) =
            (operators.borrow_and_update().discovery.clone(), settings.clone());
        if let Ok(discovery) = sync::blocking(move || everyones.for_member(&settings)).await {
            own.send_replace(Some(discovery.into()));
        }
        tokio::select! {
            changed = operators.changed() => if changed.is_err() { return },
            () = secrets_changed.notified() => {}
        }
    }
}

impl Member {
    pub fn start(
        caller: &Caller,
        settings: Settings,
        team: &TeamSettings,
        bridge: &Bridge,
        operator: &Tenant,
        ends: SessionEndReasons,
    ) -> Self {
        let (user, settings) = (caller.user.clone(), Arc::new(settings));
        let (groups, everyones) = (Lock::new(caller.groups.clone()), operator.follow_rules());
        let rules = Arc::new(OwnRules { user, groups, everyones, own: watch::Sender::default() });
        rules.publish(&caller.groups);
        let (discovery, folders) =
            (watch::Sender::default(), Arc::new(Folders::new(settings.clone())));
        let view = View {
            discovery: discovery.subscribe(),
            rules: rules.own.subscribe(),
            folders: folders.clone(),
            shared_servers: Some(operator.follow_server_list()),
            ends,
        };
        let tenant = Arc::new(bridge.add_tenant_with(settings.clone(), view));
        let console = Console::new(tenant.clone(), bridge.runtime.clone());
        let console = Arc::new(console.in_the_team_of(operator));
        let servers = follow_servers(
            operator.follow_server_list(),
            console.secrets_changed.clone(),
            settings,
            discovery,
        );
        let closing = CancellationToken::new();
        Self {
            endpoint: McpService::new(tenant.clone(), closing.clone()),
            console,
            allowance: Allowance::new(team.requests_per_second),
            allowance_for_replies: Allowance::new(team.requests_per_second),
            allowance_for_pages: Allowance::new(team.requests_per_second),
            last_busy: Lock::new(Instant::now()),
            _following: [sync::spawn(servers), sync::spawn(rules.clone().follow())],
            tokens: Lock::default(),
            tenant,
            folders,
            rules,
            closing,
        }
    }

    pub fn note_request(&self, credential: &Credential) {
        *self.last_busy.lock() = Instant::now();
        if let Credential::Token(id) = credential {
            self.tokens.lock().insert(id.clone());
        }
    }

    /// Updates the user's groups and rules. Call it before handling the request that named the
    /// groups.
    pub fn set_groups(&self, groups: Groups) {
        let mut current = self.rules.groups.lock();
        if *current != groups {
            self.rules.publish(&groups);
            *current = groups;
        }
    }

    /// Whether this user is revoked, or any token that they have presented. What cannot be checked
    /// does not count as revoked. It blocks on file reads.
    pub fn is_revoked(&self, users: &UserList) -> bool {
        let presented = self.tokens.lock().clone();
        if presented.is_empty() {
            return users.current_groups(&self.rules.user) == Ok(None);
        }
        presented.iter().any(|id| users.tokens.is_revoked(id) == Ok(true))
    }

    /// Whether the user has been idle long enough to be removed. That is a little longer than the
    /// session timeout, so that their sessions end first and leave a reason for the next run.
    pub fn is_idle(&self) -> bool {
        if self.allowance.is_in_use() || self.tenant.has_runs() {
            *self.last_busy.lock() = Instant::now();
        }
        let timeout = self.tenant.settings().session_idle_timeout;
        timeout.is_some_and(|timeout| self.last_busy.lock().elapsed() > timeout + LAST_ANSWERS)
    }

    /// Stops the user's tenant. Streams stay open until the runs have reported their interruption.
    pub async fn leave(&self) {
        self.tenant.stop();
        let _ = tokio::time::timeout(LAST_ANSWERS, self.tenant.finish_runs()).await;
        tokio::time::sleep(LAST_ANSWERS / 20).await;
        self.closing.cancel();
    }
}
