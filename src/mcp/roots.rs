//! Asks the client for its roots, in the legacy or the modern way, as its MCP revision requires.
#![allow(deprecated, reason = "roots are deprecated, but servers still ask for them")]

use rmcp::model::{CallToolRequestParams, InputRequest, InputRequiredResult};
use rmcp::service::RequestContext;
use rmcp::{Peer, RoleServer};

use crate::upstream::roots::Roots;

const KEY: &str = "roots";

pub async fn obtain_from_legacy_client(roots: &Roots, client: &Peer<RoleServer>) {
    if client.peer_info().is_some_and(|info| info.capabilities.roots.is_some()) {
        roots.expect();
        roots.set(
            client
                .list_roots()
                .await
                .ok()
                .and_then(|answer| serde_json::to_value(answer).ok())
                .as_ref(),
        );
    }
}

/// Records a modern client's roots, or returns the request for them. Such a client can only be
/// asked in the reply to a call, so its first call takes two round trips.
pub fn obtain_from_modern_client(
    roots: &Roots,
    call: &CallToolRequestParams,
    request: &RequestContext<RoleServer>,
) -> Option<InputRequiredResult> {
    if let Some(answer) = call.input_responses.as_ref().and_then(|responses| responses.get(KEY)) {
        roots.set(Some(answer));
    }
    if roots.are_offered() || request.meta.client_capabilities()?.roots.is_none() {
        return None;
    }
    roots.expect();
    Some(InputRequiredResult::from_input_requests(
        [(KEY.to_owned(), InputRequest::ListRoots(Default::default()))].into(),
    ))
}
