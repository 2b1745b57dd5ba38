//! Stores approval requests in the database.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Connection, Params, params};

use super::{Answer, ApprovalRequest, Choice, Closure, Matter, StoredRequest, Via, not_open};
use crate::audit::{AuditQueue, Finding, Record};
use crate::base::file_lock::FileLock;
use crate::base::limits::{APPROVAL_HISTORY, APPROVAL_HISTORY_BYTES, APPROVAL_REQUESTS};
use crate::base::problem::{During, Problem, Result};
use crate::base::request::RequestId;
use crate::base::secrets::Secrets;
use crate::base::settings::Settings;
use crate::base::{json, sync, text};
use crate::consent::remembered;
use crate::db::{Database, Json, SqlResult, Time, column};
use crate::workflows::WorkflowStore;

/// How long a proposed workflow waits for the person, at least. No call has to be made again, so it
/// does not matter that the conversation is over by then.
const PROPOSAL_LIFETIME: Duration = Duration::from_hours(7 * 24);

/// The stored approval requests. Its methods block, except the one that is `async`.
#[derive(Clone)]
pub struct ApprovalStore {
    pub workflows: WorkflowStore,
    pub(super) database: Database,
    lifetime: Duration,
    secrets: Secrets,
    /// The user's name, which is recorded with the answers that this process stores.
    person: String,
}

/// Adds a request that is open, or whose answer has not been used yet. Returns its row's ID.
pub fn insert(
    connection: &Connection,
    request: &ApprovalRequest,
    answer: Option<&Answer>,
) -> SqlResult<i64> {
    let sql = "INSERT INTO approval_requests (id, plan_id, expires_at, answer, request)
               VALUES (?1, ?2, ?3, ?4, ?5) RETURNING row_id";
    let (plan, expiry) = (request.matter.plan_id(), Time(request.expires_at));
    let values = params![request.id, plan, expiry, answer.map(Json), Json(request)];
    Ok(connection.query_row(sql, values, |row| row.get(0))?)
}

impl ApprovalRequest {
    fn expiry_from_now(&self) -> Timestamp {
        let lifetime = Duration::from_secs(self.lifetime_seconds);
        Timestamp::now().checked_add(lifetime).unwrap_or(Timestamp::MAX)
    }
}

impl ApprovalStore {
    pub fn new(database: Database, settings: &Settings) -> Self {
        let (secrets, person) = (Secrets::of(settings), settings.person());
        let workflows = WorkflowStore::new(database.clone(), settings);
        Self { workflows, database, lifetime: settings.approval_timeout, secrets, person }
    }

    /// Builds a request without storing it. The model sees its ID, so the ID does not depend on
    /// `definition`, which may hold secrets.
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
        let lifetime = match matter {
            Matter::Workflow(_) => self.lifetime.max(PROPOSAL_LIFETIME),
            _ => self.lifetime,
        };
        ApprovalRequest {
            id: text::digest(&exact, 12),
            matter,
            digest: text::digest(exact + definition, 64),
            rule: rule.to_owned(),
            reasons: Vec::new(),
            always: Vec::new(),
            client: client.to_owned(),
            run: run.clone(),
            asked_at: now,
            expires_at: now,
            lifetime_seconds: lifetime.as_secs(),
        }
    }

    /// Reads the requests that meet an SQL `condition`. A request can expire or lose its job
    /// without any database write, so whether it is closed is worked out here.
    pub(super) fn select(
        &self,
        connection: &Connection,
        condition: &str,
        values: impl Params,
    ) -> SqlResult<Vec<StoredRequest>> {
        let mut query = connection.prepare(&format!(
            "SELECT row_id, request, expires_at, answer, closure, is_awaited
             FROM approval_requests WHERE {condition} ORDER BY row_id"
        ))?;
        let rows = query.query_map(values, |row| {
            let (row_id, Json(request), Time(expires_at)) = (row.get(0)?, row.get(1)?, row.get(2)?);
            let answer = row.get::<_, Option<Json<_>>>(3)?.map(|it| it.0);
            let is_abandoned = row.get(5)? && !FileLock::is_held(&self.lock_path(row_id));
            let closure = (row.get::<_, Option<String>>(4)?.and_then(|name| name.parse().ok()))
                .or((expires_at <= Timestamp::now()).then_some(Closure::Expired))
                .or(is_abandoned.then_some(Closure::JobEnded));
            let request = ApprovalRequest { expires_at, ..request };
            Ok(StoredRequest { row_id, request, answer, closure })
        })?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }

    fn lock_path(&self, row_id: i64) -> std::path::PathBuf {
        self.database.lock_path("request", row_id)
    }

    fn latest(&self, connection: &Connection, id: &str) -> SqlResult<Option<StoredRequest>> {
        let condition = "row_id = (SELECT max(row_id) FROM approval_requests WHERE id = ?1)";
        Ok(self.select(connection, condition, [id])?.pop())
    }

    /// Returns the stored request that exactly matches `request`, unless it is closed.
    fn current(
        &self,
        connection: &Connection,
        request: &ApprovalRequest,
    ) -> SqlResult<Option<StoredRequest>> {
        let latest = self.latest(connection, &request.id)?;
        Ok(latest.filter(|it| it.closure.is_none() && it.request.digest == request.digest))
    }

    fn close(&self, connection: &Connection, row_id: i64, closure: Closure) -> SqlResult<()> {
        let sql = "UPDATE approval_requests SET closure = ?2, plan_id = NULL, is_awaited = FALSE
                   WHERE row_id = ?1";
        connection.execute(sql, params![row_id, <&str>::from(closure)])?;
        Ok(())
    }

    /// Closes the requests that have expired or lost their job, trims the history, and returns how
    /// many stay open.
    fn tidy(&self, connection: &Connection) -> SqlResult<usize> {
        let may_have_lapsed = "closure IS NULL AND (is_awaited OR expires_at <= ?1)";
        for stored in self.select(connection, may_have_lapsed, [Time::now()])? {
            stored.closure.map(|it| self.close(connection, stored.row_id, it)).transpose()?;
        }
        let oldest = "DELETE FROM approval_requests WHERE row_id IN (
                 SELECT row_id FROM (
                     SELECT row_id, count(*) OVER newer AS place,
                            sum(octet_length(request)) OVER newer AS bytes
                     FROM approval_requests WHERE closure IS NOT NULL
                     WINDOW newer AS (ORDER BY row_id DESC)
                 ) WHERE place > ?1 OR bytes > ?2
             ) RETURNING row_id";
        for row_id in column(connection, oldest, [APPROVAL_HISTORY, APPROVAL_HISTORY_BYTES])? {
            let _ = fs::remove_file(self.lock_path(row_id));
        }
        let count = "SELECT count(*) FROM approval_requests WHERE closure IS NULL";
        Ok(connection.query_row(count, [], |row| row.get(0))?)
    }

    /// Adds a row for `request`, in place of any other that has its ID and is not closed.
    fn add(&self, connection: &Connection, request: &ApprovalRequest) -> SqlResult<i64> {
        if let Some(other) = self.latest(connection, &request.id)? {
            self.close(connection, other.row_id, other.closure.unwrap_or(Closure::Replaced))?;
        }
        let request = ApprovalRequest { expires_at: request.expiry_from_now(), ..request.clone() };
        insert(connection, &request, None)
    }

    fn open_in(&self, connection: &Connection, request: &ApprovalRequest) -> SqlResult<i64> {
        if let Some(StoredRequest { row_id, .. }) = self.current(connection, request)? {
            let sql =
                "UPDATE approval_requests SET expires_at = ?2 WHERE row_id = ?1 AND answer IS NULL";
            connection.execute(sql, params![row_id, Time(request.expiry_from_now())])?;
            return Ok(row_id);
        }
        // No open request is evicted, or code could push out one that the user is reading.
        if self.tidy(connection)? >= APPROVAL_REQUESTS {
            let cause = format!("{APPROVAL_REQUESTS} requests are open already");
            return Err(Problem::new(cause).into());
        }
        // A job asks again if an identical call has used its answer, and that is a new request.
        self.add(connection, &ApprovalRequest { asked_at: Timestamp::now(), ..request.clone() })
    }

    /// Opens the request, or gives it more time. An answer that it has got meanwhile stays.
    pub fn open(&self, request: &ApprovalRequest) -> Result<()> {
        self.database.write(|connection| self.open_in(connection, request).map(drop))
    }

    /// Opens a request for a waiting job. The request stays open only while the returned lock is
    /// held.
    pub fn open_for_job(&self, request: &ApprovalRequest) -> Result<FileLock> {
        self.database.write(|connection| {
            let row_id = self.open_in(connection, request)?;
            let sql = "UPDATE approval_requests SET is_awaited = TRUE WHERE row_id = ?1";
            connection.execute(sql, [row_id])?;
            let path = self.lock_path(row_id);
            Ok(FileLock::shared(&path).during(format_args!("cannot lock {}", path.display()))?)
        })
    }

    /// Whether the request still stands. It does not once it has lapsed, or an identical call has
    /// used its answer.
    pub fn is_current(&self, request: &ApprovalRequest) -> Result<bool> {
        self.database.read(|connection| Ok(self.current(connection, request)?.is_some()))
    }

    /// Returns the request's answer, if it has one, and closes the request so that it is used once.
    pub fn take_answer(&self, request: &ApprovalRequest) -> Result<Option<Answer>> {
        let answered = |connection: &Connection| -> SqlResult<_> {
            let current = self.current(connection, request)?;
            Ok(current.and_then(|stored| Some((stored.row_id, stored.answer?))))
        };
        // Check without the write lock first, since a waiting job asks ten times a second.
        if self.database.read(answered)?.is_none() {
            return Ok(None);
        }
        self.database.write(|connection| {
            let Some((row_id, answer)) = answered(connection)? else { return Ok(None) };
            let answer = Answer { used_by: Some(request.run.clone()), ..answer };
            self.set_answer(connection, row_id, &answer)?;
            self.close(connection, row_id, Closure::Used).map(|()| Some(answer))
        })
    }

    fn set_answer(&self, connection: &Connection, row_id: i64, answer: &Answer) -> SqlResult<()> {
        let sql = "UPDATE approval_requests SET answer = ?2 WHERE row_id = ?1";
        connection.execute(sql, params![row_id, Json(answer)])?;
        Ok(())
    }

    fn answer_now(&self, is_approved: bool, via: Via) -> Answer {
        Answer::now(is_approved, via, &self.person)
    }

    /// Records an answer that the run got from its own client, and closes the request if it is
    /// open.
    pub fn record_used(
        &self,
        request: &ApprovalRequest,
        is_approved: bool,
        via: Via,
    ) -> Result<()> {
        self.database.write(|connection| {
            self.tidy(connection)?;
            let row_id = match self.current(connection, request)? {
                Some(stored) if stored.answer.is_none() => stored.row_id,
                _ => self.add(connection, request)?,
            };
            let answer =
                Answer { used_by: Some(request.run.clone()), ..self.answer_now(is_approved, via) };
            self.set_answer(connection, row_id, &answer)?;
            self.close(connection, row_id, Closure::Used)
        })
    }

    /// Takes back an approval that nothing has used, so that its call would ask again.
    pub fn withdraw(&self, row_id: i64) -> Result<()> {
        self.database.write(|connection| {
            match self.select(connection, "row_id = ?1", [row_id])?.pop() {
                Some(stored) if stored.can_be_withdrawn() => {
                    self.close(connection, row_id, Closure::Withdrawn)
                }
                Some(StoredRequest { closure: Some(Closure::Withdrawn), .. }) => Ok(()),
                _ => Err(Problem::new("the approval has been used, or has lapsed").into()),
            }
        })
    }

    fn answerable(&self, connection: &Connection, id: &str) -> SqlResult<StoredRequest> {
        let unknown = || not_open(format!("there is no request '{}'", text::shorten(id, 40)));
        let stored = self.latest(connection, id)?.ok_or_else(unknown)?;
        stored.obstacle().map_or(Ok(stored), |problem| Err(problem.into()))
    }

    /// Returns the request with this ID if it is waiting for an answer, or else an error that says
    /// why not.
    pub fn find(&self, id: &str) -> Result<ApprovalRequest> {
        self.database.read(|connection| Ok(self.answerable(connection, id)?.request))
    }

    /// Stores the user's answer to `shown`, the request as they saw it. The answer is audited now,
    /// since the call that would use it may never be made.
    pub async fn answer(
        &self,
        shown: &ApprovalRequest,
        choice: Choice,
        left_out: &BTreeSet<usize>,
        via: Via,
        audit: &AuditQueue,
    ) -> Result<()> {
        shown.check_offers(choice).and(shown.check_part(choice, left_out))?;
        let is_approved = choice != Choice::Deny;
        let left_out = Vec::from_iter(left_out.iter().copied());
        let answer = Answer { left_out, ..self.answer_now(is_approved, via) };
        let (store, request) = (self.clone(), shown.clone());
        let (kind, content) = (answer.verb(), json::encode_bytes(&shown.matter));
        sync::blocking(move || store.store_answer(&request, &answer, choice)).await??;
        let finding = Finding::of(&shown.run, "approval", &content, shown.matter.title(), kind);
        let (safe, snippet, via) = (is_approved, shown.rule.clone(), Some(via.into()));
        audit.record(Record::Scanned(Finding { safe, snippet, via, ..finding })).await;
        Ok(())
    }

    fn store_answer(&self, shown: &ApprovalRequest, answer: &Answer, choice: Choice) -> Result<()> {
        self.database.write(|connection| {
            let StoredRequest { row_id, mut request, .. } =
                self.answerable(connection, &shown.id)?;
            if (&request.digest, request.asked_at) != (&shown.digest, shown.asked_at) {
                let problem = Problem::new("the request changed while it was shown");
                return Err(problem.hint("look at it again").into());
            }
            if let Matter::Workflow(proposal) = &request.matter
                && answer.is_approved
            {
                self.workflows.accept_in(connection, proposal)?;
                // Only a run that is waiting now has a use for the answer.
                request.lifetime_seconds = self.lifetime.as_secs();
            }
            let sql = "UPDATE approval_requests SET expires_at = ?2 WHERE row_id = ?1";
            connection.execute(sql, params![row_id, Time(request.expiry_from_now())])?;
            if choice == Choice::Always {
                remembered::insert(connection, &shown.always, answer)?;
            }
            self.set_answer(connection, row_id, answer)
        })
    }
}
