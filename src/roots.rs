//! The client's roots, which servers ask us for.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::watch;

const CLIENT_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
enum State {
    #[default]
    NotOffered,
    Requested,
    /// The client's answer to `roots/list`.
    Known(Value),
}

#[derive(Clone, Default)]
pub struct Roots(watch::Sender<State>);

impl Roots {
    pub fn expect(&self) {
        self.0.send_replace(State::Requested);
    }

    pub fn set(&self, answer: Option<&Value>) {
        let roots = answer.map(|answer| &answer["roots"]).filter(|roots| roots.is_array());
        self.0.send_replace(State::Known(json!({"roots": roots.unwrap_or(&json!([]))})));
    }

    pub fn are_offered(&self) -> bool {
        !matches!(*self.0.borrow(), State::NotOffered)
    }

    pub async fn answer(&self) -> Value {
        let mut state = self.0.subscribe();
        let _ = tokio::time::timeout(
            CLIENT_PATIENCE,
            state.wait_for(|state| !matches!(state, State::Requested)),
        )
        .await;
        match &*state.borrow() {
            State::Known(answer) => answer.clone(),
            State::NotOffered | State::Requested => json!({"roots": []}),
        }
    }

    /// Calls `on_change` each time the client gives its roots, for ever.
    pub async fn follow<F: Future<Output = ()>>(&self, on_change: impl Fn() -> F) {
        let mut state = self.0.subscribe();
        while state.changed().await.is_ok() {
            if matches!(*state.borrow(), State::Known(_)) {
                on_change().await;
            }
        }
    }
}
