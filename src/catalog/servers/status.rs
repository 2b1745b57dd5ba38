//! What is known of a server now. Its Upstream alone writes this, so that runs need not ask.

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::config::discovery::Definition;
use crate::messages::upstream::Link;
use crate::upstream::Connection;
use crate::upstream::tools::ToolSet;

pub enum Activity {
    Idle,
    Starting,
    Serving(Arc<Connection>),
}

pub struct ServerStatus {
    definition: Arc<Definition>,
    /// As last listed, which may have been by an earlier process.
    tools: Option<Arc<ToolSet>>,
    activity: Activity,
    /// The places for calls that must not all run at once.
    call_slots: Arc<Semaphore>,
    /// How often it has ended unasked, or been restarted by the user.
    restarts: u64,
}

impl ServerStatus {
    pub fn new(definition: Arc<Definition>) -> Self {
        let places = definition.launch.concurrency.map_or(1, |places| places.get().into());
        let call_slots = Arc::new(Semaphore::new(places));
        Self { definition, tools: None, activity: Activity::Idle, call_slots, restarts: 0 }
    }

    pub fn definition(&self) -> &Arc<Definition> {
        &self.definition
    }

    pub fn tools(&self) -> Option<Arc<ToolSet>> {
        self.tools.clone()
    }

    pub fn call_slots(&self) -> Arc<Semaphore> {
        self.call_slots.clone()
    }

    pub fn restarts(&self) -> u64 {
        self.restarts
    }

    pub fn is_starting(&self) -> bool {
        matches!(self.activity, Activity::Starting)
    }

    /// `None` unless it is running.
    pub fn link(&self) -> Option<Link> {
        let Activity::Serving(connection) = &self.activity else { return None };
        let tools = self.tools.clone().filter(|_| connection.is_open())?;
        Some(Link { connection: connection.clone(), tools })
    }

    /// Returns whether it must start afresh. A new description or file does not make it.
    pub fn redefine(&mut self, definition: Arc<Definition>) -> bool {
        let is_another_launch = self.definition.launch != definition.launch;
        if is_another_launch {
            *self = Self { restarts: self.restarts, ..Self::new(definition) };
        } else {
            self.definition = definition;
        }
        is_another_launch
    }

    /// Refuses cached tools that are of another definition, or older than a real listing.
    pub fn recall(&mut self, definition: &Definition, tools: Arc<ToolSet>) {
        if self.definition.launch == definition.launch {
            self.tools.get_or_insert(tools);
        }
    }

    /// A server that is running has tools, so the two are set together.
    pub fn show(&mut self, activity: Activity, listed: Option<Arc<ToolSet>>) {
        (self.activity, self.tools) = (activity, listed.or(self.tools.take()));
    }

    pub fn count_restart(&mut self) {
        self.restarts += 1;
    }
}
