//! The actor that keeps one Upstream for each discovered server, and publishes the list of servers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use indexmap::IndexMap;
use ractor::{Actor, ActorId, SupervisionEvent};
use tokio::sync::watch;

use super::upstream::Upstream;
use super::{Handled, Ref, Restartable, fault, remind};
use crate::base::backoff::Backoff;
use crate::base::sync::{self, Lock, Task};
use crate::catalog::servers::{Server, ServerList, ServerStatus, assign_aliases};
use crate::config::discovery::Discovery;
use crate::db::Database;
use crate::messages::upstream::UpstreamMessage;
use crate::upstream::Connector;

pub enum RegistryMessage {
    /// Brings the servers in line with the latest configuration.
    Apply(Arc<Discovery>),
    /// The named server's actor failed, and its backoff is over, so it is to be restarted.
    Revive(String),
}

#[derive(Clone)]
pub struct Registry {
    discovery: watch::Receiver<Option<Arc<Discovery>>>,
    /// The operator's server list, from which a user of `serve` takes the shared servers.
    shared_servers: Option<watch::Receiver<Arc<ServerList>>>,
    connector: Connector,
    database: Database,
    server_list: watch::Sender<Arc<ServerList>>,
    /// Each server's Upstream by name, kept so that its actor can be restarted.
    upstreams: Arc<Lock<HashMap<String, Upstream>>>,
}

#[derive(Default)]
pub struct State {
    children: HashMap<ActorId, (String, Instant)>,
    revivals: HashMap<String, (Backoff, Option<Task>)>,
    _following: Option<Task>,
}

impl Restartable for Registry {
    fn close(&self) {
        self.upstreams.lock().values().for_each(|upstream| upstream.server.actor.close());
    }
}

impl Actor for Registry {
    type Msg = RegistryMessage;
    type State = State;
    type Arguments = ();

    /// Starts the actors of the servers in the published list, which restores them after a restart.
    async fn pre_start(&self, myself: Ref<Self>, (): ()) -> Handled<State> {
        let (mut state, server_list) = (State::default(), self.server_list.borrow().clone());
        for name in server_list.servers.keys() {
            self.spawn_upstream(name, &myself, &mut state).await?;
        }
        let mut discovery = self.discovery.clone();
        discovery.mark_changed();
        state._following = Some(sync::spawn(async move {
            while discovery.changed().await.is_ok() {
                let latest = discovery.borrow_and_update().clone();
                latest.map(|latest| myself.send_message(RegistryMessage::Apply(latest)));
            }
        }));
        Ok(state)
    }

    async fn handle(&self, myself: Ref<Self>, message: Self::Msg, state: &mut State) -> Handled {
        fault::point("registry");
        match message {
            RegistryMessage::Apply(discovery) => self.apply(discovery, &myself, state).await,
            RegistryMessage::Revive(name) => self.spawn_upstream(&name, &myself, state).await,
        }
    }

    async fn handle_supervisor_evt(
        &self,
        myself: Ref<Self>,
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
                let delay = backoff.fail(started.elapsed());
                *revival = Some(remind(&myself, delay, RegistryMessage::Revive(name)));
            }
            _ => {}
        }
        Ok(())
    }

    async fn post_stop(&self, myself: Ref<Self>, _: &mut State) -> Handled {
        myself.stop_children_and_wait(None, None).await;
        Ok(())
    }
}

impl Registry {
    pub fn new(
        discovery: watch::Receiver<Option<Arc<Discovery>>>,
        shared_servers: Option<watch::Receiver<Arc<ServerList>>>,
        connector: Connector,
        database: Database,
    ) -> Self {
        let (server_list, upstreams) = Default::default();
        Self { discovery, shared_servers, connector, database, server_list, upstreams }
    }

    pub fn server_list(&self) -> watch::Receiver<Arc<ServerList>> {
        self.server_list.subscribe()
    }

    fn own_server(&self, name: &str) -> Option<Arc<Server>> {
        Some(self.upstreams.lock().get(name)?.server.clone())
    }

    async fn spawn_upstream(&self, name: &str, myself: &Ref<Self>, state: &mut State) -> Handled {
        let Some(upstream) = self.upstreams.lock().get(name).cloned() else { return Ok(()) };
        let (actor, _) = Actor::spawn_linked(None, upstream, (), myself.get_cell()).await?;
        state.children.insert(actor.get_id(), (name.to_owned(), Instant::now()));
        // Resend the server's definition, since its actor may have missed a change while it was
        // down.
        if let Some(definition) = self.server_list.borrow().discovery.servers.get(name) {
            actor.send_message(UpstreamMessage::Redefine(definition.clone().into()))?;
        }
        Ok(())
    }

    async fn apply(
        &self,
        discovery: Arc<Discovery>,
        myself: &Ref<Self>,
        state: &mut State,
    ) -> Handled {
        let previous = self.server_list.borrow().clone();
        let mut aliases = previous.aliases.clone();
        assign_aliases(&mut aliases, &discovery);
        let mut servers = IndexMap::new();
        for (name, definition) in &discovery.servers {
            if let Some(shared_servers) =
                self.shared_servers.as_ref().filter(|_| definition.launch.sharing.is_shared)
            {
                if let Some(shared) = shared_servers.borrow().servers.get(name) {
                    let kept = previous.servers.get(name).filter(|it| it.is_same_instance(shared));
                    let own = kept.cloned().unwrap_or_else(|| shared.for_another_user().into());
                    servers.insert(name.clone(), own);
                }
                continue;
            }
            let definition = Arc::new(definition.clone());
            if let Some(server) = self.own_server(name) {
                server.actor.tell(UpstreamMessage::Redefine(definition));
                servers.insert(name.clone(), server);
                continue;
            }
            let (status, reader) = watch::channel(ServerStatus::new(definition));
            let server = Arc::new(Server::new(name, aliases.get(name).unwrap_or_default(), reader));
            servers.insert(name.clone(), server.clone());
            let upstream = Upstream {
                connector: self.connector.clone(),
                database: self.database.clone(),
                server,
                status,
            };
            self.upstreams.lock().insert(name.clone(), upstream);
            self.spawn_upstream(name, myself, state).await?;
        }
        let is_kept = |server: &Arc<Server>| {
            servers.get(&server.name).is_some_and(|it| Arc::ptr_eq(it, server))
        };
        for (name, removed) in self.upstreams.lock().extract_if(|_, it| !is_kept(&it.server)) {
            state.revivals.remove(&name);
            removed.server.actor.tell(UpstreamMessage::Retire);
            removed.server.actor.close();
        }
        state.children.retain(|_, (name, _)| self.own_server(name).is_some());
        let is_new =
            |(name, id): &(&String, &u64)| previous.discovery.restarts.get(*name) != Some(id);
        let restarted = discovery.restarts.iter().filter(is_new).map(|(name, _)| name);
        for server in restarted
            .filter(|name| previous.servers.contains_key(*name))
            .filter_map(|name| self.own_server(name))
        {
            server.actor.tell(UpstreamMessage::Restart);
        }
        let server_list = ServerList::new(previous.generation + 1, discovery, aliases, servers);
        self.server_list.send_replace(Arc::new(server_list));
        Ok(())
    }
}
