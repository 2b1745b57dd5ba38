//! Asks the user questions on behalf of a run, one at a time, with the run's clock paused.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard, mpsc, oneshot};

use crate::base::request::clock::{Clock, Pause};

/// A question for the user, sent to the client as an MCP form elicitation.
pub struct Question {
    pub message: String,
    pub schema: Value,
    /// Receives the client's `ElicitResult`. Dropping it means that the client cannot ask the user.
    pub reply: oneshot::Sender<Value>,
}

impl Question {
    pub fn params(&self) -> Value {
        json!({"message": self.message, "requestedSchema": self.schema})
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Unanswered {
    CannotAsk,
    Expired,
}

/// Asks for a stored request for approval to be shown in the person's browser.
pub struct PageRequest {
    pub id: String,
    /// It is dropped if there is no browser to show it.
    pub shown: oneshot::Sender<()>,
}

/// The way to the person when their client cannot ask, but runs on their desktop.
#[derive(Clone)]
pub struct ApprovalPage(mpsc::Sender<PageRequest>);

impl ApprovalPage {
    pub fn channel() -> (Self, mpsc::Receiver<PageRequest>) {
        let (sender, requests) = mpsc::channel(1);
        (Self(sender), requests)
    }

    /// Returns whether a browser shows the request.
    pub async fn show(&self, id: &str) -> bool {
        let (shown, is_shown) = oneshot::channel();
        self.0.send(PageRequest { id: id.to_owned(), shown }).await.is_ok()
            && is_shown.await.is_ok()
    }
}

pub struct Asker {
    questions: mpsc::Sender<Question>,
    clock: Arc<Clock>,
    pub patience: Duration,
    turns: Mutex<()>,
}

/// The exclusive right to ask the user a question, which keeps a run's questions from overlapping.
pub struct AskingTurn<'a> {
    asker: &'a Asker,
    _exclusive: MutexGuard<'a, ()>,
}

impl Asker {
    pub fn new(questions: mpsc::Sender<Question>, clock: Arc<Clock>, patience: Duration) -> Self {
        Self { questions, clock, patience, turns: Mutex::new(()) }
    }

    pub async fn take_turn(&self) -> AskingTurn<'_> {
        AskingTurn { asker: self, _exclusive: self.turns.lock().await }
    }
}

impl AskingTurn<'_> {
    pub async fn ask(&self, message: String, schema: Value) -> Result<Value, Unanswered> {
        let Asker { questions, clock, patience, .. } = self.asker;
        let _pause: Pause<'_> = clock.pause();
        let (reply, answer) = oneshot::channel();
        let asking = async {
            questions.send(Question { message, schema, reply }).await.ok()?;
            answer.await.ok()
        };
        let answer = tokio::time::timeout(*patience, asking).await;
        answer.map_err(|_| Unanswered::Expired)?.ok_or(Unanswered::CannotAsk)
    }
}
