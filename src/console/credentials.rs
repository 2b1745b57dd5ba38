//! The forms in which a user of `serve` sets their own secrets and OAuth login for a server.

use axum::extract::Query;
use axum::http::header::REFRESH;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Redirect};
use axum::{Extension, Form};
use maud::{Markup, html};
use reqwest::Url;
use serde::{Deserialize, Serialize};

use super::page::{Page, Section};
use super::parts::{self, Tone, badge, server_address, shown};
use super::server_condition;
use super::state::{Console, Shared};
use crate::base::problem::{During, Problem, Result};
use crate::base::sync;
use crate::catalog::servers::Server;
use crate::config::discovery::{Endpoint, OwnSecrets, Remote};
use crate::upstream::{PendingLogin, TokenFile};

#[derive(Deserialize)]
pub struct ServerQuery {
    name: String,
}

#[derive(Deserialize)]
pub struct Removal {
    variable: String,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    Saved,
    Removed,
    /// Every box was empty.
    Unchanged,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Login {
    Missing,
    Expired,
    Valid,
}

fn refuse(problem: Problem) -> Page {
    Page::problem(Section::Servers, StatusCode::CONFLICT, &problem)
}

fn require_own_credentials(console: &Console) -> Result<()> {
    let problem = || {
        Problem::new("only the users of `mcp-bridge serve` do this here")
            .hint("run `mcp-bridge login SERVER`")
    };
    console.principal().has_own_credentials().then_some(()).ok_or_else(problem)
}

/// Returns the server's endpoint if each user logs in to it separately. A shared server uses the
/// operator's login, and an entry with its own `Authorization` header needs none.
fn with_a_login(server: &Server) -> Result<Remote> {
    let launch = &server.definition().launch;
    let has_header =
        |remote: &Remote| remote.headers.keys().any(|it| it.eq_ignore_ascii_case("authorization"));
    match &launch.endpoint {
        Endpoint::Remote(remote)
            if remote.oauth.is_some() && !has_header(remote) && !launch.sharing.is_shared =>
        {
            Ok(remote.clone())
        }
        _ => Err(Problem::new("this server has no login for each user")),
    }
}

fn token_file(server: &str, console: &Console) -> Result<TokenFile> {
    require_own_credentials(console)?;
    let server = console.tenant.server_list().find(server)?;
    Ok(TokenFile::of(&server.name, &with_a_login(&server)?, &console.tenant.settings().paths))
}

/// Returns the state of the user's own login to a server, if it has such logins.
pub async fn login_of(server: &str, console: &Console) -> Option<Login> {
    Some(match token_file(server, console).ok()?.load().await {
        Ok(Some(stored)) if stored.has_expired() => Login::Expired,
        Ok(Some(_)) => Login::Valid,
        Ok(None) | Err(_) => Login::Missing,
    })
}

/// Renders the "Your access" section of a server's page. A saved secret is never shown again.
pub fn section(
    server: &Server,
    login: Option<Login>,
    done: Option<Change>,
    console: &Console,
) -> Markup {
    let (settings, definition) = (console.tenant.settings(), server.definition());
    let variables = &definition.launch.sharing.per_user;
    if !settings.principal.has_own_credentials() || variables.is_empty() && login.is_none() {
        return html! {};
    }
    let own = OwnSecrets::of(&settings.paths).read(&definition).unwrap_or_default();
    html! {
        section {
            h2 { "Your access" }
            @if let Some(done) = done { p.notice.good role="status" { @match done {
                Change::Saved => "Saved. The state above shows how the server fares with it.",
                Change::Removed => "The secret has been removed.",
                Change::Unchanged => "Nothing was changed, since every box was empty.",
            } } }
            @if let Some(login) = login {
                @let (state, action, verb) = match login {
                    Login::Valid => (badge(Tone::Good, "Signed in"), "/server/logout", "Sign out of"),
                    Login::Expired => (badge(Tone::Warning, "Your sign-in has expired"), "/server/login", "Sign in to"),
                    Login::Missing => (badge(Tone::Quiet, "Not signed in"), "/server/login", "Sign in to"),
                };
                form.card.spread #login method="post" action=(server_address(action, &server.name)) { (state) button { (verb) " " (shown(&server.name)) } }
            }
            @if !variables.is_empty() {
                form.card #secrets method="post" action=(server_address("/server/secret", &server.name)) {
                    @for variable in variables { div.actions.secret {
                        (parts::input(&shown(variable), variable, "password", ""))
                        @if own.contains_key(variable) {
                            (badge(Tone::Good, "Is set"))
                            button form="remove-secret" name="variable" value=(variable) aria-label={ "Remove " (shown(variable)) } { "Remove" }
                        } @else { (badge(Tone::Warning, "Not set")) }
                    } }
                    div.spread { span.muted { "An empty box keeps what is stored." } button.primary { "Save" } }
                }
                form #remove-secret method="post" action=(server_address("/server/secret/remove", &server.name)) {}
            }
        }
    }
}

/// Stores `changes` to the user's secrets, and returns the server's page once they are in force.
async fn change_secrets(
    console: &Console,
    name: &str,
    changes: Vec<(String, Option<String>)>,
    done: Change,
) -> Result<Redirect> {
    require_own_credentials(console)?;
    let (server, secrets) = (
        console.tenant.server_list().find(name)?,
        OwnSecrets::of(&console.tenant.settings().paths),
    );
    if !changes.is_empty() {
        let definition = server.definition();
        sync::blocking(move || secrets.set(&definition, &changes)).await??;
        // Wait for the server list to be rebuilt, so that the next page and the next run have them.
        let mut server_list = console.tenant.follow_server_list();
        server_list.mark_unchanged();
        console.secrets_changed.notify_one();
        server_list.changed().await.during("the bridge is stopping")?;
    }
    if let Change::Saved = done {
        server_condition::check(server);
    }
    Ok(Redirect::to(&parts::address("/server", &(("name", name), ("done", done)))))
}

/// The form has a field for each variable.
pub async fn save_secrets(
    Extension(console): Shared,
    Query(ServerQuery { name }): Query<ServerQuery>,
    Form(fields): Form<Vec<(String, String)>>,
) -> Result<Redirect, Page> {
    let filled = fields.into_iter().filter(|(_, value)| !value.trim().is_empty());
    let changes =
        Vec::from_iter(filled.map(|(variable, value)| (variable, Some(value.trim().to_owned()))));
    let done = if changes.is_empty() { Change::Unchanged } else { Change::Saved };
    change_secrets(&console, &name, changes, done).await.map_err(refuse)
}

pub async fn remove_secret(
    Extension(console): Shared,
    Query(ServerQuery { name }): Query<ServerQuery>,
    Form(Removal { variable }): Form<Removal>,
) -> Result<Redirect, Page> {
    change_secrets(&console, &name, vec![(variable, None)], Change::Removed).await.map_err(refuse)
}

/// Begins an OAuth login to a server. It replies with a page that refreshes to the provider, since
/// the content security policy forbids a redirect there after a form.
pub async fn log_in(
    Extension(console): Shared,
    Query(ServerQuery { name }): Query<ServerQuery>,
) -> Result<impl IntoResponse, Page> {
    let beginning = async {
        require_own_credentials(&console)?;
        let settings = console.tenant.settings();
        let server_list = console.tenant.server_list();
        let server = server_list.find(&name)?;
        let (remote, discovery) = (with_a_login(&server)?, &server_list.discovery);
        let callback = settings.principal.console_page("/server/callback").unwrap_or_default();
        let login =
            PendingLogin::begin(&server.name, &remote, discovery, settings, &callback).await?;
        let address = login.address.to_string();
        *console.login.lock() = Some((name.clone(), login));
        Ok(address)
    };
    let address = beginning.await.map_err(refuse)?;
    let content = html! { p { a.button.primary href=(address) { "Go on to sign in" } } };
    Ok((
        [(REFRESH, format!("0; url={address}"))],
        Page::new(Section::Servers, name, content).interim(),
    ))
}

/// Finishes an OAuth login when the browser returns. The pending login is stored with the user who
/// began it, so the callback link is useless to anyone else.
pub async fn finish_login(Extension(console): Shared, visit: Uri) -> Result<Redirect, Page> {
    let finishing = async {
        require_own_credentials(&console)?;
        let visit = console.principal().console_page(&visit.to_string()).unwrap_or_default();
        let visit = Url::parse(&visit).during("its address is invalid")?;
        let pending = console.login.lock().take_if(|(_, login)| login.is_answered_by(&visit));
        let not_ours = || {
            Problem::new("you did not begin this sign-in").hint("begin one on the server's page")
        };
        let (name, login) = pending.ok_or_else(not_ours)?;
        login.finish(&visit).await?;
        console.tenant.server_list().find(&name).map(server_condition::check).map(|()| name)
    };
    Ok(Redirect::to(&server_address("/server", &finishing.await.map_err(refuse)?)))
}

pub async fn log_out(
    Extension(console): Shared,
    Query(ServerQuery { name }): Query<ServerQuery>,
) -> Result<Redirect, Page> {
    let tokens = token_file(&name, &console).map_err(refuse)?;
    let removing = sync::blocking(move || tokens.remove().during("cannot remove the login"));
    removing.await.flatten().map_err(refuse)?;
    Ok(Redirect::to(&server_address("/server", &name)))
}
