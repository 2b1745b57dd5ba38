//! The guard's label on `/projects`, and the form that clears it, as `mcp-bridge guard` does.

use axum::Extension;
use axum::http::StatusCode;
use axum::response::Redirect;
use maud::{Markup, html};

use super::page::{Page, Section};
use super::parts::shown;
use super::state::{Console, Shared};
use crate::base::sync;
use crate::consent::guard::{Holder, LabelStore};

fn store(console: &Console) -> LabelStore {
    LabelStore(console.tenant.storage().database.clone())
}

/// Renders the label, or nothing if `/projects` counts as the user's own. It blocks.
pub fn section(console: &Console) -> Markup {
    let label = store(console).read(&Holder::Projects).ok().filter(|it| !it.is_nothing());
    html! {
        @if let Some(label) = label {
            form.card.spread #label method="post" action="/guard/clear" {
                p {
                    code { "/projects" } " may hold " (shown(&label.to_string())) ", so the guard asks "
                    "about writes once the model has read from it."
                }
                button { "I have checked it; trust it" }
            }
        }
    }
}

pub async fn clear(Extension(console): Shared) -> Result<Redirect, Page> {
    let cleared = sync::blocking(move || store(&console).clear(&Holder::Projects)).await.flatten();
    cleared.map_err(|it| Page::problem(Section::Overview, StatusCode::CONFLICT, &it))?;
    Ok(Redirect::to("/"))
}
