//! The top of the overview: all that waits for the user, or has gone wrong and still is so.

use std::sync::Arc;

use maud::{Markup, html};
use serde_json::Value;

use super::parts::{self, field, shown};
use super::server_condition::Condition;
use super::state::Console;
use super::waiting::waiting_runs;
use super::{answers, run, servers, workflows};
use crate::base::problem::Result;
use crate::base::settings::{Paths, Settings};
use crate::catalog::servers::Server;
use crate::run::Storage;

/// `unfinished` are the runs without an end, of the users whose `logs` these are. It blocks.
pub fn section(
    console: &Console,
    servers: &[Arc<Server>],
    logs: &[(Option<String>, Paths)],
    unfinished: &[Value],
) -> Result<Markup> {
    Ok(html! {
        div #attention {
            @for request in console.tenant.storage().approvals.open_requests()? {
                p.notice.warning { "This waits for you: " (answers::link(&request)) }
            }
            (waiting_for_others(console, logs, unfinished))
            @for server in servers { (server_notices(server, console)) }
            @for problem in &console.broken_entries() { (parts::problem(problem)) }
            (workflows::list::failure_notices(console)?)
        }
    })
}

fn server_notices(server: &Arc<Server>, console: &Console) -> Markup {
    let link =
        html! { "The server " a href=(servers::address(&server.name)) { (shown(&server.name)) } };
    html! {
        @if let Some(problem) = Condition::of(server, console).obstacle {
            p.notice.bad { (link) " does not work: " (parts::brief_cause(&problem, 200)) }
        }
        @if server.tools().is_some_and(|tools| tools.has_changes) {
            p.notice.warning { (link) " has changed its tools, and you have not accepted that yet." }
        }
    }
}

/// Shows an admin the runs that wait for another user's answer. Only the databases of users who
/// have a run going are opened.
fn waiting_for_others(
    console: &Console,
    logs: &[(Option<String>, Paths)],
    unfinished: &[Value],
) -> Markup {
    let mut notices = Vec::new();
    for (user, paths) in
        logs.iter().filter(|(user, _)| user.as_deref() != console.principal().user_name())
    {
        let is_going =
            |run: &&Value| run["status"] == "running" && run["user"].as_str() == user.as_deref();
        let going = Vec::from_iter(unfinished.iter().filter(is_going));
        if going.is_empty() {
            continue;
        }
        let theirs = Settings { paths: paths.clone(), ..console.tenant.settings().clone() };
        let open = waiting_runs(&Storage::new(&theirs)).unwrap_or_default();
        let waiting = going
            .into_iter()
            .filter(|run| open.iter().any(|(id, _)| field(run, "execution_id").starts_with(id)));
        notices.extend(waiting.map(|run| html! {
            p.notice.warning {
                "A job waits for " (shown(field(run, "user"))) " to answer: "
                a href={ "/runs/" (field(run, "execution_id")) } { code { (run::gist(field(run, "code"))) } }
            }
        }));
    }
    html! { @for notice in notices { (notice) } }
}
