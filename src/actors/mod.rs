//! The actors, which own state and lifecycles. No actor awaits slow work in `handle`: it spawns the
//! work and gets a message back. An actor's fields are handles that outlast its restarts.

mod audit;
mod config_watcher;
mod execution;

mod overflow_grace;
mod registry;
mod runtime;
mod session;
mod sessions;
mod supervisor;
mod upstream;

use std::time::Duration;

use ractor::{Actor, ActorRef, Message};

pub use self::audit::Audit;
pub use self::config_watcher::ConfigWatcher;
pub use self::registry::Registry;
pub use self::runtime::Runtime;
pub use self::sessions::{SessionEndReasons, Sessions};
pub use self::supervisor::{Child, Restartable, Supervisor};
use crate::base::fault;
use crate::base::sync::{self, Task};

pub type Ref<A> = ActorRef<<A as Actor>::Msg>;
pub type Handled<T = ()> = Result<T, ractor::ActorProcessingErr>;

/// Runs `work` in a task and sends its result to `actor`, unless the task is dropped first.
pub fn report_to<M: Message>(
    actor: &ActorRef<M>,
    work: impl Future<Output = M> + Send + 'static,
) -> Task {
    let actor = actor.clone();
    sync::spawn(async move {
        let _ = actor.send_message(work.await);
    })
}

fn remind<M: Message>(actor: &ActorRef<M>, delay: Duration, message: M) -> Task {
    report_to(actor, async move {
        tokio::time::sleep(delay).await;
        message
    })
}
