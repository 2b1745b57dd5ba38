//! What every actor is given: the settings, the other actors' addresses and the shared resources.

use std::sync::Arc;

use indexmap::IndexMap;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::audit::Audit;
use crate::base::sync::Lock;
use crate::directory::Directory;
use crate::directory::indexer::Indexer;
use crate::discovery::Discovery;
use crate::messages::Address;
use crate::messages::audit::AuditMessage;
use crate::messages::registry::RegistryMessage;
use crate::messages::runtime::RuntimeMessage;
use crate::messages::sessions::SessionsMessage;
use crate::plan::Plans;
use crate::policy::Rules;
use crate::process::Reaper;
use crate::settings::Settings;
use crate::store::Store;
use crate::upstream::roots::Roots;
use crate::wire::Budget;

pub struct Context {
    pub settings: Arc<Settings>,
    /// Whether more runs may follow, so that a spare sandbox and file watches are worth having.
    pub is_long_lived: bool,
    pub audit: Arc<Audit>,
    pub audit_writer: Address<AuditMessage>,
    pub runtime: Address<RuntimeMessage>,
    pub sessions: Address<SessionsMessage>,
    pub registry: Address<RegistryMessage>,
    /// Written by the Registry alone.
    pub directory: watch::Sender<Arc<Directory>>,
    /// Written by the ConfigWatcher alone.
    pub rules: Lock<Arc<Rules>>,
    /// The ConfigWatcher's latest, from which a restarted Registry catches up.
    pub discovery: Lock<Option<Arc<Discovery>>>,
    /// Why sessions ended, by name, until their next run is told.
    pub session_ends: Lock<IndexMap<String, String>>,
    pub plans: Plans,
    pub indexer: Indexer,
    pub roots: Roots,
    pub store: Arc<Store>,
    pub budget: Budget,
    pub reaper: Reaper,
    pub shutdown: CancellationToken,
}

impl Context {
    pub fn new(settings: Arc<Settings>, is_long_lived: bool) -> Self {
        let audit_writer = Address::new("audit writer");
        let waker = audit_writer.clone();
        Self {
            audit: Arc::new(Audit::new(move |wake| waker.tell(AuditMessage::Wake(wake)))),
            audit_writer,
            is_long_lived,
            runtime: Address::new("sandbox runtime"),
            sessions: Address::new("session manager"),
            registry: Address::new("server registry"),
            directory: watch::Sender::default(),
            rules: Lock::new(Arc::new(Rules { file: None, read_only_mode: settings.read_only })),
            discovery: Lock::default(),
            session_ends: Lock::default(),
            plans: Plans::default(),
            indexer: Indexer::new(&settings, is_long_lived),
            roots: Roots::default(),
            store: Arc::new(Store::new(settings.store_dir(), settings.max_store_bytes)),
            budget: Budget::default(),
            reaper: Reaper::default(),
            shutdown: CancellationToken::new(),
            settings,
        }
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.rules.lock().clone()
    }

    pub fn directory(&self) -> Arc<Directory> {
        self.directory.borrow().clone()
    }
}
