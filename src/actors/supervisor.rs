//! The root of an actor tree: restarts a failed child with backoff, and stops the children in
//! order.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::{BoxFuture, join_all};
use ractor::{Actor, ActorCell, SpawnErr, SupervisionEvent};
use tokio_util::sync::CancellationToken;

use super::{Handled, Ref, fault, remind};
use crate::base::backoff::Backoff;
use crate::base::sync::Task;

/// Tells the Supervisor to restart the child at this index, whose backoff is over.
pub struct Restart(usize);

type Starting = BoxFuture<'static, Result<ActorCell, SpawnErr>>;

/// An actor that a Supervisor can start again, from a clone of its handles.
pub trait Restartable: Actor<Arguments = ()> + Clone {
    /// Closes the actor's addresses, once its tree has stopped for good.
    fn close(&self) {}
}

/// A recipe for starting an actor under a parent, which is used again for each restart.
pub struct Child {
    name: &'static str,
    start: Box<dyn Fn(ActorCell) -> Starting + Send + Sync>,
    close: Box<dyn Fn() + Send + Sync>,
}

impl Child {
    pub fn new(name: &'static str, actor: impl Restartable) -> Self {
        let stopped = actor.clone();
        let start = move |parent| -> Starting {
            let starting = Actor::spawn_linked(None, actor.clone(), (), parent);
            Box::pin(async { Ok(starting.await?.0.get_cell()) })
        };
        Self { name, start: Box::new(start), close: Box::new(move || stopped.close()) }
    }
}

#[derive(Clone)]
pub struct Supervisor {
    /// The supervised actors. The first is stopped last, after the others are stopped concurrently.
    pub children: Arc<[Child]>,
    /// How long a child gets to stop. What it has not ended by then is left to drop guards and the
    /// reaper.
    pub stop_deadline: Duration,
}

pub struct Supervised {
    actor: ActorCell,
    started: Instant,
    backoff: Backoff,
    restart: Option<Task>,
}

impl Supervisor {
    /// Runs the tree until `shutdown`, and returns once it has stopped. A Supervisor has no parent,
    /// so this also restarts it if it fails.
    pub async fn keep_running(self, shutdown: CancellationToken) {
        let mut backoff = Backoff::default();
        while !shutdown.is_cancelled() {
            let started = Instant::now();
            if let Ok((supervisor, ended)) = Actor::spawn(None, self.clone(), ()).await
                && shutdown.run_until_cancelled(ended).await.is_none()
            {
                let _ = supervisor.stop_and_wait(None, None).await;
                break;
            }
            tracing::error!("The Supervisor failed, and restarts with all of its actors");
            shutdown.run_until_cancelled(tokio::time::sleep(backoff.fail(started.elapsed()))).await;
        }
        self.children.iter().for_each(|child| (child.close)());
    }

    fn restart_later(
        &self,
        position: usize,
        supervised: &mut Supervised,
        error: &dyn std::fmt::Display,
        myself: &Ref<Self>,
    ) {
        let uptime = std::mem::replace(&mut supervised.started, Instant::now()).elapsed();
        let (name, delay) = (self.children[position].name, supervised.backoff.fail(uptime));
        tracing::error!("The {name} actor failed and restarts in {delay:?}: {error}");
        supervised.restart = Some(remind(myself, delay, Restart(position)));
    }
}

impl Actor for Supervisor {
    type Msg = Restart;
    type State = Vec<Supervised>;
    type Arguments = ();

    async fn pre_start(&self, myself: Ref<Self>, (): ()) -> Handled<Self::State> {
        let mut running = Vec::new();
        for child in &*self.children {
            let (actor, started) = ((child.start)(myself.get_cell()).await?, Instant::now());
            running.push(Supervised { actor, started, backoff: Backoff::default(), restart: None });
        }
        Ok(running)
    }

    async fn handle(
        &self,
        myself: Ref<Self>,
        Restart(position): Restart,
        running: &mut Self::State,
    ) -> Handled {
        fault::point("supervisor");
        let supervised = &mut running[position];
        match (self.children[position].start)(myself.get_cell()).await {
            Ok(actor) => (supervised.actor, supervised.started) = (actor, Instant::now()),
            Err(error) => self.restart_later(position, supervised, &error, &myself),
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: Ref<Self>,
        event: SupervisionEvent,
        running: &mut Self::State,
    ) -> Handled {
        if let SupervisionEvent::ActorFailed(failed, error) = event
            && let Some(position) = running.iter().position(|it| it.actor == failed)
        {
            self.restart_later(position, &mut running[position], &error, &myself);
        }
        Ok(())
    }

    async fn post_stop(&self, _: Ref<Self>, running: &mut Self::State) -> Handled {
        for group in [&running[1..], &running[..1]] {
            join_all(group.iter().map(|it| it.actor.stop_and_wait(None, Some(self.stop_deadline))))
                .await;
        }
        Ok(())
    }
}
