//! Requests for approval that wait in the state folder, where any process can answer them.

use std::fs;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::audit::{AuditQueue, Finding, Record};
use crate::base::limits::APPROVAL_REQUESTS;
use crate::base::problem::{During, Problem, Result};
use crate::base::records::RecordFolder;
use crate::base::request::RequestId;
use crate::base::secrets::Secrets;
use crate::base::settings::Settings;
use crate::base::{json, sync, text};

/// Exactly what is to be approved.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Matter {
    Call {
        server: String,
        tool: String,
        arguments: Value,
    },
    /// With the numbers of the writes that would be sent.
    Plan {
        id: u64,
        writes: Vec<usize>,
    },
    Packages(Vec<String>),
}

impl Matter {
    pub fn title(&self) -> String {
        match self {
            Self::Call { server, tool, .. } => format!("{server}/{tool}"),
            Self::Plan { id, .. } => format!("plan {id}"),
            Self::Packages(names) => format!("the request to install {}", names.join(" ")),
        }
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Via {
    Command,
    Console,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Answer {
    pub is_approved: bool,
    pub via: Via,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ApprovalRequest {
    /// The same for the same matter, so that asking again makes no second request.
    pub id: String,
    /// With secrets redacted.
    pub matter: Matter,
    /// Of the matter as it really is, and of the definition of its server.
    digest: String,
    pub rule: String,
    pub client: String,
    pub run: RequestId,
    pub asked_at: Timestamp,
    pub expires_at: Timestamp,
    lifetime_seconds: u64,
    answer: Option<Answer>,
}

/// Its methods block, except the one that is `async`.
#[derive(Clone)]
pub struct Desk {
    records: RecordFolder<ApprovalRequest>,
    lifetime: Duration,
    secrets: Secrets,
}

impl Desk {
    pub fn new(settings: &Settings) -> Self {
        Self {
            records: RecordFolder::new(settings.approvals_dir()),
            lifetime: settings.approval_timeout,
            secrets: Secrets::of(settings),
        }
    }

    /// The model sees the ID, so that depends on nothing in `definition`.
    pub fn draft(
        &self,
        mut matter: Matter,
        definition: &str,
        rule: &str,
        client: &str,
        run: &RequestId,
    ) -> ApprovalRequest {
        let mut exact = serde_json::json!(matter);
        exact.sort_all_objects();
        if let Matter::Call { arguments, .. } = &mut matter {
            self.secrets.redact_tree(arguments);
        }
        let (exact, now) = (json::encode(&exact), Timestamp::now());
        ApprovalRequest {
            id: text::digest(&exact, 12),
            matter,
            digest: text::digest(exact + definition, 64),
            rule: rule.to_owned(),
            client: client.to_owned(),
            run: run.clone(),
            asked_at: now,
            expires_at: now,
            lifetime_seconds: self.lifetime.as_secs(),
            answer: None,
        }
    }

    fn unexpired(&self, id: &str) -> Result<Option<ApprovalRequest>> {
        Ok(self.records.read(id)?.filter(|request| request.expires_at > Timestamp::now()))
    }

    fn stored(&self, request: &ApprovalRequest) -> Option<ApprovalRequest> {
        self.unexpired(&request.id).ok()?.filter(|stored| stored.digest == request.digest)
    }

    fn renew(&self, mut request: ApprovalRequest) -> Result<()> {
        let lifetime = Duration::from_secs(request.lifetime_seconds);
        request.expires_at = Timestamp::now().checked_add(lifetime).unwrap_or(Timestamp::MAX);
        self.records.write(&request.id, &request)
    }

    fn remove(&self, id: &str) -> Result<()> {
        fs::remove_file(self.records.path(id, "json")).during("cannot remove the request")
    }

    /// Opens the request, or gives it more time. An answer that it has got meanwhile stays.
    pub fn leave(&self, request: &ApprovalRequest) -> Result<()> {
        let _lock = self.records.lock()?;
        match self.stored(request) {
            Some(stored) if stored.answer.is_some() => return Ok(()),
            Some(stored) => return self.renew(stored),
            None => {}
        }
        let mut ids = self.records.ids();
        if ids.len() >= APPROVAL_REQUESTS {
            ids.retain(|id| matches!(self.unexpired(id), Ok(Some(_))) || self.remove(id).is_err());
        }
        // None makes way, or code could push out a request that the person is reading.
        if ids.len() >= APPROVAL_REQUESTS {
            return Err(Problem::new(format!("{APPROVAL_REQUESTS} requests are open already")));
        }
        self.renew(request.clone())
    }

    /// Each answer is given out once.
    pub fn take_answer(&self, request: &ApprovalRequest) -> Option<Answer> {
        self.stored(request)?.answer?;
        let _lock = self.records.lock().ok()?;
        let answer = self.stored(request)?.answer?;
        self.remove(&request.id).ok().map(|()| answer)
    }

    /// For one who waits. An identical call may have used or withdrawn the request.
    pub fn take_answer_or_insist(&self, request: &ApprovalRequest) -> Option<Answer> {
        if !matches!(self.unexpired(&request.id), Ok(Some(_))) {
            let _ = self.leave(request);
        }
        self.take_answer(request)
    }

    /// For a request that has been answered in another way, or that nobody waits for.
    pub fn withdraw(&self, request: &ApprovalRequest) {
        if self.stored(request).is_some() {
            let _ = self.records.lock().and_then(|_lock| self.remove(&request.id));
        }
    }

    /// Oldest first.
    pub fn open_requests(&self) -> Vec<ApprovalRequest> {
        let mut open: Vec<_> =
            self.records.ids().iter().filter_map(|id| self.find(id).ok()).collect();
        open.sort_by_key(|request| request.asked_at);
        open
    }

    pub fn find(&self, id: &str) -> Result<ApprovalRequest> {
        let id = &*text::shorten(id, 40);
        let cause = match self.records.read(id)? {
            None => format!(
                "there is no request '{id}': it was answered and used, or its run has ended"
            ),
            Some(request) if request.expires_at <= Timestamp::now() => {
                format!("request {id} has expired (MCP_BRIDGE_APPROVAL_TIMEOUT)")
            }
            Some(request) if request.answer.is_some() => {
                format!("request {id} has been answered already")
            }
            Some(request) => return Ok(request),
        };
        Err(Problem::new(cause).hint(
            "`mcp-bridge approvals` lists the open ones; making the call again opens a new one",
        ))
    }

    /// `shown` is the request as the person saw it. The answer is audited now, since the call
    /// that would use it may never be made.
    pub async fn answer(
        &self,
        shown: &ApprovalRequest,
        answer: Answer,
        audit: &AuditQueue,
    ) -> Result<()> {
        let (desk, request) = (self.clone(), shown.clone());
        sync::blocking(move || desk.store_answer(&request, answer)).await??;
        let kind = if answer.is_approved { "approved" } else { "declined" };
        let content = json::encode_bytes(&shown.matter);
        let finding = Finding::of(&shown.run, "approval", &content, shown.matter.title(), kind);
        let (safe, snippet, via) =
            (answer.is_approved, shown.rule.clone(), Some(answer.via.into()));
        audit.record(Record::Scanned(Finding { safe, snippet, via, ..finding })).await;
        Ok(())
    }

    fn store_answer(&self, shown: &ApprovalRequest, answer: Answer) -> Result<()> {
        let _lock = self.records.lock()?;
        let request = self.find(&shown.id)?;
        if request.digest != shown.digest {
            return Err(
                Problem::new("the request changed while it was shown").hint("look at it again")
            );
        }
        self.renew(ApprovalRequest { answer: Some(answer), ..request })
    }
}
