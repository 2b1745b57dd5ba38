//! One tenant's database, and the stores of the features that use it.

mod import;

use crate::base::secrets::Secrets;
use crate::base::settings::Settings;
use crate::catalog::changes::ToolChanges;
use crate::consent::remembered::RememberedStore;
use crate::consent::requests::ApprovalStore;
use crate::db::Database;
use crate::jobs::JobStore;
use crate::plans::PlanStore;
use crate::workflows::WorkflowStore;

#[derive(Clone)]
pub struct Storage {
    pub database: Database,
    pub jobs: JobStore,
    pub plans: PlanStore,
    pub approvals: ApprovalStore,
    pub tool_changes: ToolChanges,
    pub remembered: RememberedStore,
    pub workflows: WorkflowStore,
}

impl Storage {
    /// Creates the stores without touching any file: the database is opened on its first use.
    pub fn new(settings: &Settings) -> Self {
        let database = Database::new(settings.paths.state_dir.clone(), import::run);
        Self {
            jobs: JobStore(database.clone()),
            plans: PlanStore(database.clone()),
            approvals: ApprovalStore::new(database.clone(), settings),
            remembered: RememberedStore::new(database.clone(), settings),
            workflows: WorkflowStore::new(database.clone(), settings),
            tool_changes: ToolChanges::new(database.clone(), Secrets::of(settings)),
            database,
        }
    }
}
