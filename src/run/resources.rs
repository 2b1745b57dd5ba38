//! The groups of handles that all runs of one tenant share.

use std::sync::Arc;

use tokio::sync::watch;

use crate::base::framing::Pool;
use crate::base::process::Reaper;
use crate::catalog::servers::ServerList;
use crate::catalog::servers::indexer::Indexer;
use crate::catalog::servers::learner::Learner;
use crate::consent::policy::Rules;
use crate::messages::Address;
use crate::messages::runtime::RuntimeMessage;
use crate::sandbox::Mounts;

/// What it takes to start a sandbox for a tenant, and to install packages for it.
#[derive(Clone)]
pub struct Sandboxes {
    pub runtime: Address<RuntimeMessage>,
    pub mounts: Mounts,
    pub reaper: Reaper,
}

/// What it takes to find a tenant's tools, and to call them.
pub struct ToolAccess {
    pub server_list: watch::Receiver<Arc<ServerList>>,
    pub rules: watch::Receiver<Arc<Rules>>,
    pub indexer: Indexer,
    pub learner: Arc<Learner>,
    /// The budget of bytes for the results that are in memory at once.
    pub results: Pool,
}
