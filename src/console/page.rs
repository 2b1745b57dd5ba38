//! The frame around every page: its title, its menu and the count of open requests.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

use super::parts::{self, shown};
use super::state::{Console, Shared};
use crate::approval::Desk;
use crate::base::problem::{Problem, Result};
use crate::base::{sync, text};

#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Overview,
    Approvals,
    Runs,
    Jobs,
    Servers,
}

const MENU: [(Section, &str, &str); 5] = [
    (Section::Overview, "/", "Overview"),
    (Section::Approvals, "/approvals", "Approvals"),
    (Section::Runs, "/runs", "Runs"),
    (Section::Jobs, "/jobs", "Jobs and plans"),
    (Section::Servers, "/servers", "Servers"),
];

#[derive(Clone)]
pub struct Page {
    section: Section,
    title: String,
    status: StatusCode,
    content: Markup,
}

impl Page {
    pub fn new(section: Section, title: impl Into<String>, content: Markup) -> Self {
        Self { section, title: title.into(), status: StatusCode::OK, content }
    }

    pub fn problem(section: Section, status: StatusCode, problem: &Problem) -> Self {
        let title = if section == Section::Approvals { "No longer open" } else { "Not available" };
        let (_, address, name) = MENU[section as usize];
        let content =
            html! { (parts::problem(problem)) p { a href=(address) { "Back to " (name) } } };
        Self { status, ..Self::new(section, title, content) }
    }

    fn document(&self, open_requests: usize) -> Markup {
        let title = shown(&self.title);
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { @if open_requests > 0 { "(" (open_requests) ") " } (title) " · mcp-bridge" }
                    link rel="icon" href="/icon.svg";
                    link rel="stylesheet" href="/console.css";
                    script src="/console.js" defer {}
                }
                // The answer to a form is not what its address would give.
                body.still[self.status == StatusCode::CONFLICT] {
                    header {
                        a.skip href="#content" { "Skip to the content" }
                        span.brand { img src="/icon.svg" alt="" width="22" height="22"; "mcp-bridge" }
                        (self.menu(open_requests))
                        p #connection role="alert" {}
                    }
                    main #content tabindex="-1" { h1 { (title) } (self.content) }
                }
            }
        }
    }

    fn menu(&self, open_requests: usize) -> Markup {
        html! {
            nav aria-label="Pages" {
                @for (section, address, name) in MENU {
                    a href=(address) aria-current=[(section == self.section).then_some("page")] {
                        // A phone has room for only the first word.
                        @let (first, rest) = name.split_at(name.find(' ').unwrap_or(name.len()));
                        (first) span.rest { (rest) }
                        @if section == Section::Approvals && open_requests > 0 {
                            " " span.count { (open_requests) }
                        }
                    }
                }
            }
        }
    }
}

/// [`frame`] makes the document.
impl IntoResponse for Page {
    fn into_response(self) -> Response {
        axum::Extension(self).into_response()
    }
}

/// Makes a page off the runtime's thread, since that reads files.
pub async fn render(
    console: Arc<Console>,
    section: Section,
    make: impl FnOnce(&Console) -> Result<Page> + Send + 'static,
) -> Page {
    let page = sync::blocking(move || make(&console)).await.flatten();
    page.unwrap_or_else(|problem| Page::problem(section, StatusCode::NOT_FOUND, &problem))
}

pub async fn frame(State(console): Shared, request: Request, next: Next) -> Response {
    let mut response = next.run(request).await;
    let Some(page) = response.extensions_mut().remove::<Page>() else { return response };
    let desk = Desk::new(console.tenant.settings());
    let open_requests = sync::blocking(move || desk.open_requests().len()).await.unwrap_or(0);
    // Once more for the whole document, so that no page can forget it.
    let document = text::escape_controls_in_lines(&page.document(open_requests).0).into_owned();
    (page.status, Html(document)).into_response()
}
