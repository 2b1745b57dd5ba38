//! What a server may say to us, or ask of us, while we are its client.

use std::sync::Arc;

use rmcp::model::{
    ClientConfig, Implementation, ProgressNotificationParam, ProgressToken, ProtocolVersion,
};
use rmcp::service::NotificationContext;
use rmcp::{ClientHandler, RoleClient};
use tokio::sync::Notify;

use crate::request::Origin;
use crate::sync::Lock;

/// The run behind a request, which hears of its progress.
#[derive(Clone)]
pub struct Caller {
    pub origin: Origin,
}

#[derive(Clone)]
pub struct Handler(pub Arc<Inbox>);

pub struct Inbox {
    pub server: String,
    /// The requests in flight, oldest first.
    pub callers: Lock<Vec<(ProgressToken, Caller)>>,
    pub tools_changed: Notify,
}

impl Handler {
    pub fn new(server: &str) -> Self {
        Self(Arc::new(Inbox {
            server: server.to_owned(),
            callers: Lock::default(),
            tools_changed: Notify::new(),
        }))
    }
}

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        let identity = Implementation::new("mcp-bridge", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(Default::default(), identity)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_progress(
        &self,
        report: ProgressNotificationParam,
        _: NotificationContext<RoleClient>,
    ) {
        let callers = self.0.callers.lock();
        if let Some((_, caller)) = callers.iter().find(|(token, _)| *token == report.progress_token)
        {
            let total = report.total.map(|total| format!("/{total}")).unwrap_or_default();
            let message = format!(
                "{}: {}{total} {}",
                self.0.server,
                report.progress,
                report.message.unwrap_or_default()
            );
            caller.origin.progress.report(message.trim_end());
        }
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.tools_changed.notify_one();
    }
}
