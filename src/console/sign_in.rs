//! The pages for a browser that has not signed in, or whose address lacks its visit's path.

use axum::response::Html;
use maud::{DOCTYPE, Markup, html};

use super::parts;
use crate::base::problem::Problem;

/// The script goes on to `next` if this browser has a visit after all.
fn document(title: &str, next: Option<&str>, content: Markup) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            (parts::head(title))
            body.still.signed-out data-next=[next] {
                main.card.sign-in { (parts::brand()) h1 { (title) } (content) }
            }
        }
    };
    Html(page.0)
}

/// Renders a team's sign-in page. `next` is the page to open after signing in.
pub fn sign_in_page(next: &str, has_provider: bool, problem: Option<Problem>) -> Html<String> {
    let content = html! {
        @if let Some(problem) = &problem { (parts::problem(problem)) }
        @if has_provider {
            a.button.primary href=(parts::address("/sign-in", &[("next", next)])) { "Sign in with your organisation" }
        }
        form.actions method="post" action="/sign-in" {
            input type="hidden" name="next" value=(next);
            (parts::input(if has_provider { "Or with a token" } else { "Your token" }, "token", "password", ""))
            button.primary[!has_provider] { "Sign in" }
        }
    };
    document("Sign in", problem.is_none().then_some(next), content)
}

pub(super) fn without_the_key(next: &str) -> Html<String> {
    let advice = "Open the address that `mcp-bridge console` printed when it started.";
    document(
        "This page needs the console's key",
        Some(next),
        html! { p { (parts::prose(advice)) } },
    )
}
