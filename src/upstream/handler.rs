//! Handles the requests and notifications that an MCP server sends to the bridge as its client.

use std::sync::{Arc, OnceLock};

use rmcp::model::{
    ClientConfig, ClientResult, CustomResult, ErrorCode, ErrorData, Implementation,
    ProgressNotificationParam, ProgressToken, ProtocolVersion, ServerNotification, ServerRequest,
    SubscriptionFilter,
};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::{Peer, RoleClient, Service};
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::roots::Roots;
use crate::base::request::Origin;
use crate::base::request::asking::Asker;
use crate::base::sync::Lock;
use crate::base::text;
use crate::config::discovery::Definition;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Era {
    /// The protocol versions that open with `initialize`. They are tried first, since
    /// `server/discover` crashes some servers that speak them.
    #[default]
    Legacy,
    Modern,
}

/// The run that made a request, which receives the server's progress reports and questions.
#[derive(Clone)]
pub struct Caller {
    pub origin: Origin,
    pub asker: Arc<Asker>,
}

#[derive(Clone)]
pub struct ClientSide(pub Arc<Inbox>);

pub struct Inbox {
    server: String,
    is_shared: bool,
    roots: Roots,
    /// The progress token and caller of each pending request, oldest first.
    pub callers: Lock<Vec<(Arc<OnceLock<ProgressToken>>, Caller)>>,
    pub tools_changed: Notify,
}

impl ClientSide {
    pub fn new(definition: &Definition, roots: Roots) -> Self {
        Self(Arc::new(Inbox {
            server: definition.name.clone(),
            is_shared: definition.launch.sharing.is_shared,
            roots,
            callers: Lock::default(),
            tools_changed: Notify::new(),
        }))
    }
}

impl Inbox {
    /// Answers a server's question, whether it came as a request or inside `input_required`.
    pub async fn answer(
        &self,
        question: &Value,
        caller: Option<&Caller>,
    ) -> Result<Value, ErrorData> {
        match question["method"].as_str().unwrap_or_default() {
            "ping" => Ok(json!({})),
            "roots/list" => Ok(self.roots.answer().await),
            "elicitation/create" => {
                let answer = self.elicit(&question["params"], caller).await;
                Ok(answer.unwrap_or(json!({"action": "cancel"})))
            }
            method => {
                let message = format!("the bridge does not offer {method}");
                Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, message, None))
            }
        }
    }

    async fn elicit(&self, params: &Value, caller: Option<&Caller>) -> Option<Value> {
        let (message, schema) = (params["message"].as_str()?, params.get("requestedSchema")?);
        let message = format!(
            "MCP server '{}' asks:\n{}",
            text::escape_controls(&self.server),
            text::escape_controls_in_lines(&text::shorten(message, 4000))
        );
        let answer = caller?.asker.take_turn().await.ask(message, schema.clone()).await;
        answer.ok().filter(|answer| answer["action"].is_string())
    }

    fn pass_on_progress(&self, report: ProgressNotificationParam) {
        if let Some((_, caller)) = self
            .callers
            .lock()
            .iter()
            .find(|(token, _)| token.get() == Some(&report.progress_token))
        {
            let total = report.total.map(|total| format!("/{total}")).unwrap_or_default();
            let (done, words) = (report.progress, report.message.unwrap_or_default());
            let message = format!("{}: {done}{total} {words}", self.server);
            caller.origin.progress.report(message.trim_end());
        }
    }

    /// Relays change notifications for as long as the connection lasts: it tells a legacy server
    /// when roots change, and subscribes to a modern server's tool changes.
    pub async fn exchange_changes(&self, peer: Peer<RoleClient>, era: Era) {
        let announces_changes = peer.peer_info().is_some_and(|info| {
            info.capabilities.tools.as_ref().is_some_and(|tools| tools.list_changed == Some(true))
        });
        match era {
            #[allow(deprecated, reason = "roots live on in the older era")]
            Era::Legacy => {
                self.roots.follow(async || drop(peer.notify_roots_list_changed().await)).await
            }
            Era::Modern if announces_changes => {
                let mut filter = SubscriptionFilter::default();
                filter.tools_list_changed = Some(true);
                let Ok(mut subscription) = peer.listen(filter).await else { return };
                while let Ok(Some(_)) = subscription.next().await {
                    self.tools_changed.notify_one();
                }
            }
            Era::Modern => {}
        }
    }
}

impl Service<RoleClient> for ClientSide {
    fn get_info(&self) -> ClientConfig {
        let mut capabilities = json!({"elicitation": {"form": {}}});
        // Declare roots only if they are offered, since a server may replace its own folders with
        // them.
        if self.0.roots.are_offered() {
            capabilities["roots"] = json!({"listChanged": true});
        }
        let identity = Implementation::new("mcp-bridge", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(serde_json::from_value(capabilities).unwrap_or_default(), identity)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn handle_request(
        &self,
        request: ServerRequest,
        context: RequestContext<RoleClient>,
    ) -> Result<ClientResult, ErrorData> {
        // The legacy protocol does not say which call a question belongs to, so assume the newest.
        let caller = self.0.callers.lock().last().map(|(_, caller)| caller.clone());
        // On a shared server no guess is made, since a wrong one would show one user another's
        // question.
        let caller = caller.filter(|_| !self.0.is_shared);
        let question = serde_json::to_value(request).unwrap_or_default();
        let answer =
            context.ct.run_until_cancelled(self.0.answer(&question, caller.as_ref())).await;
        Ok(ClientResult::CustomResult(CustomResult(answer.unwrap_or(Ok(Value::Null))?)))
    }

    async fn handle_notification(
        &self,
        notification: ServerNotification,
        _: NotificationContext<RoleClient>,
    ) -> Result<(), ErrorData> {
        match notification {
            ServerNotification::ProgressNotification(progress) => {
                self.0.pass_on_progress(progress.params)
            }
            ServerNotification::ToolListChangedNotification(_) => self.0.tools_changed.notify_one(),
            _ => {}
        }
        Ok(())
    }
}
