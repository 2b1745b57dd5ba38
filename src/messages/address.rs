//! Where an actor can be reached, across its restarts.

use ractor::{ActorRef, Message, MessagingErr};
use tokio::sync::{oneshot, watch};

use super::Reply;
use crate::base::problem::{Problem, Result};

pub struct Address<M> {
    role: &'static str,
    occupant: watch::Sender<AddressState<M>>,
}

enum AddressState<M> {
    Expected,
    Present(ActorRef<M>),
    GoneForGood,
}

impl<M> Clone for Address<M> {
    fn clone(&self) -> Self {
        Self { role: self.role, occupant: self.occupant.clone() }
    }
}

impl<M: Message> Address<M> {
    pub fn new(role: &'static str) -> Self {
        Self { role, occupant: watch::Sender::new(AddressState::Expected) }
    }

    pub fn bind(&self, actor: ActorRef<M>) {
        self.occupant.send_replace(AddressState::Present(actor));
    }

    pub fn close(&self) {
        self.occupant.send_replace(AddressState::GoneForGood);
    }

    /// For news that a restarted actor does not need.
    pub fn tell(&self, message: M) {
        if let AddressState::Present(actor) = &*self.occupant.borrow() {
            let _ = actor.send_message(message);
        }
    }

    /// Waits while the actor is being restarted.
    pub async fn send(&self, mut message: M) {
        let mut occupant = self.occupant.subscribe();
        loop {
            message = match &*occupant.borrow_and_update() {
                AddressState::Expected => message,
                AddressState::Present(actor) => match actor.send_message(message) {
                    Err(MessagingErr::SendErr(unsent)) => unsent,
                    _ => return,
                },
                AddressState::GoneForGood => return,
            };
            let _ = occupant.changed().await;
        }
    }

    /// Always answers: an actor that panics drops the reply, which becomes an error.
    pub async fn ask<T>(&self, message: impl FnOnce(Reply<T>) -> M) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.send(message(reply)).await;
        answer.await.unwrap_or_else(|_| Err(Problem::internal(self.role)))
    }
}
