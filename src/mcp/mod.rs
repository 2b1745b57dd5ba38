//! The bridge's MCP server, which offers one tool and one resource, on stdio or over HTTP.

pub mod arguments;
mod batch;
mod delivery;
mod files;
mod following;
mod handler;
pub mod http;
mod outbox;
mod profile;
mod published;
mod reply;
mod roots;
mod suspended;
mod tasks;
mod tool;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use rmcp::ServiceExt;
use tokio_util::sync::CancellationToken;

use self::handler::Handler;
use self::outbox::Outbox;
use self::transport::ClientTransport;
use crate::base::framing::LineReader;
use crate::base::problem::{During, Result};
use crate::base::request::asking::ApprovalPage;
use crate::os::stdio;
use crate::tenant::Tenant;

/// How long requests may still finish after stdin closes. Clients send a signal after two seconds.
const LAST_ANSWERS: Duration = Duration::from_millis(400);

/// Serves MCP on stdin and stdout until stdin closes.
pub async fn serve(tenant: Arc<Tenant>, approval_page: Option<ApprovalPage>) -> Result<()> {
    let reader = LineReader::new(stdio::input(), tenant.requests());
    let (outbox, writing) = Outbox::spawn(stdio::output());
    let input_ended = CancellationToken::new();
    let transport = ClientTransport::new(reader, outbox, input_ended.clone());
    let serving = async {
        match Handler::new(tenant).with_approval_page(approval_page).serve(transport).await {
            Ok(service) => drop(service.waiting().await),
            Err(_) if input_ended.is_cancelled() => {}
            Err(error) => return Err(error).during("the client's handshake failed"),
        }
        let _ = writing.await;
        Ok(())
    };
    // Enforce our own deadline, because rmcp would wait five seconds for running handlers.
    let deadline = async {
        input_ended.cancelled().await;
        tokio::time::sleep(LAST_ANSWERS).await;
    };
    tokio::select! {
        result = serving => result,
        () = deadline => Ok(()),
    }
}
