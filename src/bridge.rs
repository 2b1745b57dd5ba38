//! What one process shares among its users: the configuration and the sandbox runtime.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::actors::{
    Audit, Child, ConfigWatcher, Registry, Runtime, SessionEndReasons, Sessions, Supervisor,
};
use crate::base::framing::Budget;
use crate::base::process::Reaper;
use crate::base::settings::Settings;
use crate::catalog::embedding::Embedder;
use crate::catalog::servers::ServerList;
use crate::catalog::servers::indexer::Indexer;
use crate::catalog::servers::learner::Learner;
use crate::config::discovery::Discovery;
use crate::consent::policy::Rules;
use crate::files::grants::Folders;
use crate::files::projects::ProjectsFolder;
use crate::messages::Address;
use crate::messages::runtime::RuntimeMessage;
use crate::run::{Runner, Sandboxes, Storage, ToolAccess};
use crate::sandbox::{Host, Mounts};
use crate::tenant::disk_usage::retention;
use crate::tenant::scheduler::{Admit, Scheduler};
use crate::tenant::{Jobs, Tenant};
use crate::upstream::Connector;
use crate::upstream::roots::Roots;

/// How long a tenant's actors get to stop. The Runtime gets twice as long, since it removes
/// containers after their sessions have ended.
const STOP_DEADLINE: Duration = Duration::from_millis(1200);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    Server,
    OneRun,
    /// A short command that prints its own problems, so that the log need not repeat them on
    /// stderr.
    Listing,
    /// The console, which is as quiet as a listing but keeps running and follows configuration
    /// changes.
    Console,
    /// The `scheduler` command, which is idle nearly all the time.
    Scheduler,
    /// The `serve` command, which runs for many users.
    Team,
}

/// One user's view of the configuration, with which their tenant is started.
#[derive(Clone)]
pub struct View {
    pub discovery: watch::Receiver<Option<Arc<Discovery>>>,
    pub rules: watch::Receiver<Arc<Rules>>,
    pub folders: Arc<Folders>,
    /// For a user of `serve`, the operator's server list, which has the shared servers.
    pub shared_servers: Option<watch::Receiver<Arc<ServerList>>>,
    /// Why sessions ended. For a user of `serve` this outlasts the tenant, so that a user who
    /// returns is told why their variables are gone.
    pub ends: SessionEndReasons,
}

#[derive(Clone)]
pub struct Bridge {
    pub runtime: Address<RuntimeMessage>,
    is_long_lived: bool,
    view: View,
    embedder: Arc<Embedder>,
    reaper: Reaper,
    /// The tasks that must end before the process exits, such as the actor trees.
    tasks: TaskTracker,
    shutdown: CancellationToken,
}

impl Bridge {
    /// Starts the shared actors. No sandbox runtime is touched and no MCP server is started yet.
    pub fn start(settings: Arc<Settings>, lifetime: Lifetime) -> Self {
        let (is_long_lived, shutdown) =
            (!matches!(lifetime, Lifetime::OneRun | Lifetime::Listing), CancellationToken::new());
        let no_policy = Rules { read_only_mode: settings.read_only, ..Rules::default() };
        let (discovery, rules) = (watch::Sender::default(), watch::Sender::new(no_policy.into()));
        let folders = Arc::new(Folders::new(settings.clone()));
        let bridge = Self {
            runtime: Address::new("sandbox runtime"),
            is_long_lived,
            view: View {
                discovery: discovery.subscribe(),
                rules: rules.subscribe(),
                folders: folders.clone(),
                shared_servers: None,
                ends: SessionEndReasons::default(),
            },
            embedder: Arc::new(Embedder::new(&settings, is_long_lived)),
            reaper: Reaper::default(),
            tasks: TaskTracker::new(),
            shutdown: shutdown.clone(),
        };
        if matches!(lifetime, Lifetime::Server | Lifetime::Scheduler | Lifetime::Team) {
            let enforcing = retention::enforce(settings.clone());
            bridge.tasks.spawn(shutdown.clone().run_until_cancelled_owned(enforcing));
        }
        let reaper = bridge.reaper.clone();
        let host = Host {
            settings: settings.clone(),
            reaper,
            is_long_lived,
            started_machine: Arc::default(),
            chosen_runtime: Arc::default(),
        };
        // `serve` keeps no spare sandbox: a spare has one user's folders mounted, and the next
        // session is seldom that user's. A scheduler's runs each have folders of their own.
        let keeps_a_spare = matches!(lifetime, Lifetime::Server | Lifetime::Console);
        let runtime = Runtime { address: bridge.runtime.clone(), host, keeps_a_spare, shutdown };
        let database = Storage::new(&settings).database;
        let watcher =
            ConfigWatcher { settings, is_long_lived, discovery, rules, folders, database };
        let children = [Child::new("Runtime", runtime), Child::new("ConfigWatcher", watcher)];
        bridge.supervise(children.into(), 2 * STOP_DEADLINE, &bridge.shutdown);
        bridge
    }

    /// Starts one user's actors, which keep their data in the state folder that `settings` names.
    pub fn add_tenant(&self, settings: Arc<Settings>) -> Tenant {
        self.add_tenant_with(settings, self.view.clone())
    }

    pub fn add_tenant_with(&self, settings: Arc<Settings>, view: View) -> Tenant {
        let (budget, shutdown) = (Budget::default(), self.shutdown.child_token());
        let (roots, audit) = (Roots::default(), Audit::new(settings.clone()));
        let connector = Connector {
            settings: settings.clone(),
            reaper: self.reaper.clone(),
            results: budget.results.clone(),
            roots: roots.clone(),
        };
        let storage = Storage::new(&settings);
        let registry =
            Registry::new(view.discovery, view.shared_servers, connector, storage.database.clone());
        let store =
            Arc::new(ProjectsFolder::new(settings.paths.projects_dir(), settings.max_store_bytes));
        let jobs = Jobs::new(storage.jobs.clone(), self.tasks.clone(), shutdown.clone());
        let changes = storage.tool_changes.clone();
        let tools = ToolAccess {
            server_list: registry.server_list(),
            rules: view.rules,
            indexer: Indexer::new(&settings, changes, self.is_long_lived, self.embedder.clone()),
            learner: Learner::new(&settings, self.tasks.clone(), shutdown.clone()),
            results: budget.results,
        };
        let sandboxes = Sandboxes {
            runtime: self.runtime.clone(),
            mounts: Mounts { settings, store, folders: view.folders, requests: budget.requests },
            reaper: self.reaper.clone(),
        };
        let runner =
            Arc::new(Runner::new(sandboxes, tools, storage, audit.queue.clone(), shutdown.clone()));
        let sessions = Sessions::new(runner.clone(), view.ends);
        let tenant = Tenant::new(runner, roots, jobs.clone(), sessions.address.clone());
        let children = [
            Child::new("Audit", audit),
            Child::new("Registry", registry),
            Child::new("Jobs", jobs),
            Child::new("Sessions", sessions),
        ];
        self.supervise(children.into(), STOP_DEADLINE, &shutdown);
        tenant
    }

    /// Runs the schedules of `own`, and of the users that `admit` lets in, until the result is
    /// dropped.
    pub fn start_scheduler(&self, own: Arc<Tenant>, admit: Option<Arc<Admit>>) -> DropGuard {
        let stopped = self.shutdown.child_token();
        let children = [Child::new("Scheduler", Scheduler { own, admit })];
        self.supervise(children.into(), STOP_DEADLINE, &stopped);
        stopped.drop_guard()
    }

    fn supervise(
        &self,
        children: Arc<[Child]>,
        stop_deadline: Duration,
        shutdown: &CancellationToken,
    ) {
        self.tasks.spawn(Supervisor { children, stop_deadline }.keep_running(shutdown.clone()));
    }

    /// Cancels all runs, and returns once the sandboxes and servers have stopped.
    pub async fn stop(&self) {
        self.shutdown.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}
