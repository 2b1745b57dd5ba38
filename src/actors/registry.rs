//! Keeps one Upstream for each discovered server, and publishes the directory of them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use indexmap::IndexMap;
use ractor::{Actor, ActorCell, ActorId, ActorRef, SupervisionEvent};

use tracing::Instrument;

use super::backoff::Backoff;
use super::fault;
use super::upstream::Upstream;
use super::{Handled, remind};
use crate::base::sync::{Lock, Task};
use crate::context::Context;
use crate::directory::{Directory, Server, ServerStatus, assign_aliases};
use crate::discovery::{Definition, Discovery};
use crate::messages::Address;
use crate::messages::registry::RegistryMessage;
use crate::messages::upstream::UpstreamMessage;
use crate::request::Origin;

pub struct Registry(pub Arc<Context>);

#[derive(Default)]
pub struct State {
    children: HashMap<ActorId, (String, Instant)>,
    revivals: HashMap<String, (Backoff, Option<Task>)>,
}

impl Actor for Registry {
    type Msg = RegistryMessage;
    type State = State;
    type Arguments = ();

    /// After a restart, the published directory is the state to go on from.
    async fn pre_start(&self, myself: ActorRef<Self::Msg>, (): ()) -> Handled<State> {
        let mut state = State::default();
        for server in self.0.directory().servers.values() {
            self.spawn_upstream(server, myself.get_cell(), &mut state).await?;
        }
        if let Some(discovery) = self.0.discovery.lock().clone() {
            myself.send_message(RegistryMessage::Apply(discovery, Origin::background()))?;
        }
        self.0.registry.bind(myself);
        Ok(state)
    }

    async fn handle(
        &self,
        myself: ActorRef<Self::Msg>,
        message: Self::Msg,
        state: &mut State,
    ) -> Handled {
        fault::point("registry");
        match message {
            RegistryMessage::Apply(discovery, origin) => {
                self.apply(discovery, myself.get_cell(), state).instrument(origin.span).await
            }
            RegistryMessage::Revive(name) => match self.0.directory().servers.get(&name) {
                Some(server) => self.spawn_upstream(server, myself.get_cell(), state).await,
                None => Ok(()),
            },
        }
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Self::Msg>,
        event: SupervisionEvent,
        state: &mut State,
    ) -> Handled {
        match event {
            SupervisionEvent::ActorTerminated(actor, ..) => {
                drop(state.children.remove(&actor.get_id()))
            }
            SupervisionEvent::ActorFailed(actor, error) => {
                let Some((name, started)) = state.children.remove(&actor.get_id()) else {
                    return Ok(());
                };
                tracing::error!("The actor of MCP server {name} failed: {error}");
                let (backoff, revival) = state.revivals.entry(name.clone()).or_default();
                *revival = Some(remind(
                    &myself,
                    backoff.fail(started.elapsed()),
                    RegistryMessage::Revive(name),
                ));
            }
            _ => {}
        }
        Ok(())
    }

    async fn post_stop(&self, myself: ActorRef<Self::Msg>, _: &mut State) -> Handled {
        myself.stop_children_and_wait(None, None).await;
        Ok(())
    }
}

impl Registry {
    async fn spawn_upstream(
        &self,
        server: &Arc<Server>,
        parent: ActorCell,
        state: &mut State,
    ) -> Handled {
        let upstream = Upstream { context: self.0.clone(), server: server.clone() };
        let (actor, _) = Actor::spawn_linked(None, upstream, (), parent).await?;
        state.children.insert(actor.get_id(), (server.name.clone(), Instant::now()));
        Ok(())
    }

    async fn apply(
        &self,
        discovery: Arc<Discovery>,
        myself: ActorCell,
        state: &mut State,
    ) -> Handled {
        let previous = self.0.directory();
        let mut aliases = previous.aliases.clone();
        assign_aliases(&mut aliases, &discovery);
        let mut servers = IndexMap::new();
        for (name, definition) in &discovery.servers {
            let server = match previous.servers.get(name) {
                Some(server) => redefine(server, definition),
                None => {
                    let server = Arc::new(Server {
                        name: name.clone(),
                        alias: aliases.get(name).unwrap_or_default().to_owned(),
                        actor: Address::new("connection to that server"),
                        status: Lock::new(ServerStatus::new(definition.clone())),
                        restarts: 0.into(),
                        users: Lock::default(),
                    });
                    self.spawn_upstream(&server, myself.clone(), state).await?;
                    server
                }
            };
            servers.insert(name.clone(), server);
        }
        for removed in
            previous.servers.values().filter(|server| !servers.contains_key(&server.name))
        {
            state.revivals.remove(&removed.name);
            removed.actor.tell(UpstreamMessage::Retire);
            removed.actor.close();
        }
        state.children.retain(|_, (name, _)| servers.contains_key(name));
        if previous.generation == 0 || previous.discovery.servers != discovery.servers {
            tracing::info!(target: "bridge:discovery", "Discovered {} MCP servers", servers.len());
        }
        self.0.directory.send_replace(Arc::new(Directory::new(
            previous.generation + 1,
            discovery,
            aliases,
            servers,
        )));
        Ok(())
    }
}

/// A new description, or a move to another file, restarts nothing.
fn redefine(server: &Arc<Server>, definition: &Definition) -> Arc<Server> {
    let mut status = server.status.lock();
    if status.definition.launch != definition.launch {
        *status = ServerStatus::new(definition.clone());
        server.actor.tell(UpstreamMessage::Redefined);
    } else if *status.definition != *definition {
        status.definition = Arc::new(definition.clone());
    }
    server.clone()
}
