//! The way to the Audit actor. The queue is outside the actor, so a restart loses nothing in it.

use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::Record;
use super::recent::Recent;
use super::writer::Writer;
use crate::base::secrets::Secrets;
use crate::base::settings::Settings;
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
struct Batch {
    records: Vec<(Timestamp, Record)>,
    /// Dropped once the records are written, which frees their places and ends each flush.
    places: Vec<OwnedSemaphorePermit>,
    flushes: Vec<oneshot::Sender<()>>,
}

pub struct AuditQueue {
    batch: Lock<Batch>,
    /// The records that a run waits for. They go ahead of the others.
    urgent: Lock<Batch>,
    room: Arc<Semaphore>,
    wake: Box<dyn Fn(Wake) + Send + Sync>,
    writer: Lock<Writer>,
    secrets: Secrets,
    pub recent: Lock<Recent>,
}

impl AuditQueue {
    pub fn new(settings: Arc<Settings>, wake: impl Fn(Wake) + Send + Sync + 'static) -> Self {
        Self {
            batch: Lock::default(),
            urgent: Lock::default(),
            room: Arc::new(Semaphore::new(CAPACITY)),
            wake: Box::new(wake),
            secrets: Secrets::of(&settings),
            writer: Lock::new(Writer::new(settings)),
            recent: Lock::default(),
        }
    }

    /// Waits while the queue is full: producers slow down, and nothing is dropped.
    pub async fn record(&self, record: Record) {
        let places = self.wait_for_room(&record).await;
        self.batch.lock().places.extend(places);
        self.record_now(record);
    }

    /// Starts to write it at once. The receiver ends when it is written, or could not be.
    pub async fn record_urgently(self: &Arc<Self>, record: Record) -> oneshot::Receiver<()> {
        let places = self.wait_for_room(&record).await;
        let (written, flushed) = oneshot::channel();
        let mut urgent = self.urgent.lock();
        urgent.places.extend(places);
        urgent.flushes.push(written);
        urgent.records.push((Timestamp::now(), record));
        // One thread takes all that wait, so a hung disk does not use up the pool.
        if urgent.records.len() == 1 {
            let queue = self.clone();
            drop(urgent);
            tokio::task::spawn_blocking(move || {
                queue.write(&mut queue.writer.lock(), take(&queue.urgent))
            });
        }
        flushed
    }

    async fn wait_for_room(&self, record: &Record) -> Option<OwnedSemaphorePermit> {
        let places = if matches!(record, Record::RunFinished(_)) { PLACES_OF_A_RUN } else { 1 };
        if self.is_filling() {
            (self.wake)(Wake::Now);
        }
        self.room.clone().acquire_many_owned(places).await.ok()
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
        let (written, flushed) = oneshot::channel();
        self.batch.lock().flushes.push(written);
        (self.wake)(Wake::Now);
        flushed
    }

    /// How soon the queue should be written, if at all.
    pub fn urgency(&self) -> Option<Wake> {
        let batch = self.batch.lock();
        if !batch.flushes.is_empty() || self.is_filling() {
            return Some(Wake::Now);
        }
        (!batch.records.is_empty()).then_some(Wake::Soon)
    }

    fn is_filling(&self) -> bool {
        self.room.available_permits() < CAPACITY / 2
    }

    /// It blocks, so it runs off the runtime's thread.
    pub fn write_all(&self) {
        let mut writer = self.writer.lock();
        // Taken in this order, no record is written before its run's start.
        let (batch, urgent) = (take(&self.batch), take(&self.urgent));
        self.write(&mut writer, urgent);
        self.write(&mut writer, batch);
    }

    fn write(&self, writer: &mut Writer, batch: Batch) {
        batch
            .records
            .iter()
            .for_each(|(at, record)| self.recent.lock().note(*at, record, &self.secrets));
        writer.write(&batch.records, &self.secrets);
    }
}

fn take(batch: &Lock<Batch>) -> Batch {
    std::mem::take(&mut batch.lock())
}
