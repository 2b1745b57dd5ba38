//! The way to the Audit actor. The queue is outside the actor, so a restart loses nothing in it.

use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::Record;
use super::recent::Recent;
use crate::base::sync::Lock;

const CAPACITY: usize = 1024;
/// A finished run's record is far larger than the others.
const PLACES_OF_A_RUN: u32 = 32;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Wake {
    /// There is something to write, and more may follow.
    Soon,
    Now,
}

#[derive(Default)]
pub struct Batch {
    pub records: Vec<(Timestamp, Record)>,
    /// Dropped once the records are written, which frees their places and ends each flush.
    places: Vec<OwnedSemaphorePermit>,
    flushes: Vec<oneshot::Sender<()>>,
    pub trace_flushes: Vec<oneshot::Sender<()>>,
}

pub struct AuditQueue {
    batch: Lock<Batch>,
    room: Arc<Semaphore>,
    wake: Box<dyn Fn(Wake) + Send + Sync>,
    pub recent: Lock<Recent>,
}

impl AuditQueue {
    pub fn new(wake: impl Fn(Wake) + Send + Sync + 'static) -> Self {
        Self {
            batch: Lock::default(),
            room: Arc::new(Semaphore::new(CAPACITY)),
            wake: Box::new(wake),
            recent: Lock::default(),
        }
    }

    /// Waits while the queue is full: producers slow down, and nothing is dropped.
    pub async fn record(&self, record: Record) {
        let places = if matches!(record, Record::RunFinished(_)) { PLACES_OF_A_RUN } else { 1 };
        if self.is_filling() {
            (self.wake)(Wake::Now);
        }
        let places = self.room.clone().acquire_many_owned(places).await.ok();
        self.batch.lock().places.extend(places);
        self.record_now(record);
    }

    /// For the end of something whose start waited for room, where waiting is impossible.
    pub fn record_now(&self, record: Record) {
        let mut batch = self.batch.lock();
        batch.records.push((Timestamp::now(), record));
        if batch.records.len() == 1 {
            (self.wake)(Wake::Soon);
        }
    }

    /// Has everything so far written. The receiver ends when it is, whether or not that worked.
    pub fn flush(&self) -> oneshot::Receiver<()> {
        self.join(|batch| &mut batch.flushes)
    }

    /// As [`Self::flush`], but ends once the trace log has its lines, which are written first.
    pub fn flush_traces(&self) -> oneshot::Receiver<()> {
        self.join(|batch| &mut batch.trace_flushes)
    }

    fn join(&self, list: fn(&mut Batch) -> &mut Vec<oneshot::Sender<()>>) -> oneshot::Receiver<()> {
        let (written, flushed) = oneshot::channel();
        list(&mut self.batch.lock()).push(written);
        (self.wake)(Wake::Now);
        flushed
    }

    /// How soon the queue should be written, if at all.
    pub fn urgency(&self) -> Option<Wake> {
        let batch = self.batch.lock();
        if !batch.flushes.is_empty() || !batch.trace_flushes.is_empty() || self.is_filling() {
            return Some(Wake::Now);
        }
        (!batch.records.is_empty()).then_some(Wake::Soon)
    }

    fn is_filling(&self) -> bool {
        self.room.available_permits() < CAPACITY / 2
    }

    pub fn take(&self) -> Batch {
        std::mem::take(&mut self.batch.lock())
    }
}
