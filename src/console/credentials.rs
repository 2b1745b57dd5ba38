//! The forms in which a user of `serve` sets their own secrets and OAuth login for a server.

use axum::extract::Query;
use axum::http::header::REFRESH;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Redirect};
use axum::{Extension, Form};
use maud::{Markup, html};
use reqwest::Url;
use serde::Deserialize;

use super::page::{Page, Section};
use super::parts::{self, Tone, badge, server_address, shown};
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
pub struct Secret {
    variable: String,
    value: String,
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

/// Renders the "Your access" section of a server's page. A saved secret is never shown again.
pub fn section(server: &Server, console: &Console) -> Markup {
    let (settings, definition) = (console.tenant.settings(), server.definition());
    let (variables, remote) = (&definition.launch.sharing.per_user, with_a_login(server));
    if !settings.principal.has_own_credentials() || variables.is_empty() && remote.is_err() {
        return html! {};
    }
    let own = OwnSecrets::of(&settings.paths).read(&definition).unwrap_or_default();
    html! {
        section {
            h2 { "Your access" }
            @if let Ok(remote) = remote {
                @let (state, action, verb) = if TokenFile::of(&remote, &settings.paths).exists() {
                    (badge(Tone::Good, "Signed in"), "/server/logout", "Sign out of")
                } else {
                    (badge(Tone::Quiet, "Not signed in"), "/server/login", "Sign in to")
                };
                form.card.spread method="post" action=(server_address(action, &server.name)) { (state) button { (verb) " " (shown(&server.name)) } }
            }
            @for variable in variables {
                form.card.actions.secret method="post" action=(server_address("/server/secret", &server.name)) {
                    input type="hidden" name="variable" value=(variable);
                    (parts::input(&shown(variable), "value", "password", ""))
                    button { "Save" }
                    @if own.contains_key(variable) { (badge(Tone::Good, "Is set")) } @else { (badge(Tone::Warning, "Not set")) }
                }
            }
        }
    }
}

pub async fn set_secret(
    Extension(console): Shared,
    Query(ServerQuery { name }): Query<ServerQuery>,
    Form(secret): Form<Secret>,
) -> Result<Redirect, Page> {
    let setting = async {
        require_own_credentials(&console)?;
        let server = console.tenant.server_list().find(&name)?;
        if !server.definition().launch.sharing.per_user.contains(&secret.variable) {
            return Err(Problem::new("that is not one of this server's per-user secrets"));
        }
        let secrets = OwnSecrets::of(&console.tenant.settings().paths);
        sync::blocking(move || {
            secrets.set(&server.definition(), &secret.variable, secret.value.trim())
        })
        .await??;
        // Wait for the server list to be rebuilt, so that the next page and the next run have the
        // secret.
        let mut server_list = console.tenant.follow_server_list();
        server_list.mark_unchanged();
        console.secrets_changed.notify_one();
        server_list.changed().await.during("the bridge is stopping")
    };
    setting.await.map_err(refuse)?;
    Ok(Redirect::to(&server_address("/server", &name)))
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
        let remote = with_a_login(&*console.tenant.server_list().find(&name)?)?;
        let callback = settings.principal.console_page("/server/callback").unwrap_or_default();
        let login = PendingLogin::begin(&name, &remote, settings, &callback).await?;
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
        login.finish(&visit).await.map(|()| name)
    };
    Ok(Redirect::to(&server_address("/server", &finishing.await.map_err(refuse)?)))
}

pub async fn log_out(
    Extension(console): Shared,
    Query(ServerQuery { name }): Query<ServerQuery>,
) -> Result<Redirect, Page> {
    let server =
        require_own_credentials(&console).and_then(|()| console.tenant.server_list().find(&name));
    let remote = server.and_then(|server| with_a_login(&server)).map_err(refuse)?;
    let tokens = TokenFile::of(&remote, &console.tenant.settings().paths);
    let removing = sync::blocking(move || tokens.remove().during("cannot remove the login"));
    removing.await.flatten().map_err(refuse)?;
    Ok(Redirect::to(&server_address("/server", &name)))
}
