//! The pool of pods that are started ahead of need.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{MaybeDone, maybe_done};

use super::cluster::Cluster;
use super::pod::Spare;
use crate::base::problem::Result;
use crate::base::sync::{self, Lock, Task};

type Slot = MaybeDone<Task<Option<Spare>>>;

pub struct Spares {
    cluster: Arc<Cluster>,
    size: usize,
    /// The spare pods, ready or still starting, with the oldest first.
    slots: Lock<VecDeque<Slot>>,
}

impl Spares {
    pub fn new(cluster: Arc<Cluster>, size: usize) -> Self {
        Self { cluster, size, slots: Lock::default() }
    }

    /// Takes a spare pod that is ready, or else waits for one that is starting, or else starts a
    /// new pod.
    pub async fn take(&self) -> Result<Spare> {
        let slot = {
            let mut slots = self.slots.lock();
            slots.retain_mut(is_of_use);
            let ready = slots.iter().position(|slot| matches!(slot, MaybeDone::Done(_)));
            slots.remove(ready.unwrap_or(0))
        };
        let spare = match slot {
            Some(MaybeDone::Done(started)) => started.ok().flatten(),
            Some(MaybeDone::Future(starting)) => starting.await.ok().flatten(),
            Some(MaybeDone::Gone) | None => None,
        };
        match spare {
            Some(spare) => Ok(spare),
            None => Spare::start(self.cluster.clone()).await,
        }
    }

    /// Refills the pool, replacing the spare pods that were taken, failed to start or have ended.
    pub fn fill(&self) {
        let mut slots = self.slots.lock();
        slots.retain_mut(is_of_use);
        slots.resize_with(self.size, || {
            let starting = Spare::start(self.cluster.clone()).map(|started| {
                let started = started.inspect(|_| tracing::debug!("A spare pod is ready"));
                started.inspect_err(|it| tracing::warn!("A spare pod failed: {}", it.cause)).ok()
            });
            maybe_done(sync::spawn(starting))
        });
    }

    pub fn clear(&self) {
        self.slots.lock().clear();
    }
}

fn is_of_use(slot: &mut Slot) -> bool {
    (&mut *slot).now_or_never();
    match slot {
        MaybeDone::Done(Ok(Some(spare))) => spare.is_alive(),
        other => matches!(other, MaybeDone::Future(_)),
    }
}
