//! The console: pages over the same records and functions as the commands.
//!
//! Pages are whole HTML documents, and links and forms do the work. One script fetches the page
//! again and patches in what has changed.

mod approvals;
mod gate;
mod highlight;
mod jobs;
mod overview;
mod page;
mod parts;
mod plans;
mod run;
mod runs;
mod servers;
mod state;

use std::sync::Arc;

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Router, middleware};
use tokio::net::TcpListener;

pub use self::gate::Gate;
use self::page::{Page, Section};
use self::state::Console;
use crate::base::problem::{During, Problem, Result};
use crate::messages::Address;
use crate::messages::runtime::RuntimeMessage;
use crate::tenant::Tenant;

pub async fn serve(
    listener: TcpListener,
    gate: Gate,
    tenant: Arc<Tenant>,
    runtime: Address<RuntimeMessage>,
) -> Result<()> {
    let console = Arc::new(Console::new(tenant, runtime));
    console.examine();
    let asset = |kind: &'static str, content: &'static str| {
        get(async move || ([(CONTENT_TYPE, kind)], content))
    };
    let routes = Router::new()
        .route("/", get(overview::show))
        .route("/examine", post(overview::examine))
        .route("/approvals", get(approvals::list))
        .route("/approvals/{id}", get(approvals::show).post(approvals::answer))
        .route("/runs", get(runs::list))
        .route("/runs/{id}", get(run::show))
        .route("/files/{name}", get(run::download))
        .route("/jobs", get(jobs::list))
        .route("/jobs/{id}", get(jobs::show))
        .route("/jobs/{id}/cancel", post(jobs::cancel))
        .route("/plans/{id}", get(plans::show))
        .route("/servers", get(servers::list))
        .route("/server", get(servers::show).post(servers::check))
        .route("/console.css", asset("text/css; charset=utf-8", include_str!("console.css")))
        .route("/console.js", asset("text/javascript; charset=utf-8", include_str!("console.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("icon.svg")))
        .fallback(async || {
            let problem = Problem::new("there is no such page").hint("choose one above");
            Page::problem(Section::Overview, StatusCode::NOT_FOUND, &problem)
        })
        .layer(middleware::from_fn_with_state(console.clone(), page::frame))
        .layer(middleware::from_fn_with_state(Arc::new(gate), gate::guard))
        .with_state(console);
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    axum::serve(listener, routes).await.during("the console stopped")
}
