//! Handles the guest's requests about plans. The guest can only ask for the next write to be sent;
//! the host decides which write that is.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use strum::{Display, VariantNames};
use tokio::sync::Mutex;
use tracing::field::Empty;

use super::calls::Calls;
use super::outgoing::{Operation, Request};
use super::permission::{Consent, Permission};
use super::scope::Scope;
use super::{approval, review, showing};
use crate::base::json::encode_bytes;
use crate::base::limits::{PLAN_RESULT_BYTES, PLAN_RESULTS_BYTES};
use crate::base::problem::{During, Problem, ProblemKind, Result};
use crate::base::request::child_span;
use crate::base::request::label::{Label, Level};
use crate::base::secrets::{MARKER, Secrets};
use crate::base::sync::{self, Lock};
use crate::catalog::servers::Server;
use crate::catalog::validation::Validator;
use crate::consent::requests::Matter;
use crate::plans::{Choice, Event, OpenPlan, Plan, PlanStore, PlanSummary, PlannedWrite, Write};
use crate::sandbox::frames::Answer;
use crate::upstream::ToolResult;
use crate::upstream::tools::{Tool, ToolSet};

/// The time that `apply` leaves for the code after it, but at most a tenth of the run's timeout.
const LONGEST_FIXED_MARGIN: Duration = Duration::from_secs(1);

#[derive(Deserialize, VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PlanAction {
    Close {
        is_complete: bool,
    },
    Review {},
    Writes {},
    Drop {
        numbers: Vec<usize>,
    },
    /// Checks the remaining writes against their servers and the policy, and asks for approval if
    /// needed.
    Prepare {
        choice: Option<Choice>,
        check: bool,
    },
    SendNext {
        /// The number of the last write that this `apply` has tried.
        #[serde(default)]
        passed: usize,
    },
}

/// The answer to [`PlanAction::SendNext`]. The result of `Finished` is the plan's headline.
#[derive(Display, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum PlanStep {
    Completed,
    Failed,
    Finished,
}

impl PlanStep {
    /// Builds the answer for one write. It is assembled as bytes, to avoid parsing the result.
    fn about(self, number: usize, problem: Option<Problem>, result: &[u8]) -> Bytes {
        let problem = json!(problem);
        let start = format!(r#"{{"step":"{self}","number":{number},"problem":{problem},"result":"#);
        [start.as_bytes(), result, b"}"].concat().into()
    }
}

/// A plan that this run has locked, and keeps locked until the run ends.
struct HeldPlan {
    open: Arc<Lock<OpenPlan>>,
    /// Makes the guest's requests about this plan run one at a time, in the order made.
    turn: Mutex<()>,
    /// Whether this run has found the plan approved. It is remembered so that the approval cannot
    /// expire halfway through applying.
    has_consent: AtomicBool,
    /// A warning from this run that the plan repeats earlier writes, which the model has not read
    /// yet.
    warning: Lock<Option<String>>,
    /// The longest that one of the plan's writes has taken, by the run's clock.
    slowest_write: Lock<Duration>,
}

impl HeldPlan {
    fn read<T>(&self, read: impl FnOnce(&Plan) -> T) -> T {
        read(self.open.lock().plan())
    }

    /// Appends an event to the plan's journal. Once begun, this finishes even if the run is
    /// stopped.
    async fn append(&self, event: Event) -> Result<()> {
        let open = self.open.clone();
        sync::blocking(move || open.lock().append(event)).await?
    }

    /// Records that the model is being told about the write of unknown outcome, if there is one.
    async fn report_unknown(&self) {
        if let Some(event) = self.read(Plan::report_of_unknown) {
            // A failure is harmless: the next `apply` only reports the write once more.
            let _ = self.append(event).await;
        }
    }
}

pub struct Planner<'a> {
    scope: &'a Scope<'a>,
    permission: &'a Permission<'a>,
    calls: &'a Calls<'a>,
    store: &'a PlanStore,
    held: Mutex<HashMap<u64, Arc<HeldPlan>>>,
    /// The compiled input schema of each tool, keyed by `server/tool`.
    validators: Lock<HashMap<String, Option<Validator>>>,
    /// A sentence for each write that `skip=True` has passed over in this run.
    skips: Lock<Vec<String>>,
}

impl<'a> Planner<'a> {
    pub fn new(
        scope: &'a Scope,
        permission: &'a Permission,
        calls: &'a Calls,
        store: &'a PlanStore,
    ) -> Self {
        let (held, validators, skips) = Default::default();
        Self { scope, permission, calls, store, held, validators, skips }
    }

    pub fn take_skips(&self) -> Vec<String> {
        std::mem::take(&mut self.skips.lock())
    }

    async fn in_store<T: Send + 'static>(
        &self,
        act: impl FnOnce(PlanStore) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.store.clone();
        sync::blocking(move || act(store)).await?
    }

    pub async fn create(&self) -> Result<u64> {
        // Release the plans that are not in use, or a run that makes many would keep its finished
        // ones from being deleted to make room.
        let is_in_use = |held: &Arc<HeldPlan>| Arc::strong_count(held) > 1;
        self.held.lock().await.retain(|_, held| is_in_use(held));
        let session = self.scope.submission.script.session.clone();
        self.in_store(move |store| store.create(&session)).await
    }

    pub async fn list(&self) -> Result<Vec<PlanSummary>> {
        let listing = self.in_store(|store| {
            Ok(store
                .all()?
                .flatten()
                .map(|plan| (PlanSummary::of(&plan), plan.code_label()))
                .unzip())
        });
        let (summaries, labels): (_, Vec<_>) = listing.await?;
        // A summary has the name that the plan's author chose for its session.
        self.permission.guard.session.take_in_text(&Label::strictest(&labels));
        Ok(summaries)
    }

    fn require_own(&self, Plan { id, session, .. }: &Plan) -> Result<()> {
        if *session == self.scope.submission.script.session {
            return Ok(());
        }
        let problem = Problem::new(format!("this session has no plan {id}"));
        Err(problem.hint(format!("it belongs to `session: {}`", json!(session))))
    }

    /// Raises what the session holds, since what code learns of a plan quotes its arguments and errors.
    fn take_in(&self, plan: &Plan) {
        self.permission.guard.session.take_in_text(&plan.label());
        for planned in plan.writes() {
            planned.failure().inspect(|it| self.take_in_result(&planned.write, it.as_bytes()));
        }
    }

    /// The result may have been received by another sandbox, or another bridge.
    fn take_in_result(&self, write: &Write, result: &[u8]) {
        let (guard, server) =
            (self.permission.guard, self.scope.server_list().find(&write.server).ok());
        let tools = server.as_ref().and_then(|server| server.tools());
        match server.as_ref().zip(tools.as_ref().and_then(|tools| tools.find(&write.tool))) {
            Some((server, tool)) => {
                guard.note_result(
                    &request_for(write, server, tool),
                    &self.permission.rules(),
                    result,
                );
            }
            None => {
                let source = format!("{}/{}", write.server, write.tool);
                guard.session.take_in_text(&Label::new(Level::Outside, source));
            }
        }
    }

    async fn read(&self, id: u64) -> Result<Plan> {
        let plan = self.in_store(move |store| store.read(id)).await?;
        self.require_own(&plan)?;
        self.take_in(&plan);
        Ok(plan)
    }

    async fn hold(&self, id: u64) -> Result<Arc<HeldPlan>> {
        let mut held = self.held.lock().await;
        if let Some(plan) = held.get(&id) {
            return Ok(plan.clone());
        }
        let open = self.in_store(move |store| store.open(id)).await?;
        self.require_own(open.plan())?;
        self.take_in(open.plan());
        let open = Arc::new(Lock::new(open));
        let (turn, has_consent, warning, slowest_write) = Default::default();
        let plan = Arc::new(HeldPlan { open, turn, has_consent, warning, slowest_write });
        held.insert(id, plan.clone());
        Ok(plan)
    }

    async fn report_unknown(&self, id: u64) -> Result<()> {
        let held = self.held.lock().await.get(&id).cloned();
        match held {
            // While `apply` holds the plan's turn, a write without an outcome is just in flight,
            // not unknown.
            Some(held) => {
                if let Ok(_turn) = held.turn.try_lock() {
                    held.report_unknown().await;
                }
            }
            None => drop(self.in_store(move |store| store.read_and_report(id)).await?),
        }
        Ok(())
    }

    pub async fn act(&self, id: u64, action: PlanAction) -> Answer {
        let answer = match action {
            PlanAction::Review {} => showing::plan_for_the_model(&self.read(id).await?).into(),
            PlanAction::Writes {} => {
                let plan = self.read(id).await?;
                if plan.report_of_unknown().is_some() {
                    self.report_unknown(id).await?;
                }
                plan.writes().iter().map(|planned| self.write_for_code(planned)).collect()
            }
            PlanAction::Close { is_complete } => {
                json!(self.close(&*self.hold(id).await?, is_complete).await?)
            }
            PlanAction::Drop { numbers } => {
                let held = self.hold(id).await?;
                let _turn = held.turn.lock().await;
                held.has_consent.store(false, Ordering::Relaxed);
                json!(held.append(Event::Dropped(numbers)).await?)
            }
            PlanAction::Prepare { choice, check } => {
                self.prepare(&*self.hold(id).await?, choice, check).await?
            }
            PlanAction::SendNext { passed } => {
                let held = self.hold(id).await?;
                let _turn = held.turn.lock().await;
                let answer = self.send_next(&held, passed).await;
                held.report_unknown().await;
                return answer;
            }
        };
        Ok(encode_bytes(&answer))
    }

    fn secrets(&self) -> Secrets {
        Secrets::of(self.scope.settings)
    }

    /// Describes a write for `plan.writes()`. Code may send any part of it on, so it includes
    /// nothing that redaction has altered.
    fn write_for_code(&self, planned: &PlannedWrite) -> Value {
        let mut write = planned.to_json();
        write["arguments"] = json!(planned.write.arguments);
        if !write["result"].is_null() {
            self.take_in_result(&planned.write, &encode_bytes(&write["result"]));
        }
        if write["result"].to_string().contains(MARKER) {
            write["result"] = Value::Null;
            let note = "The journal keeps no exact copy of a result that holds a secret, so \
                        plan.writes() has None for it. apply() returns the whole result.";
            self.scope.note_fixed(note.to_owned());
        }
        write
    }

    /// Records a write in a plan instead of sending it. It always returns an error, which the guest
    /// keeps and raises if code asks for the write's result.
    pub async fn record(&self, id: u64, request: &Request<'_>, tools: &ToolSet) -> Answer {
        self.permission.refuse_if_denied(request, &tracing::Span::none()).await?;
        let (server, tool) = (request.server.name.clone(), request.name().to_owned());
        let mut problem = Problem::new(format!(
            "{server}.{tool} was recorded in the plan and not sent, so it has no result yet; \
             `await plan.apply()` returns the results"
        ));
        let rules = self.permission.rules();
        if let Some(advice) = request.advice_on_safe_gets() {
            problem = problem.hint(format!("call it before the block: {advice}"));
        } else if !tools.all().iter().any(|tool| rules.is_read_only(request.server.subject(tool))) {
            problem = problem.hint(format!(
                "{server} marks no tool as read-only, so every call to it is recorded. If this one only reads, \
                 call it before the block, or have the user add read_only = [\"{server}/{tool}\"] to policy.toml"
            ));
        }
        let (mut tree, _) = approval::canonical(&request.arguments)?;
        let (mismatch, definition) = (
            self.mismatch(request, &tree),
            request.server.definition().fingerprint(&self.scope.settings.environment),
        );
        let arguments = to_raw_value(&tree).during("the arguments cannot be recorded")?;
        self.secrets().redact_tree(&mut tree);
        let redacted_arguments = to_raw_value(&tree).ok().filter(|it| it.get() != arguments.get());
        let session = self.permission.guard.session;
        let (code_label, label) = (session.author(), session.holds().lock().clone());
        let write = Write {
            server,
            tool,
            arguments,
            redacted_arguments,
            definition,
            mismatch,
            code_label,
            label,
        };
        let held = self.hold(id).await?;
        let _turn = held.turn.lock().await;
        if !held.read(Plan::is_recording) {
            // Add a note too, since nobody may be waiting for the task that made the call to see
            // its exception.
            self.scope.note_fixed(format!(
                "A call to {}.{} came after the block of plan {id} had ended, so it was neither \
                 recorded nor sent.",
                write.server, write.tool
            ));
        }
        held.append(Event::Recorded(write)).await?;
        Err(problem.of_kind(ProblemKind::Deferred))
    }

    fn mismatch(&self, request: &Request<'_>, arguments: &Value) -> Option<String> {
        let Operation::Call(tool) = request.operation else { return None };
        let mut validators = self.validators.lock();
        let validator = validators.entry(request.path()).or_insert_with(|| Validator::of(tool));
        validator.as_ref()?.mismatch(arguments)
    }

    async fn close(&self, held: &HeldPlan, is_complete: bool) -> Result<()> {
        let _turn = held.turn.lock().await;
        held.append(Event::Closed { is_complete }).await?;
        if !is_complete {
            return Ok(());
        }
        let plan = held.read(Plan::clone);
        showing::mismatches(&plan).into_iter().for_each(|it| self.scope.note(it.to_string()));
        let warning = self.repeats_in(plan).await?;
        warning.iter().for_each(|warning| self.scope.note_fixed(warning.clone()));
        *held.warning.lock() = warning;
        Ok(())
    }

    async fn repeats_in(&self, plan: Plan) -> Result<Option<String>> {
        self.in_store(move |store| Ok(store.warning_of_repeats(&plan))).await
    }

    /// Checks and approves a plan before it is applied. Returns how many writes it has, and a
    /// sentence about the write that was skipped, if any.
    async fn prepare(&self, held: &HeldPlan, choice: Option<Choice>, check: bool) -> Result<Value> {
        let _turn = held.turn.lock().await;
        // The choice is journaled only at the end, or each refused `apply(skip=True)` would skip
        // another write.
        let chosen = held.read(|plan| plan.choose(choice));
        held.report_unknown().await;
        let chosen = chosen?;
        let plan = held.read(|plan| plan.after(chosen.clone()))?;
        let unread = held.warning.lock().clone().map(|warning| {
            Problem::new(warning)
                .hint("to send them again, apply it in the next run, or with check=False")
        });
        if let Some(problem) = showing::mismatches(&plan).or(unread).filter(|_| check) {
            return Err(problem.during("nothing was sent"));
        }
        let is_approved = plan.is_approved_within(self.scope.settings.approval_timeout);
        let was_asked = self.approve(&plan, is_approved).await?;
        let skipped = match chosen {
            Some(Event::Skipped(number)) => {
                Some(format!("Plan {} skipped {} for good.", plan.id, plan.name_write(number)))
            }
            _ => None,
        };
        for event in chosen.into_iter().chain(was_asked.then(|| Event::Approved(Timestamp::now())))
        {
            held.append(event).await?;
        }
        held.has_consent.store(is_approved || was_asked, Ordering::Relaxed);
        self.skips.lock().extend(skipped.clone());
        Ok(json!({"count": plan.writes().len(), "skipped": skipped}))
    }

    /// Returns a write's server and tools, after checking that the server's definition is still the
    /// one that the write was recorded for.
    async fn target_of(&self, write: &Write) -> Result<(Arc<Server>, Arc<ToolSet>)> {
        let server = self.scope.server(&write.server)?;
        if server.definition().fingerprint(&self.scope.settings.environment) != write.definition {
            let cause = format!(
                "the definition of MCP server '{}' has changed, or the folder that it runs in, since the plan was recorded",
                server.name
            );
            return Err(Problem::new(cause).hint(
                "have the user restore it, or record the remaining plan.writes() in a new plan",
            ));
        }
        let tools = self.scope.link(&server).await?.tools;
        Ok((server, tools))
    }

    /// Checks the plan's remaining writes against the policy, and asks the user if it says so.
    /// Returns whether the user was asked and agreed.
    async fn approve(&self, plan: &Plan, is_approved: bool) -> Result<bool> {
        let writes: Vec<_> = plan.remaining().map(|it| it.number).collect();
        let span = child_span!(
            self.scope.origin,
            "plan approval",
            writes = writes.len(),
            policy.decision = Empty,
            policy.rule = Empty
        );
        let (rules, mut policy_rule, mut objections) = (self.permission.rules(), None, Vec::new());
        for PlannedWrite { write, .. } in plan.remaining() {
            let (server, tools) = self.target_of(write).await?;
            let request = request_for(write, &server, server.find_tool(&tools, &write.tool)?);
            self.permission.refuse_if_denied(&request, &span).await?;
            let (rule, objection) = self.permission.review(&request, &rules, &span).await?;
            policy_rule = policy_rule.or(rule);
            objections.extend(objection);
        }
        let grounds = self.permission.grounds(policy_rule, &objections);
        let Some((rule, explanation)) = grounds.filter(|_| !is_approved) else { return Ok(false) };
        let (matter, review) = (Matter::Plan { id: plan.id, writes }, review::of_plan(plan));
        let warning = self.repeats_in(plan.clone()).await?.map(|it| it + "\n").unwrap_or_default();
        let message = format!("Send these writes?\n{warning}Rule: {rule}\n{explanation}{review}");
        self.permission
            .permit_matter(matter, message, explanation, &review, &rule, &span)
            .await
            .map(|()| true)
    }

    /// Fails if the run has too little time left for another write. Stopping between writes is
    /// better, because a write that the timeout cuts off has an unknown outcome.
    fn require_time_for(&self, held: &HeldPlan, number: usize) -> Result<()> {
        let limit = Duration::from_secs(self.scope.submission.script.timeout_seconds);
        let margin = (limit / 10).min(LONGEST_FIXED_MARGIN);
        if self.scope.clock.remaining() > held.slowest_write.lock().mul_f32(1.5) + margin {
            return Ok(());
        }
        held.read(|plan| {
            let (write, headline) = (plan.name_write(number), plan.headline());
            let cause = format!("stopped before {write}, since the run's time is nearly over. {headline}");
            Err(Problem::new(cause).hint(format!(
                "go on with `await runtime.plan({}).apply()` in a new run, which `background: true` \
                 gives more time. No write is in doubt, and none is repeated",
                plan.id
            )))
        })
    }

    /// Sends the plan's next write and journals its outcome. The caller must hold the plan's
    /// `turn`.
    async fn send_next(&self, held: &HeldPlan, passed: usize) -> Answer {
        let next = held.read(|plan| plan.next_write(passed).map(Option::<&_>::cloned))?;
        let Some(PlannedWrite { number, write, .. }) = next else {
            return Ok(PlanStep::Finished.about(
                0,
                None,
                &encode_bytes(&held.read(Plan::headline)),
            ));
        };
        let (server, tools) = self.target_of(&write).await?;
        let mut request = request_for(&write, &server, server.find_tool(&tools, &write.tool)?);
        let consent =
            if held.has_consent.load(Ordering::Relaxed) { Consent::Plan } else { Consent::Nobody };
        let permitted = self.calls.admit(&mut request, consent).await?;
        self.require_time_for(held, number)?;
        let time_before = self.scope.clock.remaining();
        held.append(Event::Sending(number)).await?;
        let stopped = |how: &str| held.read(|plan| plan.stopped_at(number, how));
        let (json, error) = match self.calls.dispatch(&request, permitted).await {
            Ok(ToolResult { is_in_doubt: true, .. }) => {
                return Err(stopped(
                    "may or may not have happened: the server failed to answer it",
                ));
            }
            Ok(ToolResult { json, is_error, .. }) => {
                (Some(json), is_error.then(|| "failed".to_owned()))
            }
            Err(Problem {
                kind: ProblemKind::NotSent | ProblemKind::Refused { .. },
                cause,
                ..
            }) => (None, Some(format!("failed: {}", self.secrets().redact(&cause)))),
            Err(it) => return Err(stopped(&format!("may or may not have happened: {}", it.cause))),
        };
        let time_taken = time_before.saturating_sub(self.scope.clock.remaining());
        let slowest = time_taken.max(*held.slowest_write.lock());
        *held.slowest_write.lock() = slowest;
        let result = json
            .as_deref()
            .and_then(|json| worth_keeping(json, held.read(Plan::result_bytes), &self.secrets()));
        let (step, event) = match error.clone() {
            None => (PlanStep::Completed, Event::Completed { number, result }),
            Some(error) => (PlanStep::Failed, Event::Failed { number, result, error }),
        };
        held.append(event).await.map_err(|it| it.during(format_args!("write {number} {step}")))?;
        Ok(step.about(number, error.as_deref().map(stopped), json.as_deref().unwrap_or(b"null")))
    }
}

fn request_for<'a>(write: &Write, server: &'a Arc<Server>, tool: &'a Tool) -> Request<'a> {
    let request = Request::call(server, tool, write.arguments.get().to_owned().into());
    Request { recorded_by: write.code_label.clone(), ..request }
}

/// Returns a result as the journal keeps it, redacted and on one line, or `None` if it is over the
/// journal's limits.
fn worth_keeping(result: &[u8], kept_bytes: usize, secrets: &Secrets) -> Option<Box<RawValue>> {
    let fits = result.len() <= PLAN_RESULT_BYTES && kept_bytes + result.len() <= PLAN_RESULTS_BYTES;
    let mut tree = fits.then(|| serde_json::from_slice(result).ok())??;
    secrets.redact_tree(&mut tree);
    to_raw_value(&tree).ok()
}
