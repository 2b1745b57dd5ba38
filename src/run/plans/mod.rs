//! Handles the guest's requests about plans. The guest can only ask for the next write to be sent;
//! the host decides which write that is.

mod applying;
mod recording;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use strum::VariantNames;
use tokio::sync::Mutex;

#[cfg(test)]
pub use self::applying::PlanStep;
use super::calls::Calls;
use super::outgoing::Request;
use super::permission::Permission;
use super::scope::Scope;
use super::showing;
use crate::base::json::encode_bytes;
use crate::base::problem::{Problem, Result};
use crate::base::request::label::{Label, Level};
use crate::base::secrets::{MARKER, Secrets};
use crate::base::sync::{self, Lock};
use crate::catalog::servers::Server;
use crate::catalog::validation::Validator;
use crate::plans::{Choice, Event, OpenPlan, Plan, PlanStore, PlanSummary, PlannedWrite, Write};
use crate::sandbox::frames::Answer;
use crate::upstream::tools::Tool;

#[derive(Deserialize, VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PlanAction {
    Describe {
        number: usize,
        text: String,
        before: Option<String>,
    },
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
            PlanAction::Describe { number, text, before } => {
                json!(self.describe(&*self.hold(id).await?, number, &text, before).await?)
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
        if let Some(before) = planned.description.as_ref().and_then(|it| it.before.as_ref()) {
            write["before"] = serde_json::from_str(before).unwrap_or_default();
        }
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

    async fn repeats_in(&self, plan: Plan) -> Result<Option<String>> {
        self.in_store(move |store| Ok(store.warning_of_repeats(&plan))).await
    }
}

fn request_for<'a>(write: &Write, server: &'a Arc<Server>, tool: &'a Tool) -> Request<'a> {
    let request = Request::call(server, tool, write.arguments.get().to_owned().into());
    Request { recorded_by: write.code_label.clone(), ..request }
}
