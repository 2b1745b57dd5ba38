//! Writes one user's audit records. It gathers records briefly, unless somebody waits for them.

use std::sync::Arc;
use std::time::Duration;

use ractor::Actor;

use super::{Handled, Ref, fault, remind, report_to};
use crate::audit::{AuditQueue, Wake, Writer};
use crate::base::problem::Result;
use crate::base::sync::{self, Lock, Task};
use crate::messages::Address;
use crate::settings::Settings;

const GATHERING: Duration = Duration::from_millis(20);

pub enum AuditMessage {
    Wake(Wake),
    Written(Result<()>),
}

#[derive(Clone)]
pub struct Audit {
    address: Address<AuditMessage>,
    settings: Arc<Settings>,
    pub queue: Arc<AuditQueue>,
}

enum Phase {
    Idle,
    Gathering { _timer: Task },
    Writing { _write: Task },
}

pub struct State {
    writer: Arc<Lock<Writer>>,
    phase: Phase,
}

impl Audit {
    pub fn new(settings: Arc<Settings>) -> Self {
        let address = Address::new("audit writer");
        let waker = address.clone();
        let queue = Arc::new(AuditQueue::new(move |wake| waker.tell(AuditMessage::Wake(wake))));
        Self { address, settings, queue }
    }

    fn write(&self, state: &State) -> impl Future<Output = Result<()>> + use<> {
        let (writer, audit) = (state.writer.clone(), self.queue.clone());
        sync::blocking(move || writer.lock().write_queued(&audit))
    }
}

impl Actor for Audit {
    type Msg = AuditMessage;
    type State = State;
    type Arguments = ();

    async fn pre_start(&self, myself: Ref<Self>, (): ()) -> Handled<State> {
        // After a restart, records may be waiting.
        myself.send_message(AuditMessage::Written(Ok(())))?;
        self.address.bind(myself);
        Ok(State {
            writer: Arc::new(Lock::new(Writer::new(self.settings.clone()))),
            phase: Phase::Idle,
        })
    }

    async fn handle(&self, myself: Ref<Self>, message: Self::Msg, state: &mut State) -> Handled {
        fault::point("audit");
        let wake = match message {
            AuditMessage::Wake(wake) => Some(wake),
            AuditMessage::Written(result) => {
                result.map_err(|problem| problem.cause)?;
                state.phase = Phase::Idle;
                self.queue.urgency()
            }
        };
        match (wake, &state.phase) {
            (Some(Wake::Now), Phase::Idle | Phase::Gathering { .. }) => {
                let writing = self.write(state);
                state.phase = Phase::Writing {
                    _write: report_to(&myself, async { AuditMessage::Written(writing.await) }),
                };
            }
            (Some(Wake::Soon), Phase::Idle) => {
                state.phase = Phase::Gathering {
                    _timer: remind(&myself, GATHERING, AuditMessage::Wake(Wake::Now)),
                }
            }
            _ => {}
        }
        Ok(())
    }

    async fn post_stop(&self, _: Ref<Self>, state: &mut State) -> Handled {
        Ok(self.write(state).await.map_err(|problem| problem.cause)?)
    }
}
