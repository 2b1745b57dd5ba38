//! The actor that reads the servers, the policy and the folder grants at start, and again whenever
//! their files change.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ractor::{Actor, ActorRef};
use tokio::sync::watch;

use super::{Handled, Ref, Restartable, fault, remind, report_to};
use crate::base::problem::{Problem, Result};
use crate::base::request::{Origin, child_span};
use crate::base::settings::Settings;
use crate::base::sync::{self, Lock, Task};
use crate::catalog::servers::restarts;
use crate::config::discovery::watch::Watch;
use crate::config::discovery::{self, Discovery, Files, Footprint};
use crate::consent::policy::Rules;
use crate::db::Database;
use crate::files::grants::Folders;

/// The delay before a scan, so that a burst of file events, as from one save, causes only one.
const DEBOUNCE: Duration = Duration::from_millis(100);
/// A file that is missing or broken may be in the middle of a save, so such a result is applied
/// only after scanning again this much later.
const RESCAN_DELAY: Duration = Duration::from_millis(250);
const POLL_INTERVAL: Duration = Duration::from_millis(400);

pub struct Configuration {
    pub discovery: Discovery,
    pub rules: Rules,
    pub footprint: Footprint,
}

pub enum ConfigWatcherMessage {
    Changed,
    ScanDue,
    Scanned(Result<Box<Configuration>>),
    /// The file watches now cover the paths that the last scan read. If some could not be watched,
    /// `must_poll` is set.
    Covered {
        must_poll: bool,
    },
}

#[derive(Clone)]
pub struct ConfigWatcher {
    pub settings: Arc<Settings>,
    /// Whether the process outlasts one command, which makes the files worth watching.
    pub is_long_lived: bool,
    /// Publishes the discovered servers. It holds `None` until the first scan.
    pub discovery: watch::Sender<Option<Arc<Discovery>>>,
    pub rules: watch::Sender<Arc<Rules>>,
    pub folders: Arc<Folders>,
    pub database: Database,
}

pub struct State {
    myself: ActorRef<ConfigWatcherMessage>,
    files: Arc<Lock<Files>>,
    /// The file watcher. It is `None` until the first scan, and an error if changes must be polled
    /// for.
    watch: Arc<Lock<Option<notify::Result<Watch>>>>,
    /// Whether a file has changed since the last scan began. Only the first such event sends a
    /// message.
    has_changed: Arc<AtomicBool>,
    is_rescan: bool,
    step: Option<Task>,
}

impl Restartable for ConfigWatcher {}

impl Actor for ConfigWatcher {
    type Msg = ConfigWatcherMessage;
    type State = State;
    type Arguments = ();

    async fn pre_start(&self, myself: Ref<Self>, (): ()) -> Handled<State> {
        myself.send_message(ConfigWatcherMessage::ScanDue)?;
        Ok(State {
            myself,
            files: Arc::default(),
            watch: Arc::default(),
            has_changed: Arc::default(),
            is_rescan: false,
            step: None,
        })
    }

    async fn handle(&self, myself: Ref<Self>, message: Self::Msg, state: &mut State) -> Handled {
        fault::point("config_watcher");
        let scan_after = |delay| Some(remind(&myself, delay, ConfigWatcherMessage::ScanDue));
        match message {
            ConfigWatcherMessage::Changed if state.step.is_none() => {
                state.step = scan_after(DEBOUNCE)
            }
            ConfigWatcherMessage::Changed => {}
            ConfigWatcherMessage::ScanDue => self.scan(state),
            ConfigWatcherMessage::Scanned(scan) => {
                let Configuration { discovery, rules, footprint } =
                    *scan.map_err(|problem| problem.cause)?;
                if **self.rules.borrow() != rules {
                    tracing::info!(target: "bridge:policy", "Loaded {}", self.settings.paths.policy_path().display());
                    self.rules.send_replace(Arc::new(rules));
                }
                let applied = self.discovery.borrow().clone();
                let is_doubtful = applied
                    .is_some_and(|applied| has_lost_servers_or_new_problems(&applied, &discovery));
                state.is_rescan = is_doubtful && !state.is_rescan;
                if state.is_rescan {
                    state.step = scan_after(RESCAN_DELAY);
                } else {
                    self.apply(discovery);
                    state.step = self.is_long_lived.then(|| state.cover(footprint));
                }
            }
            ConfigWatcherMessage::Covered { must_poll: true } => {
                state.step = scan_after(POLL_INTERVAL)
            }
            ConfigWatcherMessage::Covered { must_poll: false } => {
                let has_changed = state.has_changed.load(Ordering::Relaxed);
                state.step = scan_after(DEBOUNCE).filter(|_| has_changed);
            }
        }
        Ok(())
    }
}

fn has_lost_servers_or_new_problems(before: &Discovery, after: &Discovery) -> bool {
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
        let (settings, files) = (self.settings.clone(), state.files.clone());
        let (rules, folders) = (self.rules.borrow().clone(), self.folders.clone());
        let database = self.database.clone();
        let scanning = sync::blocking(move || {
            let (files, path) = (files.lock(), settings.paths.policy_path());
            let mut discovery = discovery::discover(&settings, &files);
            discovery.restarts = restarts::latest(&database, &settings.paths, &files);
            let (rules, problem) = rules.after_reading(files.text_if_present(&path));
            discovery.diagnostics.extend(problem.map(|problem| problem.during(path.display())));
            folders.reload(&files);
            Box::new(Configuration { discovery, rules, footprint: files.take_footprint() })
        });
        state.step =
            Some(report_to(&state.myself, async { ConfigWatcherMessage::Scanned(scanning.await) }));
    }

    fn apply(&self, discovery: Discovery) {
        let applied = self.discovery.borrow().clone();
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
        if applied.is_none_or(|applied| applied.servers != discovery.servers) {
            tracing::info!(target: "bridge:discovery", parent: &origin.span, "Discovered {} MCP servers", discovery.servers.len());
        }
        self.discovery.send_replace(Some(Arc::new(discovery)));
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
