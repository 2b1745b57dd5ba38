//! The only writer of audit files. It gathers records briefly, unless somebody waits for them.

use std::sync::Arc;
use std::time::Duration;

use ractor::{Actor, ActorRef};

use super::fault;
use super::{Handled, remind, report_to};
use crate::audit::{Wake, Writer};
use crate::base::problem::Result;
use crate::base::sync::{self, Lock, Task};
use crate::context::Context;
use crate::messages::audit::AuditMessage;

const GATHERING: Duration = Duration::from_millis(20);

pub struct Audit(pub Arc<Context>);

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
    fn write(&self, state: &State) -> impl Future<Output = Result<()>> + use<> {
        let (writer, audit) = (state.writer.clone(), self.0.audit.clone());
        sync::blocking(move || writer.lock().write_queued(&audit))
    }
}

impl Actor for Audit {
    type Msg = AuditMessage;
    type State = State;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Self::Msg>, (): ()) -> Handled<State> {
        // After a restart, records may be waiting.
        myself.send_message(AuditMessage::Written(Ok(())))?;
        self.0.audit_writer.bind(myself);
        Ok(State {
            writer: Arc::new(Lock::new(Writer::new(self.0.settings.clone()))),
            phase: Phase::Idle,
        })
    }

    async fn handle(
        &self,
        myself: ActorRef<Self::Msg>,
        message: Self::Msg,
        state: &mut State,
    ) -> Handled {
        fault::point("audit");
        let wake = match message {
            AuditMessage::Wake(wake) => Some(wake),
            AuditMessage::Written(result) => {
                result.map_err(|problem| problem.cause)?;
                state.phase = Phase::Idle;
                self.0.audit.urgency()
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

    async fn post_stop(&self, _: ActorRef<Self::Msg>, state: &mut State) -> Handled {
        Ok(self.write(state).await.map_err(|problem| problem.cause)?)
    }
}
