//! A stable handle for sending messages to an actor, which stays valid across the actor's restarts.

use ractor::{ActorRef, Message, MessagingErr};
use tokio::sync::{oneshot, watch};

use super::Reply;
use crate::base::problem::{Problem, Result};

pub struct Address<M> {
    role: &'static str,
    state: watch::Sender<AddressState<M>>,
}

enum AddressState<M> {
    Expected,
    Present(ActorRef<M>),
    Closed,
}

impl<M> Clone for Address<M> {
    fn clone(&self) -> Self {
        Self { role: self.role, state: self.state.clone() }
    }
}

impl<M: Message> Address<M> {
    pub fn new(role: &'static str) -> Self {
        Self { role, state: watch::Sender::new(AddressState::Expected) }
    }

    pub fn bind(&self, actor: ActorRef<M>) {
        self.state.send_replace(AddressState::Present(actor));
    }

    /// Marks the actor as stopped for good, so that current and later senders stop waiting for it.
    pub fn close(&self) {
        self.state.send_replace(AddressState::Closed);
    }

    pub fn is_closed(&self) -> bool {
        matches!(*self.state.borrow(), AddressState::Closed)
    }

    /// Sends a message if the actor is running, and otherwise drops it. Use it for news that a
    /// restarted actor does not need.
    pub fn tell(&self, message: M) {
        if let AddressState::Present(actor) = &*self.state.borrow() {
            let _ = actor.send_message(message);
        }
    }

    /// Sends a message, waiting first if the actor is being restarted.
    pub async fn send(&self, mut message: M) {
        let mut state = self.state.subscribe();
        loop {
            message = match &*state.borrow_and_update() {
                AddressState::Expected => message,
                AddressState::Present(actor) => match actor.send_message(message) {
                    Err(MessagingErr::SendErr(unsent)) => unsent,
                    _ => return,
                },
                AddressState::Closed => return,
            };
            let _ = state.changed().await;
        }
    }

    /// Sends a request and waits for its reply. If the actor panics and drops the reply, this
    /// returns an error instead of hanging.
    pub async fn ask<T>(&self, message: impl FnOnce(Reply<T>) -> M) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.send(message(reply)).await;
        answer.await.unwrap_or_else(|_| match self.is_closed() {
            true => Err(Problem::new(format!("the bridge's {} has stopped", self.role))),
            false => Err(Problem::internal(self.role)),
        })
    }
}
