//! The byte budget, which limits the total memory that large messages in flight may hold.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::base::limits::MESSAGE_BYTES;

/// The byte budget, half for requests and half for results. If requests could take all of it, they
/// would wait for ever for results that there is no room to read.
#[derive(Clone, Default)]
pub struct Budget {
    pub requests: Pool,
    pub results: Pool,
}

#[derive(Clone)]
pub struct Pool {
    room: Arc<Semaphore>,
    /// Limits messages whose senders have stalled to half of the pool. The other half fits any one
    /// message, so messages can never all be stuck waiting for each other's room.
    paused: Arc<Semaphore>,
}

impl Default for Pool {
    fn default() -> Self {
        let semaphore = |bytes| Arc::new(Semaphore::new(bytes));
        Self { room: semaphore(2 * MESSAGE_BYTES), paused: semaphore(MESSAGE_BYTES) }
    }
}

/// The share of a pool's bytes that one message holds.
#[derive(Default)]
pub struct Reservation {
    room: Option<OwnedSemaphorePermit>,
    pause: Option<OwnedSemaphorePermit>,
}

impl Pool {
    /// Waits until `reservation` covers a message of any allowed size. Taking it all at once
    /// means that half-read messages never wait on each other.
    pub async fn fill(&self, reservation: &mut Reservation) {
        let missing = MESSAGE_BYTES - reservation.bytes();
        if missing == 0 {
            return;
        }
        let Ok(permit) = self.room.clone().acquire_many_owned(missing as u32).await else {
            unreachable!("the semaphore is never closed");
        };
        reservation.pause = None;
        match &mut reservation.room {
            Some(held) => held.merge(permit),
            None => reservation.room = Some(permit),
        }
    }

    /// Copies `message` and charges the copy to this pool. Returns `None` if the pool has no room
    /// now.
    pub fn adopt(&self, message: &[u8]) -> Option<Bytes> {
        let room = self.room.clone().try_acquire_many_owned(message.len() as u32).ok()?;
        Some(Reservation { room: Some(room), pause: None }.hold(message.to_vec()))
    }

    /// Frees the room that a stalled sender has not used, so that it holds up no other message. If
    /// stalled messages already hold their half of the pool, this one keeps all its room instead.
    pub fn pause(&self, reservation: &mut Reservation, bytes: usize) {
        if let Ok(pause) = self.paused.clone().try_acquire_many_owned(bytes as u32) {
            reservation.pause = Some(pause);
            reservation.shrink_to(bytes);
        }
    }
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.room.as_ref().map_or(0, OwnedSemaphorePermit::num_permits)
    }

    fn shrink_to(&mut self, bytes: usize) {
        let excess = self.bytes().saturating_sub(bytes);
        drop(self.room.as_mut().and_then(|permit| permit.split(excess)));
    }

    /// Ties the reservation to `message`, so that it is released when the last slice of the message
    /// is dropped.
    pub fn hold(mut self, message: Vec<u8>) -> Bytes {
        struct Held {
            message: Vec<u8>,
            _reservation: Reservation,
        }
        impl AsRef<[u8]> for Held {
            fn as_ref(&self) -> &[u8] {
                &self.message
            }
        }
        self.shrink_to(message.len());
        Bytes::from_owner(Held { message, _reservation: self })
    }
}
