//! The top of the overview: all that waits for the user, or has gone wrong and still is so.

use std::sync::Arc;

use maud::{Markup, html};
use serde_json::Value;

use super::parts::{self, field, shown};
use super::server_condition::Condition;
use super::state::Console;
use super::waiting::waiting_for_others;
use super::{answers, run, servers, workflows};
use crate::base::problem::Result;
use crate::base::settings::Paths;
use crate::catalog::servers::Server;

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
            @for run in waiting_for_others(console, logs, unfinished) {
                p.notice.warning {
                    "A job waits for " (shown(field(run, "user"))) " to answer: "
                    a href={ "/runs/" (field(run, "execution_id")) } { code { (run::gist(field(run, "code"))) } }
                }
            }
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
