//! The folders that servers ask us for: the client's roots, or those that an entry lists.

use std::time::Duration;

use reqwest::Url;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::base::settings::Environment;
use crate::config::discovery::{Endpoint, Launch, Local, RootsChoice};

const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
enum State {
    #[default]
    NotOffered,
    Requested,
    /// The client's answer to `roots/list`.
    Known(Value),
}

#[derive(Clone, Default)]
pub struct Roots(watch::Sender<State>);

impl Roots {
    /// Returns the roots to offer one server, given that `self` holds the client's roots.
    pub fn for_server(&self, launch: &Launch, environment: &Environment) -> Self {
        match (&launch.roots, &launch.endpoint) {
            // A server whose arguments name a folder gets no roots, since it would use them in
            // place of that folder.
            (RootsChoice::Automatic, Endpoint::Local(local))
                if names_a_folder(local, environment) =>
            {
                Self::default()
            }
            (RootsChoice::Automatic | RootsChoice::OfTheClient, _) => self.clone(),
            (RootsChoice::Withheld, _) => Self::default(),
            (RootsChoice::Listed(folders), _) => {
                let uri = |folder: &String| match Url::parse(folder) {
                    Ok(url) if url.scheme() == "file" => Some(url),
                    _ => Url::from_file_path(environment.absolute(folder)).ok(),
                };
                let roots = folders.iter().filter_map(uri).map(|uri| json!({"uri": uri.as_str()}));
                let listed = Self::default();
                listed.set(Some(&json!({"roots": roots.collect::<Value>()})));
                listed
            }
        }
    }

    pub fn expect(&self) {
        self.0.send_replace(State::Requested);
    }

    pub fn set(&self, answer: Option<&Value>) {
        let roots = answer.map(|answer| &answer["roots"]).filter(|roots| roots.is_array());
        self.0.send_replace(State::Known(json!({"roots": roots.unwrap_or(&json!([]))})));
    }

    pub fn are_offered(&self) -> bool {
        !matches!(*self.0.borrow(), State::NotOffered)
    }

    pub async fn answer(&self) -> Value {
        let mut state = self.0.subscribe();
        let answered = state.wait_for(|state| !matches!(state, State::Requested));
        let _ = tokio::time::timeout(CLIENT_TIMEOUT, answered).await;
        match &*state.borrow() {
            State::Known(answer) => answer.clone(),
            State::NotOffered | State::Requested => json!({"roots": []}),
        }
    }

    /// Calls `on_change` each time the client reports its roots, until the future is dropped.
    pub async fn follow<F: Future<Output = ()>>(&self, on_change: impl Fn() -> F) {
        let mut state = self.0.subscribe();
        while state.changed().await.is_ok() {
            if matches!(*state.borrow(), State::Known(_)) {
                on_change().await;
            }
        }
    }
}

/// Whether a local server's definition names a folder. An absolute path that does not exist counts
/// too, since it may be created later or lie in a container.
fn names_a_folder(local: &Local, environment: &Environment) -> bool {
    let directory = local.directory(environment);
    local
        .paths(environment)
        .any(|path| directory.join(&path).metadata().map_or(path.is_absolute(), |it| it.is_dir()))
}
