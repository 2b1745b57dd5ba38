//! Authentication for the console under `serve`: signing in, and giving each request its user's
//! console.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Query, Request, State};
use axum::http::header::{AUTHORIZATION, ORIGIN, REFERER, SET_COOKIE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderName, StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Redirect, Response, Result};
use axum::routing::get;
use axum::{Form, Router};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::Deserialize;
use tokio::time::timeout;

use super::state::{Shared, Team};
use crate::base::limits::KIB;
use crate::base::problem::Problem;
use crate::base::request::random_id;
use crate::base::text;
use crate::console::{self, cookie, prefix};
use crate::team::identity::provider::{Provider, SignIn};
use crate::team::identity::{Caller, Refusal};

const VISIT: &str = "mcp-bridge-visit";
/// Starts the name of a cookie that holds the secret of a sign-in at the provider, and the page to
/// return to. The name ends with that sign-in's `state`, so that each tab has its own.
const PENDING: &str = "mcp-bridge-pending-";
const PENDING_LIFETIME: Duration = Duration::from_hours(1);
const CALLBACK: &str = "/sign-in/callback";
const FORM_BYTES: usize = 64 * KIB;

pub fn routes(team: &Arc<Team>) -> Router {
    let pages = console::pages().layer(middleware::from_fn_with_state(team.clone(), identify));
    Router::new()
        .route("/sign-in", get(redirect_to_provider).post(sign_in_with_token))
        .route(CALLBACK, get(return_from_provider))
        .route("/sign-out", get(Redirect::to("/")).post(sign_out))
        .with_state(team.clone())
        .merge(pages)
        .merge(console::assets())
        .layer(middleware::from_fn_with_state(team.clone(), take_form))
        .layer(middleware::map_response(console::harden))
}

/// Reads a form within size and time limits. A signed-in browser's form must have an `Origin`,
/// which browsers always send and the site's guard has already checked.
async fn take_form(State(team): Shared, request: Request, next: Next) -> Result<Response> {
    let (head, body) = request.into_parts();
    let has_cookie = cookie(&head.headers, VISIT).is_some();
    if has_cookie && !head.method.is_safe() && !head.headers.contains_key(ORIGIN) {
        return Err(
            (StatusCode::FORBIDDEN, "The console takes forms only from its own pages.\n").into()
        );
    }
    let reading = timeout(team.request_timeout, axum::body::to_bytes(body, FORM_BYTES));
    let form = reading
        .await
        .map_err(|_| StatusCode::REQUEST_TIMEOUT)?
        .map_err(|_| StatusCode::PAYLOAD_TOO_LARGE)?;
    Ok(next.run(Request::from_parts(head, Body::from(form))).await)
}

async fn identify(State(team): Shared, mut request: Request, next: Next) -> Result<Response> {
    let headers = request.headers();
    let caller = if headers.contains_key(AUTHORIZATION) {
        team.authenticator.bearer(headers).await.map_err(|it| team.authenticator.refuse(&it))?
    } else {
        let visitor = team.authenticator.visitor(&cookie(headers, VISIT).unwrap_or_default()).await;
        let visitor = visitor.map_err(|it| team.authenticator.refuse(&it))?;
        visitor.ok_or_else(|| ask_to_sign_in(&team, &page_to_return_to(&request), None))?
    };
    let member =
        team.tenants.admit(&caller).await.map_err(|it| team.authenticator.refuse(&it.into()))?;
    member.set_groups(caller.groups);
    let share = match member.allowance_for_pages.admit(1) {
        Ok(share) => share,
        Err(overrun) => return Ok(overrun.refusal().await),
    };
    request.extensions_mut().insert(member.console.clone());
    Ok(member.allowance_for_pages.meter(next.run(request).await, vec![share]))
}

/// A form's address has no page, so a sign-in returns to the page that the form was on.
fn page_to_return_to(request: &Request) -> String {
    if request.method().is_safe() {
        return console::page_for(&request.uri().to_string());
    }
    let referer =
        request.headers().get(REFERER).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let in_a_visit = referer.match_indices('/').map(|(at, _)| prefix::split_visit(&referer[at..]));
    own_page(
        in_a_visit.into_iter().find(|(visit, _)| !visit.is_empty()).map_or("/", |(_, page)| page),
    )
    .to_owned()
}

fn ask_to_sign_in(team: &Team, next: &str, problem: Option<Problem>) -> Response {
    let has_provider = team.authenticator.provider.is_some();
    let challenge = [(WWW_AUTHENTICATE, team.authenticator.challenge(""))];
    (
        StatusCode::UNAUTHORIZED,
        challenge,
        console::sign_in_page(own_page(next), has_provider, problem),
    )
        .into_response()
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SignInParams {
    next: String,
    token: String,
    code: String,
    state: String,
    error: String,
    error_description: String,
}

/// Builds a cookie header. It is `SameSite=Lax`, because users arrive by links from their clients.
/// That is safe, since no GET request changes anything.
fn set_cookie(
    team: &Team,
    name: &str,
    value: &str,
    path: &str,
    lifetime: Option<Duration>,
) -> [(HeaderName, String); 1] {
    let (subpath, secure) =
        (&team.site.subpath, if team.site.is_secure() { "; Secure" } else { "" });
    let age = String::from_iter(lifetime.map(|it| format!("; Max-Age={}", it.as_secs())));
    [(
        SET_COOKIE,
        format!("{name}={value}; HttpOnly; SameSite=Lax; Path={subpath}{path}{secure}{age}"),
    )]
}

/// Returns `address` if it is a path that a browser cannot mistake for another site, or else `/`.
fn own_page(address: &str) -> &str {
    let is_own = address.starts_with('/') && !address[1..].starts_with(['/', '\\']);
    if is_own && address.is_ascii() && address.parse::<Uri>().is_ok() { address } else { "/" }
}

fn finish_sign_in(team: &Team, caller: Result<Caller, Refusal>, next: &str) -> Response {
    match caller {
        Ok(caller) => {
            let (visit, cookie) =
                (prefix::new_visit_path(), team.authenticator.begin_visit(caller));
            let onward = Redirect::to(&format!("{visit}{}", own_page(next)));
            (set_cookie(team, VISIT, &cookie, &format!("{visit}/"), None), onward).into_response()
        }
        Err(refusal) => ask_to_sign_in(team, next, Some(team.authenticator.explain(&refusal))),
    }
}

async fn sign_in_with_token(State(team): Shared, Form(params): Form<SignInParams>) -> Response {
    finish_sign_in(&team, team.authenticator.verify(&params.token).await, &params.next)
}

fn sign_in_at<'a>(team: &'a Team, secret: &'a str) -> Option<(&'a Provider, SignIn<'a>)> {
    let redirect_uri = format!("{}{CALLBACK}", team.site.url());
    Some((team.authenticator.provider.as_ref()?, SignIn { secret, redirect_uri }))
}

async fn redirect_to_provider(
    State(team): Shared,
    Query(params): Query<SignInParams>,
) -> Result<Response> {
    let (secret, next) = (random_id() + &random_id(), own_page(&params.next));
    let (provider, sign_in) =
        sign_in_at(&team, &secret).ok_or_else(|| ask_to_sign_in(&team, next, None))?;
    let address = provider.sign_in_address(&sign_in).await;
    let address = address.map_err(|problem| ask_to_sign_in(&team, next, Some(problem)))?;
    let pending = format!("{secret}.{}", BASE64_URL_SAFE_NO_PAD.encode(next));
    let name = format!("{PENDING}{}", sign_in.mark());
    Ok((
        set_cookie(&team, &name, &pending, CALLBACK, Some(PENDING_LIFETIME)),
        Redirect::to(address.as_str()),
    )
        .into_response())
}

async fn return_from_provider(
    State(team): Shared,
    headers: HeaderMap,
    Query(params): Query<SignInParams>,
) -> Response {
    let pending = cookie(&headers, &format!("{PENDING}{}", params.state)).unwrap_or_default();
    let (secret, next) = pending.split_once('.').unwrap_or_default();
    let next = BASE64_URL_SAFE_NO_PAD.decode(next).unwrap_or_default();
    let caller = match sign_in_at(&team, secret)
        .filter(|(_, it)| !secret.is_empty() && it.mark() == params.state)
    {
        None => Err(Refusal::Invalid("this browser did not begin that sign-in")),
        Some(_) if !params.error.is_empty() => {
            let reason = format!("{}: {}", params.error, params.error_description);
            let reason = text::shorten(&reason, 500);
            tracing::warn!(target: "bridge:team", "The provider refused a sign-in: {reason}");
            Err(Refusal::Invalid("the provider refused the sign-in"))
        }
        Some((provider, sign_in)) => match provider.redeem(&sign_in, &params.code).await {
            Ok(identity) => team.authenticator.accept(identity).await,
            Err(refusal) => Err(refusal),
        },
    };
    finish_sign_in(&team, caller, &String::from_utf8_lossy(&next))
}

async fn sign_out(State(team): Shared, headers: HeaderMap) -> Redirect {
    cookie(&headers, VISIT).inspect(|cookie| team.authenticator.end_visit(cookie));
    Redirect::to("/")
}
