//! The root of the tree: restarts a failed child with backoff, and stops them all in order.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ractor::{Actor, ActorCell, ActorRef, SpawnErr, SupervisionEvent};

use super::audit::Audit;
use super::backoff::Backoff;
use super::config_watcher::ConfigWatcher;
use super::fault;
use super::registry::Registry;
use super::runtime::Runtime;
use super::sessions::Sessions;
use super::{Handled, remind};
use crate::base::sync::Task;
use crate::context::Context;
use crate::messages::supervisor::{Child, SupervisorMessage};

const START_ORDER: [Child; 5] =
    [Child::Audit, Child::Runtime, Child::Registry, Child::ConfigWatcher, Child::Sessions];
/// What a child has not ended by then is left to drop guards and the reaper.
const STOP_DEADLINE: Duration = Duration::from_millis(1200);

pub struct Supervisor(pub Arc<Context>);

pub struct Supervised {
    actor: ActorCell,
    started: Instant,
    backoff: Backoff,
    restart: Option<Task>,
}

type State = HashMap<Child, Supervised>;

impl Supervisor {
    async fn start(
        &self,
        child: Child,
        myself: &ActorRef<SupervisorMessage>,
    ) -> Result<ActorCell, SpawnErr> {
        let (context, parent) = (self.0.clone(), myself.get_cell());
        Ok(match child {
            Child::Audit => {
                Actor::spawn_linked(None, Audit(context), (), parent).await?.0.get_cell()
            }
            Child::Runtime => {
                Actor::spawn_linked(None, Runtime(context), (), parent).await?.0.get_cell()
            }
            Child::Registry => {
                Actor::spawn_linked(None, Registry(context), (), parent).await?.0.get_cell()
            }
            Child::ConfigWatcher => {
                Actor::spawn_linked(None, ConfigWatcher(context), (), parent).await?.0.get_cell()
            }
            Child::Sessions => {
                Actor::spawn_linked(None, Sessions(context), (), parent).await?.0.get_cell()
            }
        })
    }
}

impl Actor for Supervisor {
    type Msg = SupervisorMessage;
    type State = State;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Self::Msg>, (): ()) -> Handled<State> {
        let mut children = State::new();
        for child in START_ORDER {
            let actor = self.start(child, &myself).await?;
            children.insert(
                child,
                Supervised {
                    actor,
                    started: Instant::now(),
                    backoff: Backoff::default(),
                    restart: None,
                },
            );
        }
        Ok(children)
    }

    async fn handle(
        &self,
        myself: ActorRef<Self::Msg>,
        message: Self::Msg,
        children: &mut State,
    ) -> Handled {
        fault::point("supervisor");
        let SupervisorMessage::Restart(child) = message;
        let Some(supervised) = children.get_mut(&child) else { return Ok(()) };
        match self.start(child, &myself).await {
            Ok(actor) => (supervised.actor, supervised.started) = (actor, Instant::now()),
            Err(error) => supervised.schedule_restart(child, &error, &myself),
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Self::Msg>,
        event: SupervisionEvent,
        children: &mut State,
    ) -> Handled {
        if let SupervisionEvent::ActorFailed(failed, error) = event
            && let Some((child, supervised)) =
                children.iter_mut().find(|(_, supervised)| supervised.actor == failed)
        {
            supervised.schedule_restart(*child, &error, &myself);
        }
        Ok(())
    }

    async fn post_stop(&self, _: ActorRef<Self::Msg>, children: &mut State) -> Handled {
        let stop = |child| {
            let actor = children.get(&child).map(|supervised| supervised.actor.clone());
            async move { actor?.stop_and_wait(None, Some(STOP_DEADLINE)).await.ok() }
        };
        stop(Child::ConfigWatcher).await;
        let sandboxes = async { (stop(Child::Sessions).await, stop(Child::Runtime).await) };
        tokio::join!(sandboxes, stop(Child::Registry));
        stop(Child::Audit).await;
        Ok(())
    }
}

impl Supervised {
    fn schedule_restart(
        &mut self,
        child: Child,
        error: &dyn std::fmt::Display,
        supervisor: &ActorRef<SupervisorMessage>,
    ) {
        let delay =
            self.backoff.fail(std::mem::replace(&mut self.started, Instant::now()).elapsed());
        tracing::error!("The {child:?} actor failed and restarts in {delay:?}: {error}");
        self.restart = Some(remind(supervisor, delay, SupervisorMessage::Restart(child)));
    }
}
