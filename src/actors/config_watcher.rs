//! Reads the configuration and hands it to the Registry.

use std::sync::Arc;

use ractor::{Actor, ActorRef};

use super::{Handled, report_to};
use crate::context::Context;
use crate::discovery;
use crate::messages::config_watcher::ConfigWatcherMessage;
use crate::messages::registry::RegistryMessage;
use crate::sync::{self, Task};

pub struct ConfigWatcher(pub Arc<Context>);

impl Actor for ConfigWatcher {
    type Msg = ConfigWatcherMessage;
    type State = Task;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Self::Msg>, (): ()) -> Handled<Task> {
        let settings = self.0.settings.clone();
        Ok(report_to(&myself, async move {
            ConfigWatcherMessage::Scanned(
                sync::blocking(move || discovery::discover(&settings)).await.unwrap_or_default(),
            )
        }))
    }

    async fn handle(&self, _: ActorRef<Self::Msg>, message: Self::Msg, _: &mut Task) -> Handled {
        let ConfigWatcherMessage::Scanned(discovery) = message;
        for diagnostic in &discovery.diagnostics {
            tracing::warn!(target: "bridge:discovery", "{diagnostic}");
        }
        self.0.registry.tell(RegistryMessage::Apply(Arc::new(discovery)));
        Ok(())
    }
}
