//! The pages for servers: their health, their tools, and the policy's decision on each tool.

use std::sync::Arc;

use axum::Extension;
use axum::extract::Query;
use axum::http::StatusCode;
use axum::response::Redirect;
use maud::{Markup, html};
use serde::Deserialize;

use super::page::{Page, Section, render};
use super::parts::{self, Tone, badge, shown};
use super::state::{Console, Shared};
use super::{credentials, tool_changes};
use crate::audit::console_log;
use crate::base::problem::Problem;
use crate::base::request::Origin;
use crate::base::text;
use crate::catalog::docs::Detail;
use crate::catalog::servers::Server;
use crate::catalog::servers::health::{Health, HealthRecord};
use crate::config::discovery::Endpoint;
use crate::consent::policy::{Action, Decision, Rules};
use crate::messages::upstream::Purpose;
use crate::upstream::tools::Tool;

const LOG_LINES: usize = 30;
const TOOLS_FOUND: usize = 30;

/// The query string of the server pages. A server's name goes here and not in the path, because it
/// may contain slashes and dots.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ServerQuery {
    name: String,
    q: String,
}

fn address(server: &str) -> String {
    parts::server_address("/server", server)
}

struct Condition {
    badge: Markup,
    health: Health,
    /// Why the server cannot be used at present, if it cannot.
    obstacle: Option<Problem>,
}

impl Condition {
    fn of(server: &Server, console: &Console) -> Self {
        let (database, settings) = (&console.tenant.storage().database, console.tenant.settings());
        let record = HealthRecord::of(&server.definition(), database, settings);
        let (health, is_starting) = (record.read(), server.status().is_starting());
        let failure = health.failure.clone().map(|(_, problem)| problem);
        let (badge, obstacle) = match &server.definition().launch.endpoint {
            Endpoint::Unusable(problem) => (
                badge(Tone::Warning, "Unusable"),
                Some(if console.principal().may_use_host() {
                    problem.for_the_user()
                } else {
                    problem.clone()
                }),
            ),
            _ if is_starting => (badge(Tone::Busy, "Starting"), None),
            _ if record.is_running() || server.status().link().is_some() => {
                (badge(Tone::Good, "Running"), None)
            }
            _ if health.is_failing => (badge(Tone::Bad, "Failed"), failure),
            _ if health.started_at.is_some() => (badge(Tone::Quiet, "Idle"), None),
            _ => (badge(Tone::Quiet, "Not started"), None),
        };
        Self { badge, health, obstacle }
    }
}

/// Returns the servers with their tools loaded from the cache, so that viewing a page starts no
/// server.
async fn known_servers(console: &Console) -> Vec<Arc<Server>> {
    let servers = Vec::from_iter(console.tenant.server_list().servers.values().cloned());
    console.tenant.indexer().recall(&servers).await;
    console.tenant.learner().recall(&servers).await;
    servers
}

pub async fn list(
    Extension(console): Shared,
    Query(ServerQuery { q, .. }): Query<ServerQuery>,
) -> Page {
    let servers = known_servers(&console).await;
    let found = console.tenant.indexer().search(servers.iter(), &q).await;
    render(console, Section::Servers, move |console| {
        let (found, rules) = (found?, console.tenant.rules());
        let found: Vec<_> = found.tools().take(TOOLS_FOUND).collect();
        let content = html! {
            (parts::filters(parts::input("Search every server's tools", "q", "search", &q)))
            @if !q.trim().is_empty() {
                @if found.is_empty() {
                    (parts::empty("No tool matches", "Try other words. A server's tools are known once it has been started or checked."))
                } @else { (tools(&found, &rules)) }
            } @else if servers.is_empty() {
                (parts::empty("No servers were found", "Add one in `~/MCPs/NAME.json`, or move your client's with `mcp-bridge adopt`."))
            } @else {
                (parts::table(&["State", "Server", "Tools", "Defined in"], html! { @for server in &servers { (row(server, console)) } }))
            }
            @for problem in &console.tenant.server_list().discovery.diagnostics { (parts::problem(problem)) }
        };
        Ok(Page::new(Section::Servers, "Servers", content))
    })
    .await
}

fn source(server: &Server, console: &Console) -> Markup {
    let (source, home) = (&server.definition().source, &console.tenant.settings().environment.home);
    let short = source.strip_prefix(home).map(|rest| format!("~/{}", rest.display()));
    html! { code { (shown(&short.unwrap_or(source.display().to_string()))) } }
}

fn row(server: &Server, console: &Console) -> Markup {
    let Condition { badge, obstacle, .. } = Condition::of(server, console);
    html! {
        tr id={ "server-" (server.alias) } {
            td { (badge) }
            td.wide {
                a href=(address(&server.name)) { (shown(&server.name)) }
                @if let Some(problem) = obstacle { p.error { (parts::brief(problem.cause.lines().next().unwrap_or_default(), 140)) } }
            }
            td { @if let Some(tools) = server.tools() { (text::counted(tools.all().len(), "tool")) } }
            td.muted.path { (source(server, console)) }
        }
    }
}

fn tools(tools: &[(&Server, &Tool)], rules: &Rules) -> Markup {
    let rows = html! {
        @for (server, tool) in tools {
            @let docs = server.docs(tool, Detail::Summary);
            @let Decision { action, rule } = rules.decide(server.subject(tool));
            tr {
                td { @match action {
                    Action::Allow => (badge(Tone::Good, "Allowed")),
                    Action::Ask => (badge(Tone::Warning, "Asks")),
                    Action::Deny => (badge(Tone::Bad, "Denied")),
                } }
                td.wide {
                    code { (shown(docs.signature.trim_start_matches("await "))) }
                    p.muted { (shown(&docs.description)) }
                }
                td { @if rules.is_read_only(server.subject(tool)) { "Reads" } @else { "May write" } }
                td.muted { code { (parts::brief(&rule, 48)) } }
            }
        }
    };
    parts::table(&["Policy", "Tool", "Kind", "Rule"], rows)
}

pub async fn show(
    Extension(console): Shared,
    Query(ServerQuery { name, q }): Query<ServerQuery>,
) -> Page {
    known_servers(&console).await;
    render(console, Section::Servers, move |console| {
        let server = console.tenant.server_list().find(&name)?;
        let Condition { badge, health, obstacle } = Condition::of(&server, console);
        let log = console_log::latest(&console.tenant.settings().paths, Some(&server.name), LOG_LINES);
        let log: Vec<_> = log.iter().map(|line| console_log::with_line_ends(line)).collect();
        let (known, words) = (server.tools().unwrap_or_default(), q.to_lowercase());
        let matches = |tool: &&Tool| {
            let docs = server.docs(tool, Detail::Summary);
            format!("{} {}", docs.signature, docs.description).to_lowercase().contains(&words)
        };
        let found: Vec<_> = known.all().iter().filter(matches).map(|tool| (&*server, tool)).collect();
        let content = html! {
            form.card.spread method="post" action=(address(&server.name)) {
                (parts::facts(&[
                    ("State", badge),
                    ("In Python", html! { code { "mcp_" (server.alias) } }),
                    ("Defined in", source(&server, console)),
                    ("Last started", health.started_at.map_or(html! { @if server.definition().launch.sharing.is_shared { "For everyone" } @else { "Never" } }, parts::time)),
                ]))
                button { "Check now" }
            }
            div {
                @if let Some(problem) = &obstacle { (parts::problem(problem)) }
                @else if let Some((time, problem)) = &health.failure { h2 { "Last error, " (parts::time(*time)) } (parts::problem(problem)) }
            }
            div { (credentials::section(&server, console)) }
            div { (tool_changes::section(&server.name, console)?) }
            // Each line has an ID, so that a text selection survives when older lines are removed.
            div { @if !log.is_empty() { section { h2 { "Recent stderr, starts and ends" } pre {
                @for line in &log { span id={ "line-" (text::digest(line, 12)) } { (parts::shown_in_lines(line)) "\n" } }
            } } } }
            section #tools {
                h2 { "Tools" }
                @if known.all().is_empty() { (parts::empty("No tools are known", "Check the server to list them.")) } @else {
                    (parts::filters(html! { input type="hidden" name="name" value=(server.name); (parts::input("Filter", "q", "search", &q)) }))
                    (tools(&found, &console.tenant.rules()))
                }
            }
        };
        Ok(Page::new(Section::Servers, &server.name, content))
    })
    .await
}

/// Starts a server to check it. It does not wait, since a start can take a minute and the page
/// shows the progress.
pub async fn check(
    Extension(console): Shared,
    Query(query): Query<ServerQuery>,
) -> Result<Redirect, Page> {
    let found = console.tenant.server_list().find(&query.name);
    let server = found.map_err(|it| Page::problem(Section::Servers, StatusCode::NOT_FOUND, &it))?;
    let page = Redirect::to(&address(&server.name));
    tokio::spawn(
        async move { server.connect(&Origin::background(), Purpose::Index).await.is_ok() },
    );
    Ok(page)
}
