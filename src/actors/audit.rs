//! The actor that writes one user's audit records. It batches them briefly, unless somebody is
//! waiting for them.

use std::sync::{Arc, Weak};
use std::time::Duration;

use ractor::Actor;

use super::{Handled, Ref, Restartable, fault, remind, report_to};
use crate::audit::{AuditQueue, Wake};
use crate::base::problem::Result;
use crate::base::settings::Settings;
use crate::base::sync::{self, Task};
use crate::messages::Address;

const GATHERING: Duration = Duration::from_millis(20);

pub enum AuditMessage {
    Wake(Wake),
    Written(Result<()>),
}

#[derive(Clone)]
pub struct Audit {
    address: Address<AuditMessage>,
    pub queue: Arc<AuditQueue>,
}

pub enum Phase {
    Idle,
    Gathering { _timer: Task },
    Writing { _write: Task },
}

impl Audit {
    pub fn new(settings: Arc<Settings>) -> Self {
        let address = Address::new("audit writer");
        let waker = address.clone();
        let queue = Arc::new_cyclic(|queue: &Weak<AuditQueue>| {
            let queue = queue.clone();
            AuditQueue::new(settings, move |wake| {
                waker.tell(AuditMessage::Wake(wake));
                // A request can outlast its tenant's Audit actor, and its records must still be
                // written.
                if waker.is_closed()
                    && let Some(queue) = queue.upgrade()
                {
                    sync::spawn_blocking(move || queue.write_all());
                }
            })
        });
        Self { address, queue }
    }

    fn write(&self) -> impl Future<Output = Result<()>> + use<> {
        let queue = self.queue.clone();
        sync::blocking(move || queue.write_all())
    }
}

impl Restartable for Audit {
    fn close(&self) {
        self.address.close();
        self.queue.flush();
    }
}

impl Actor for Audit {
    type Msg = AuditMessage;
    type State = Phase;
    type Arguments = ();

    async fn pre_start(&self, myself: Ref<Self>, (): ()) -> Handled<Phase> {
        // Check the queue at once, since records may have been left waiting by a restart.
        myself.send_message(AuditMessage::Written(Ok(())))?;
        self.address.bind(myself);
        Ok(Phase::Idle)
    }

    async fn handle(&self, myself: Ref<Self>, message: Self::Msg, phase: &mut Phase) -> Handled {
        fault::point("audit");
        let wake = match message {
            AuditMessage::Wake(wake) => Some(wake),
            AuditMessage::Written(result) => {
                result.map_err(|problem| problem.cause)?;
                *phase = Phase::Idle;
                self.queue.urgency()
            }
        };
        match (wake, &*phase) {
            (Some(Wake::Now), Phase::Idle | Phase::Gathering { .. }) => {
                let writing = self.write();
                *phase = Phase::Writing {
                    _write: report_to(&myself, async { AuditMessage::Written(writing.await) }),
                };
            }
            (Some(Wake::Soon), Phase::Idle) => {
                *phase = Phase::Gathering {
                    _timer: remind(&myself, GATHERING, AuditMessage::Wake(Wake::Now)),
                }
            }
            _ => {}
        }
        Ok(())
    }

    async fn post_stop(&self, _: Ref<Self>, _: &mut Phase) -> Handled {
        Ok(self.write().await.map_err(|problem| problem.cause)?)
    }
}
