//! The web console, whose pages use the same records and functions as the commands.
//!
//! Pages are whole HTML documents, and links and forms do the work. One script refetches the
//! current page and patches in what has changed.

mod answers;
mod approvals;
mod attention;
mod calls;
mod credentials;
mod downloads;
mod file_changes;
mod gate;
mod highlight;
mod jobs;
mod on_demand;
mod overview;
mod page;
mod parts;
mod plans;
pub mod prefix;
mod presence;
mod projects_label;
mod request;
mod run;
mod runs;
mod server_condition;
mod servers;
mod sign_in;
mod state;
mod time_zone;
mod tool_changes;
mod waiting;
mod workflows;

use std::sync::Arc;

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Extension, Router, middleware};
use tokio::net::TcpListener;

pub use self::downloads::page_for;
pub use self::gate::{Gate, cookie, harden};
pub use self::on_demand::show_requests;
use self::page::{Page, Section};
pub use self::sign_in::sign_in_page;
pub use self::state::Console;
use crate::base::problem::{During, Problem, Result};

/// Serves the console to the local user, for `mcp-bridge console`.
pub async fn serve(listener: TcpListener, gate: Arc<Gate>, console: Arc<Console>) -> Result<()> {
    let routes = pages()
        .layer(Extension(console))
        .layer(middleware::from_fn_with_state(gate, gate::guard))
        .merge(assets())
        .layer(middleware::map_response(harden));
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    axum::serve(listener, prefix::serve_under("", routes)).await.during("the console stopped")
}

/// Returns the routes of the console's pages. Each request must carry its user's [`Console`] as an
/// extension.
pub fn pages() -> Router {
    Router::new()
        .route("/", get(overview::show))
        .route("/examine", post(overview::examine))
        .route("/guard/clear", post(projects_label::clear))
        .route("/approvals", get(approvals::list))
        .route("/approvals/{id}", get(request::show).post(request::answer))
        .route("/approvals/{id}/withdraw", post(request::withdraw))
        .route("/remembered/{id}/forget", post(approvals::forget))
        .route("/leaving", post(page::note_leaving))
        .route("/runs", get(runs::list))
        .route("/runs/{id}", get(run::show))
        .route("/runs/{id}/files/{file}", get(file_changes::difference))
        .route("/runs/{id}/undo", get(file_changes::preview).post(file_changes::undo))
        .route("/files/{name}", get(downloads::file))
        .route("/download/files/{name}", get(downloads::page))
        .route("/jobs", get(jobs::list))
        .route("/jobs/{id}", get(jobs::show))
        .route("/jobs/{id}/cancel", post(jobs::cancel))
        .route("/plans/{id}", get(plans::show))
        .route("/workflows", get(workflows::list::show))
        .route("/workflows/{name}", get(workflows::details::show))
        .route("/workflows/{name}/run", post(workflows::actions::run))
        .route("/workflows/{name}/schedule", post(workflows::actions::schedule))
        .route("/workflows/{name}/share", post(workflows::actions::share))
        .route("/workflows/{name}/change", post(workflows::actions::change))
        .route("/workflows/{name}/review", post(workflows::actions::review))
        .route("/servers", get(servers::list))
        .route("/server", get(servers::show).post(servers::check))
        .route("/server/accept", post(tool_changes::accept))
        .route("/server/secret", post(credentials::save_secrets))
        .route("/server/secret/remove", post(credentials::remove_secret))
        .route("/server/login", post(credentials::log_in))
        .route("/server/callback", get(credentials::finish_login))
        .route("/server/logout", post(credentials::log_out))
        .fallback(async || {
            let problem = Problem::new("there is no such page").hint("choose one above");
            Page::problem(Section::Overview, StatusCode::NOT_FOUND, &problem)
        })
        .layer(middleware::from_fn(page::frame))
}

pub fn assets() -> Router {
    let asset = |kind: &'static str, content: &'static str| get(([(CONTENT_TYPE, kind)], content));
    Router::new()
        .route("/console.css", asset("text/css; charset=utf-8", include_str!("console.css")))
        .route("/console.js", asset("text/javascript; charset=utf-8", include_str!("console.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("icon.svg")))
}
