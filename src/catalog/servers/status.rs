//! A server's current status. Only its Upstream actor writes it, and runs read it without sending
//! that actor a message.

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
    /// The server's tools as they were last listed, possibly by an earlier bridge process.
    tools: Option<Arc<ToolSet>>,
    activity: Activity,
    /// Limits how many calls run at once, for those calls whose concurrency is restricted.
    call_slots: Arc<Semaphore>,
    /// How often the server has exited unexpectedly or been restarted by the user.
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

    /// Returns the server's connection and tools, or `None` unless the server is running.
    pub fn link(&self) -> Option<Link> {
        let Activity::Serving(connection) = &self.activity else { return None };
        let tools = self.tools.clone().filter(|_| connection.is_open())?;
        Some(Link { connection: connection.clone(), tools })
    }

    /// Replaces the server's definition, and returns whether the server must be restarted. A change
    /// to only its description or its source file needs no restart.
    pub fn redefine(&mut self, definition: Arc<Definition>) -> bool {
        let is_another_launch = self.definition.launch != definition.launch;
        if is_another_launch {
            *self = Self { restarts: self.restarts, ..Self::new(definition) };
        } else {
            self.definition = definition;
        }
        is_another_launch
    }

    /// Adopts a tool list from the disk cache, unless it belongs to another definition. Tools that
    /// are known already stay, unless it `replaces` them.
    pub fn recall(&mut self, definition: &Definition, tools: Arc<ToolSet>, replaces: bool) {
        if self.definition.launch == definition.launch && (replaces || self.tools.is_none()) {
            self.tools = Some(tools);
        }
    }

    /// Sets the server's activity and any newly listed tools together, so that a running server is
    /// never seen without tools.
    pub fn show(&mut self, activity: Activity, listed: Option<Arc<ToolSet>>) {
        (self.activity, self.tools) = (activity, listed.or(self.tools.take()));
    }

    /// The person may have accepted the changes, so the tools must be reviewed again.
    pub fn forget_changed_tools(&mut self) {
        self.tools.take_if(|tools| tools.has_changes);
    }

    pub fn count_restart(&mut self) {
        self.restarts += 1;
    }
}
