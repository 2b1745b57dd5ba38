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
use super::server_condition::{self, Condition};
use super::state::{Console, Shared};
use super::{credentials, tool_changes};
use crate::audit::console_log;
use crate::base::search_words::Words;
use crate::base::text;
use crate::catalog::docs::Detail;
use crate::catalog::servers::Server;
use crate::consent::policy::{Action, Decision, Rules};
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
    /// What has just been done to the user's secrets.
    done: Option<credentials::Change>,
}

pub fn address(server: &str) -> String {
    parts::server_address("/server", server)
}

/// Returns the servers with their tools loaded from the cache, so that viewing a page starts no
/// server.
pub async fn known_servers(console: &Console) -> Vec<Arc<Server>> {
    let servers = Vec::from_iter(console.tenant.server_list().servers.values().cloned());
    console.tenant.indexer().recall_latest(&servers).await;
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
                (parts::empty("No servers were found", if console.principal().may_use_host() { "Add one in `~/MCPs/NAME.json`, or move your client's with `mcp-bridge adopt`." } else { "The bridge's operator adds them." }))
            } @else {
                (parts::table(&["State", "Server", "Tools", "Defined in"], html! { @for server in &servers { (row(server, console)) } }))
            }
            @for problem in &console.broken_entries() { (parts::problem(problem)) }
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

fn row(server: &Arc<Server>, console: &Console) -> Markup {
    let condition = Condition::of(server, console);
    let has_changes = server.tools().is_some_and(|tools| tools.has_changes);
    html! {
        tr id={ "server-" (server.alias) } {
            td { (condition.badge()) }
            td.wide {
                a href=(address(&server.name)) { (shown(&server.name)) }
                @if has_changes { " " (badge(Tone::Warning, "Changed tools")) }
                @if let Some(problem) = &condition.obstacle { p.error { (parts::brief_cause(problem, 140)) } }
            }
            td { @if let Some(tools) = server.tools() { (text::counted(tools.all().len(), "tool")) } }
            td.muted.name { (source(server, console)) }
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
                td.muted.name { code { (parts::brief(&rule, 200)) } }
            }
        }
    };
    html! {
        (parts::table(&["Policy", "Tool", "Kind", "Rule"], rows))
        @if rules.guard() != Action::Allow { p.muted { "The guard may still stop an allowed write, once the model has read a stranger's text." } }
    }
}

pub async fn show(
    Extension(console): Shared,
    Query(ServerQuery { name, q, done }): Query<ServerQuery>,
) -> Page {
    known_servers(&console).await;
    let login = credentials::login_of(&name, &console).await;
    render(console, Section::Servers, move |console| {
        let server = console.tenant.server_list().find(&name)?;
        let condition = Condition::of(&server, console);
        let log = console_log::latest(&console.tenant.settings().paths, Some(&server.name), LOG_LINES);
        let log: Vec<_> = log.iter().map(|line| console_log::with_line_ends(line)).collect();
        let (known, words) = (server.tools().unwrap_or_default(), Words::new(&q));
        let matches = |tool: &&Tool| words.are_in(|| {
            let docs = server.docs(tool, Detail::Summary);
            format!("{}/{} {} {}", server.name, tool.name, docs.signature, docs.description)
        });
        let found: Vec<_> = known.all().iter().filter(matches).map(|tool| (&*server, tool)).collect();
        let content = html! {
            form.card.spread method="post" action=(address(&server.name)) {
                (parts::facts(&[
                    ("State", condition.badge()),
                    ("In Python", html! { code { "mcp_" (server.alias) } }),
                    ("Defined in", source(&server, console)),
                    ("Last started", condition.health.started_at.map_or(html! { @if server.definition().launch.sharing.is_shared { "For everyone" } @else { "Never" } }, parts::time)),
                ]))
                @if condition.can_be_checked() { button { "Check now" } }
            }
            div { (condition.details()) }
            div { (credentials::section(&server, login, done, console)) }
            div { (tool_changes::section(&server.name, console)?) }
            // Each line has an ID, so that a text selection survives when older lines are removed.
            div { @if !log.is_empty() { section { h2 { "Recent stderr, starts and ends" } pre {
                @for line in &log { span id={ "line-" (text::digest(line, 12)) } { (parts::shown_in_lines(&parts::without_styles(&line.replace("\\u001b[", "\x1b[")))) "\n" } }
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

pub async fn check(
    Extension(console): Shared,
    Query(query): Query<ServerQuery>,
) -> Result<Redirect, Page> {
    let found = console.tenant.server_list().find(&query.name);
    let server = found.map_err(|it| Page::problem(Section::Servers, StatusCode::NOT_FOUND, &it))?;
    let page = Redirect::to(&address(&server.name));
    server_condition::check(server);
    Ok(page)
}
