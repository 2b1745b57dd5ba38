//! The page that a team's console shows to a browser that has not signed in.

use axum::response::Html;
use maud::{DOCTYPE, html};

use super::parts;
use crate::base::problem::Problem;

/// Renders the sign-in page. `next` is the page to open after signing in.
pub fn sign_in_page(next: &str, has_provider: bool, problem: Option<Problem>) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            (parts::head("Sign in"))
            body.still {
                main.card.sign-in {
                    (parts::brand())
                    h1 { "Sign in" }
                    @if let Some(problem) = problem { (parts::problem(&problem)) }
                    @if has_provider {
                        a.button.primary href=(parts::address("/sign-in", &[("next", next)])) { "Sign in with your organisation" }
                    }
                    form.actions method="post" action="/sign-in" {
                        input type="hidden" name="next" value=(next);
                        (parts::input(if has_provider { "Or with a token" } else { "Your token" }, "token", "password", ""))
                        button.primary[!has_provider] { "Sign in" }
                    }
                }
            }
        }
    };
    Html(page.0)
}
