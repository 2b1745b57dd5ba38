//! Offers published workflows as MCP tools of their own.

use std::sync::Arc;

use rmcp::model::{Tool, ToolAnnotations};

use crate::base::problem::Result;
use crate::tenant::Tenant;
use crate::workflows::{Arguments, Invocation, Trigger, Workflow, WorkflowStore};

/// Returns the published workflows' definitions. A failure to read them must not cost the client
/// its tool list.
pub async fn tools(tenant: &Tenant) -> Vec<Tool> {
    let store = &tenant.storage().workflows;
    if !store.is_used() {
        return Vec::new();
    }
    let published = store.with(WorkflowStore::published).await.unwrap_or_else(|problem| {
        tracing::warn!("Published workflows are not offered: {}", problem.cause);
        Vec::new()
    });
    published.iter().map(definition).collect()
}

/// The annotations follow from the workflow's access, to which every run is held.
fn definition(workflow: &Workflow) -> Tool {
    let (signature, access) = (workflow.signature(), workflow.access());
    let description = match signature.description.as_str() {
        "" => format!("Runs the user's workflow {}.", workflow.name),
        description => description.to_owned(),
    };
    let annotations = ToolAnnotations::new()
        .read_only(!access.may_write())
        .destructive(access.may_destroy())
        .open_world(access.is_open_world());
    let schema = rmcp::model::object(signature.input_schema());
    Tool::new(workflow.name.clone(), description, schema).with_annotations(annotations)
}

/// Returns the run that a call of the tool `name` asks for, or `None` if there is no such tool.
pub async fn invocation(
    name: &str,
    arguments: Arguments,
    tenant: &Tenant,
) -> Option<Result<Arc<Invocation>>> {
    let name = name.to_owned();
    let found = tenant.storage().workflows.with(move |store| store.get(&name)).await;
    let published =
        found.map(|found| found.filter(|workflow| workflow.is_published)).transpose()?;
    Some(
        published
            .and_then(|workflow| Invocation::new(workflow, arguments, Trigger::Model))
            .map(Arc::new),
    )
}
