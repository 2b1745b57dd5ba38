//! The part of a server's page on which its changed tools are seen and accepted.

use axum::http::StatusCode;
use axum::response::Redirect;
use axum::{Extension, Form};
use maud::{Markup, html};
use serde::Deserialize;

use super::page::{Page, Section};
use super::parts;
use super::state::{Console, Shared};
use crate::base::problem::Result;
use crate::base::sync;
use crate::catalog::changes;
use crate::catalog::servers::restarts;
use crate::messages::upstream::UpstreamMessage;

#[derive(Deserialize)]
pub struct Acceptance {
    name: String,
    /// The digest of the changes on the page.
    shown: String,
}

/// Blocks.
pub fn section(server: &str, console: &Console) -> Result<Markup> {
    let changes = console.tenant.storage().tool_changes.pending(server)?;
    let lines = Vec::from_iter(changes.iter().flat_map(|change| change.lines(server)));
    Ok(html! {
        @if !changes.is_empty() {
            (parts::block("Changed tools", &lines.join("\n")))
            form.card.spread #accept method="post" action="/server/accept" {
                p { "Until you accept the changes, the guard takes this text for a stranger's. Accepting restarts the server." }
                input type="hidden" name="name" value=(server);
                input type="hidden" name="shown" value=(changes::digest(&changes));
                button { "Accept the changes" }
            }
        }
    })
}

pub async fn accept(
    Extension(console): Shared,
    Form(Acceptance { name, shown }): Form<Acceptance>,
) -> Result<Redirect, Page> {
    let accepting = sync::blocking(move || {
        let (tenant, storage) = (&console.tenant, console.tenant.storage());
        let server = tenant.server_list().find(&name)?;
        storage.tool_changes.accept(&server.name, Some(&shown))?;
        // A team's user has servers in this process alone, which watches for no request of theirs.
        if console.principal().shares_the_bridge() {
            server.actor.tell(UpstreamMessage::Restart);
        } else {
            restarts::request(&server.name, &storage.database, &tenant.settings().paths)?;
        }
        Ok(Redirect::to(&parts::server_address("/server", &server.name)))
    });
    let accepted = accepting.await.flatten();
    accepted.map_err(|problem| Page::problem(Section::Servers, StatusCode::CONFLICT, &problem))
}
