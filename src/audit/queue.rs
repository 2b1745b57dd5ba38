//! The queue of records for the Audit actor to write. It lives outside the actor, so that a restart
//! of the actor loses no records.

use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::Record;
use super::recent::Recent;
use super::writer::Writer;
use crate::base::secrets::Secrets;
use crate::base::settings::Settings;
use crate::base::sync::{self, Lock};

const CAPACITY: usize = 1024;
/// How many queue slots a finished run's record takes, since it is far larger than other records.
const PLACES_OF_A_RUN: u32 = 32;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Wake {
    /// Records are waiting, but the write can be delayed a little to batch them with later ones.
    Soon,
    Now,
}

#[derive(Default)]
struct Batch {
    records: Vec<(Timestamp, Record)>,
    /// The queue slots that the records hold. Dropping the batch after it is written frees these
    /// slots and wakes everyone who waits on `flushes`.
    places: Vec<OwnedSemaphorePermit>,
    flushes: Vec<oneshot::Sender<()>>,
}

pub struct AuditQueue {
    batch: Lock<Batch>,
    /// The records that a run is waiting for. They are written before the other records.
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

    /// Queues a record, waiting while the queue is full, so that producers slow down and no record
    /// is dropped.
    pub async fn record(&self, record: Record) {
        let places = self.wait_for_room(&record).await;
        self.batch.lock().places.extend(places);
        self.record_now(record);
    }

    /// Queues a record and starts writing it at once. The returned receiver completes when the
    /// record has been written or the write has failed.
    pub async fn record_urgently(self: &Arc<Self>, record: Record) -> oneshot::Receiver<()> {
        let places = self.wait_for_room(&record).await;
        let (written, flushed) = oneshot::channel();
        let mut urgent = self.urgent.lock();
        urgent.places.extend(places);
        urgent.flushes.push(written);
        urgent.records.push((Timestamp::now(), record));
        // Only the first waiting record starts a thread, which writes all of them, so that a hung
        // disk does not use up the blocking pool.
        if urgent.records.len() == 1 {
            let queue = self.clone();
            drop(urgent);
            sync::spawn_blocking(move || {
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

    /// Queues a record without waiting for room. It is for callers that cannot wait, and that
    /// record the end of something whose start did wait for room.
    pub fn record_now(&self, record: Record) {
        let mut batch = self.batch.lock();
        batch.records.push((Timestamp::now(), record));
        if batch.records.len() == 1 {
            (self.wake)(Wake::Soon);
        }
    }

    /// Asks for all queued records to be written now. The returned receiver completes when the
    /// write has finished, whether or not it succeeded.
    pub fn flush(&self) -> oneshot::Receiver<()> {
        let (written, flushed) = oneshot::channel();
        self.batch.lock().flushes.push(written);
        (self.wake)(Wake::Now);
        flushed
    }

    /// Returns how soon the queued records should be written, or `None` if there is nothing to do.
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

    /// Writes all queued records. It blocks, so call it on the blocking pool.
    pub fn write_all(&self) {
        let mut writer = self.writer.lock();
        // Taking the ordinary batch before the urgent one ensures that no record is written before
        // the urgent record of its run's start.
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
