//! The console that a bridge on stdio starts to ask the person, when their client cannot.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::gate::Gate;
use super::state::Console;
use crate::base::browser;
use crate::base::problem::{During, Result};
use crate::base::request::asking::PageRequest;
use crate::base::sync::{self, Task};

/// `xdg-open` fails within this time if it finds no browser. A browser itself keeps running.
const FAILURE_WINDOW: Duration = Duration::from_secs(1);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A console that is being served.
struct Site {
    gate: Arc<Gate>,
    _serving: Task,
}

/// Shows each request in the person's browser. Nothing listens before the first one comes.
pub async fn show_requests(mut requests: mpsc::Receiver<PageRequest>, console: Console) {
    let (console, mut site) = (Arc::new(console), None);
    let mut _reopening = None;
    while let Some(PageRequest { id, shown }) = requests.recv().await {
        if site.is_none() {
            let listening = listen().await.inspect_err(|it| tracing::warn!("{}", it.cause));
            site = listening.ok().map(|(listener, gate)| Site {
                _serving: sync::spawn(
                    super::serve(listener, gate.clone(), console.clone()).map(drop),
                ),
                gate,
            });
        }
        let Some(Site { gate, .. }) = &site else { continue };
        if console.page.is_open() {
            _reopening = Some(sync::spawn(reopen_if_closed(console.clone(), gate.clone())));
        } else if !open(&console, gate, &id).await {
            continue;
        }
        let _ = shown.send(());
    }
}

async fn listen() -> Result<(TcpListener, Arc<Gate>)> {
    let attempt = "cannot start the page for approvals";
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.during(attempt)?;
    let gate = Gate::new(listener.local_addr().during(attempt)?.port());
    Ok((listener, Arc::new(gate)))
}

async fn open(console: &Console, gate: &Gate, id: &str) -> bool {
    let address = gate.address_of(&format!("/approvals/{id}"));
    let is_open = match browser::open(&address, &console.tenant.settings().environment) {
        Some(mut browser) => match timeout(FAILURE_WINDOW, browser.wait()).await {
            Ok(exit) => exit.is_ok_and(|status| status.success()),
            Err(_still_running) => true,
        },
        None => false,
    };
    if is_open {
        console.page.note_sign_of_life();
    } else {
        tracing::warn!("Cannot open a browser to ask for approval; BROWSER can name one");
    }
    is_open
}

/// Opens a page after all if the one that was to show a request closes while one is still waiting.
async fn reopen_if_closed(console: Arc<Console>, gate: Arc<Gate>) {
    loop {
        sleep(CHECK_INTERVAL).await;
        let store = console.tenant.storage().approvals.clone();
        let waiting = sync::blocking(move || store.open_requests()).await.flatten();
        let Some(newest) = waiting.unwrap_or_default().pop() else { return };
        if !console.page.is_open() {
            open(&console, &gate, &newest.id).await;
            return;
        }
    }
}
