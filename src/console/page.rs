//! The frame around every page: its title, its menu and the count of open requests.

use std::sync::Arc;

use axum::Extension;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::REFRESH;
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

use super::parts::{self, shown};
use super::state::{Console, Shared};
use crate::base::problem::{Problem, Result};
use crate::base::{sync, text};

#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Overview,
    Approvals,
    Runs,
    Jobs,
    Workflows,
    Servers,
}

const MENU: [(Section, &str, &str); 6] = [
    (Section::Overview, "/", "Overview"),
    (Section::Approvals, "/approvals", "Approvals"),
    (Section::Runs, "/runs", "Runs"),
    (Section::Jobs, "/jobs", "Jobs and plans"),
    (Section::Workflows, "/workflows", "Workflows"),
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

    /// Marks this page as a form's answer that then sends the browser on to another address.
    pub fn interim(self) -> Self {
        Self { status: StatusCode::ACCEPTED, ..self }
    }

    pub fn problem(section: Section, status: StatusCode, problem: &Problem) -> Self {
        let title =
            if status == StatusCode::CONFLICT { "That was not done" } else { "Not available" };
        let (_, address, name) = MENU[section as usize];
        let content =
            html! { (parts::problem(problem)) p { a.button href=(address) { "Back to " (name) } } };
        Self { status, ..Self::new(section, title, content) }
    }

    fn document(&self, open_requests: usize, user: Option<&str>) -> Markup {
        let title = shown(&self.title);
        let count = if open_requests > 0 { format!("({open_requests}) ") } else { String::new() };
        html! {
            (DOCTYPE)
            html lang="en" {
                (parts::head(&(count + &title)))
                // `still` stops the script from refetching a form's answer, since a GET of its
                // address would give a different page.
                body.still[!matches!(self.status, StatusCode::OK | StatusCode::NOT_FOUND)].member[user.is_some()] {
                    header {
                        a.skip href="#content" { "Skip to the content" }
                        (parts::brand())
                        (self.menu(open_requests))
                        @if let Some(user) = user {
                            form.user method="post" action="/sign-out" { span.muted title=(shown(user)) aria-hidden="true" { (parts::brief(user, 28)) } button { "Sign out" } }
                        }
                        p #connection role="alert" {}
                    }
                    main #content tabindex="-1" { h1 { (title) } (self.content) }
                    @if let Some(user) = user { footer.muted { "Signed in as " (shown(user)) } }
                }
            }
        }
    }

    fn menu(&self, open_requests: usize) -> Markup {
        html! {
            nav aria-label="Pages" {
                @for (section, address, name) in MENU {
                    a href=(address) aria-current=[(section == self.section).then_some("page")] {
                        // A phone has room for only the first word of a menu item, so the rest can
                        // be hidden.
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

/// A page is passed on as a response extension, which the [`frame`] middleware turns into HTML.
impl IntoResponse for Page {
    fn into_response(self) -> Response {
        Extension(self).into_response()
    }
}

/// Builds a page on the blocking pool, since building one reads files.
pub async fn render(
    console: Arc<Console>,
    section: Section,
    make: impl FnOnce(&Console) -> Result<Page> + Send + 'static,
) -> Page {
    let page = sync::blocking(move || make(&console)).await.flatten();
    page.unwrap_or_else(|problem| Page::problem(section, StatusCode::NOT_FOUND, &problem))
}

/// Makes a page of axum's refusal of an address or a form, which is only a parser's message.
fn explain_rejection(status: StatusCode) -> Option<Page> {
    let cause = match status {
        StatusCode::BAD_REQUEST => "this address is damaged or incomplete",
        StatusCode::METHOD_NOT_ALLOWED => "this address belongs to a button, and has no page",
        StatusCode::UNPROCESSABLE_ENTITY | StatusCode::UNSUPPORTED_MEDIA_TYPE => {
            "this form is not one of the console's"
        }
        _ => return None,
    };
    let problem = Problem::new(cause).hint("follow the link again, or choose a page above");
    Some(Page::problem(Section::Overview, status, &problem))
}

pub async fn frame(Extension(console): Shared, request: Request, next: Next) -> Response {
    let mut response = next.run(request).await;
    let page = response.extensions_mut().remove::<Page>();
    let Some(page) = page.or_else(|| explain_rejection(response.status())) else { return response };
    console.page.note_sign_of_life();
    let store = console.tenant.storage().approvals.clone();
    let open_requests =
        sync::blocking(move || store.open_requests()).await.flatten().map_or(0, |open| open.len());
    // Escape control characters once more in the whole document, in case a page forgot to.
    let document = text::escape_controls_in_lines(
        &page.document(open_requests, console.principal().user_name()).0,
    )
    .into_owned();
    let onward = response.headers().get(REFRESH).map(|address| [(REFRESH, address.clone())]);
    (page.status, onward, Html(document)).into_response()
}

/// The page's script reports here that its tab is closing or going to another address.
pub async fn note_leaving(Extension(console): Shared) -> StatusCode {
    console.page.note_leaving();
    StatusCode::NO_CONTENT
}
