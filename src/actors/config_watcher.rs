//! Reads the servers and the policy at start, and again whenever their files change.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ractor::{Actor, ActorRef};

use super::fault;
use super::{Handled, remind, report_to};
use crate::base::problem::Problem;
use crate::base::sync::{self, Lock, Task};
use crate::context::Context;
use crate::discovery::restarts::Restarts;
use crate::discovery::watch::Watch;
use crate::discovery::{self, Discovery, Files, Footprint};
use crate::messages::config_watcher::{ConfigWatcherMessage, Scan};
use crate::messages::registry::RegistryMessage;
use crate::messages::upstream::UpstreamMessage;
use crate::request::{Origin, child_span};

/// Lets a burst of events, as from one save, become one scan.
const DEBOUNCE: Duration = Duration::from_millis(100);
/// A file that is gone or broken may be in the middle of a save, so bad news is checked again.
const SECOND_LOOK: Duration = Duration::from_millis(250);
const POLL_INTERVAL: Duration = Duration::from_millis(400);

pub struct ConfigWatcher(pub Arc<Context>);

pub struct State {
    myself: ActorRef<ConfigWatcherMessage>,
    files: Arc<Lock<Files>>,
    /// `None` until the first scan, and an error where changes have to be polled for.
    watch: Arc<Lock<Option<notify::Result<Watch>>>>,
    /// Set by the first event after a scan began; later ones need no message.
    has_changed: Arc<AtomicBool>,
    is_second_look: bool,
    /// As last read. Requests from before the first scan were for other bridges.
    restarts: Option<Restarts>,
    step: Option<Task>,
}

impl Actor for ConfigWatcher {
    type Msg = ConfigWatcherMessage;
    type State = State;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Self::Msg>, (): ()) -> Handled<State> {
        myself.send_message(ConfigWatcherMessage::ScanDue)?;
        Ok(State {
            myself,
            files: Arc::default(),
            watch: Arc::default(),
            has_changed: Arc::default(),
            is_second_look: false,
            restarts: None,
            step: None,
        })
    }

    async fn handle(
        &self,
        myself: ActorRef<Self::Msg>,
        message: Self::Msg,
        state: &mut State,
    ) -> Handled {
        fault::point("config_watcher");
        let scan_after = |delay| Some(remind(&myself, delay, ConfigWatcherMessage::ScanDue));
        match message {
            ConfigWatcherMessage::Changed if state.step.is_none() => {
                state.step = scan_after(DEBOUNCE)
            }
            ConfigWatcherMessage::Changed => {}
            ConfigWatcherMessage::ScanDue => self.scan(state),
            ConfigWatcherMessage::Scanned(scan) => {
                let Scan { discovery, rules, restarts, footprint } =
                    *scan.map_err(|problem| problem.cause)?;
                self.restart_servers(restarts, state);
                if *self.0.rules() != rules {
                    tracing::info!(target: "bridge:policy", "Loaded {}", self.0.settings.policy_path().display());
                    *self.0.rules.lock() = Arc::new(rules);
                }
                let is_doubtful = self
                    .0
                    .discovery
                    .lock()
                    .as_ref()
                    .is_some_and(|applied| is_bad_news(applied, &discovery));
                state.is_second_look = is_doubtful && !state.is_second_look;
                if state.is_second_look {
                    state.step = scan_after(SECOND_LOOK);
                } else {
                    self.apply(discovery);
                    state.step = self.0.is_long_lived.then(|| state.cover(footprint));
                }
            }
            ConfigWatcherMessage::Covered { must_poll: true } => {
                state.step = scan_after(POLL_INTERVAL)
            }
            ConfigWatcherMessage::Covered { must_poll: false } => {
                state.step = state
                    .has_changed
                    .load(Ordering::Relaxed)
                    .then(|| scan_after(DEBOUNCE))
                    .flatten();
            }
        }
        Ok(())
    }
}

fn is_bad_news(before: &Discovery, after: &Discovery) -> bool {
    before
        .servers
        .values()
        .any(|old| after.servers.get(&old.name).is_none_or(|new| new.source != old.source))
        || new_problems(Some(before), after).next().is_some()
}

fn new_problems<'a>(
    before: Option<&'a Discovery>,
    after: &'a Discovery,
) -> impl Iterator<Item = &'a Problem> {
    let known: HashSet<_> = before.iter().flat_map(|before| &before.diagnostics).collect();
    after.diagnostics.iter().filter(move |problem| !known.contains(problem))
}

impl ConfigWatcher {
    fn scan(&self, state: &mut State) {
        state.has_changed.store(false, Ordering::Relaxed);
        let (context, files) = (self.0.clone(), state.files.clone());
        let scanning = sync::blocking(move || {
            let files = files.lock();
            let mut discovery = discovery::discover(&context.settings, &files);
            let path = context.settings.policy_path();
            let (rules, problem) = context.rules().after_reading(files.text_if_present(&path));
            discovery.diagnostics.extend(problem.map(|problem| problem.during(path.display())));
            let restarts = Restarts::read(&context.settings, &files);
            Box::new(Scan { discovery, rules, restarts, footprint: files.take_footprint() })
        });
        state.step =
            Some(report_to(&state.myself, async { ConfigWatcherMessage::Scanned(scanning.await) }));
    }

    fn restart_servers(&self, restarts: Restarts, state: &mut State) {
        let directory = self.0.directory();
        let names = state.restarts.iter().flat_map(|earlier| restarts.since(earlier));
        for server in names.filter_map(|name| directory.servers.get(name)) {
            server.actor.tell(UpstreamMessage::Restart);
        }
        state.restarts = Some(restarts);
    }

    fn apply(&self, discovery: Discovery) {
        let mut applied = self.0.discovery.lock();
        if applied.as_deref() == Some(&discovery) {
            return;
        }
        let mut origin = Origin::background();
        if applied.is_some() {
            origin.span = child_span!(origin, "config reload", servers = discovery.servers.len());
        }
        discovery.register_secrets();
        for problem in new_problems(applied.as_deref(), &discovery) {
            tracing::warn!(target: "bridge:discovery", parent: &origin.span, hint = problem.hint, "{}", problem.cause);
        }
        let discovery = applied.insert(Arc::new(discovery)).clone();
        self.0.registry.tell(RegistryMessage::Apply(discovery, origin));
    }
}

impl State {
    fn cover(&self, footprint: Footprint) -> Task {
        let (watch, has_changed, myself) =
            (self.watch.clone(), self.has_changed.clone(), self.myself.clone());
        let covering = sync::blocking(move || {
            let mut watch = watch.lock();
            let was_polling = matches!(*watch, Some(Err(_)));
            let watch = watch.get_or_insert_with(|| {
                let has_changed = has_changed.clone();
                Watch::new(move || {
                    if !has_changed.swap(true, Ordering::Relaxed) {
                        let _ = myself.send_message(ConfigWatcherMessage::Changed);
                    }
                })
            });
            match watch.as_mut().map(|watch| watch.cover(&footprint)) {
                Ok(Ok(has_moved)) => drop(has_changed.fetch_or(has_moved, Ordering::Relaxed)),
                Ok(Err(error)) => {
                    tracing::debug!(target: "bridge:discovery", "Cannot watch everything, so polling: {error}");
                    return true;
                }
                Err(error) if !was_polling => {
                    tracing::info!(target: "bridge:discovery", "Cannot watch files, so polling: {error}")
                }
                Err(_) => {}
            }
            watch.is_err()
        });
        report_to(&self.myself, async {
            ConfigWatcherMessage::Covered { must_poll: covering.await.unwrap_or(true) }
        })
    }
}
