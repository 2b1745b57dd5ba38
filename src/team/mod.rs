//! `serve`: one bridge for many users over HTTP. Each user's requests reach only their own tenant.

mod allowance;
mod authenticator;
mod browser;
mod header_timer;
pub mod identity;
mod listener;
mod mcp;
mod member;
mod site;
mod state;
mod tenants;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Router, middleware};
use futures::future::join;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::authenticator::{Authenticator, METADATA_PATH};
use self::identity::{Caller, Credential};
use self::listener::Connections;
pub use self::listener::tls;
use self::site::Site;
use self::state::{Shared, Team};
use self::tenants::{Tenants, TenantsMessage};
use crate::actors::{Child, Supervisor};
use crate::base::backoff::Backoff;
use crate::base::problem::{During, Result};
use crate::base::request::Origin;
use crate::base::secrets::credentials::Finder;
use crate::base::secrets::{Secrets, Source};
use crate::base::settings::team::TeamSettings;
use crate::base::sync;
use crate::bridge::Bridge;
use crate::catalog::validation::Validator;
use crate::config::discovery::OwnSecrets;
use crate::console::prefix;
use crate::messages::Address;
use crate::team::identity::provider::Provider;
use crate::tenant::Tenant;
use crate::tenant::scheduler::Admit;
use crate::tenant::users::UserList;
use crate::upstream::network;

/// How long `/readyz` waits for the first sandbox, so that a probe at startup gets the real answer.
const READINESS_PATIENCE: Duration = Duration::from_secs(5);
const SECRETS_REVIEW_INTERVAL: Duration = Duration::from_hours(1);
const LAST_BYTES: Duration = Duration::from_secs(1);

pub struct Port {
    pub listener: TcpListener,
    pub tls: Option<TlsAcceptor>,
    /// The address at which users reach the bridge.
    pub url: String,
}

/// Serves the team until `stop` completes. It then accepts no more connections, and returns once
/// the runs have ended or been interrupted.
pub async fn serve(
    Port { listener, tls, url }: Port,
    settings: TeamSettings,
    bridge: Bridge,
    operator: Arc<Tenant>,
    stop: impl Future,
) -> Result<()> {
    Validator::load_meta_schemas();
    let site = Arc::new(Site::new(&url, listener.local_addr().during("cannot listen")?));
    let authenticator = authenticator(&url, &settings, &operator)?;
    let (readiness, is_ready) = watch::channel(None);
    let _trial = sync::spawn(try_a_sandbox(operator.clone(), readiness));
    let _review = sync::spawn(review_secrets(operator.clone()));
    let TeamSettings { request_timeout: patience, keep_alive_time, drain_time, .. } = settings;
    let (tenants, stopped) = (Address::new("list of users"), CancellationToken::new());
    let scheduler = bridge.start_scheduler(operator.clone(), Some(admit_for_schedules(&tenants)));
    let own = operator.clone();
    let actor =
        Tenants { address: tenants.clone(), bridge, operator, settings: settings.into(), url };
    let supervisor =
        Supervisor { children: [Child::new("Tenants", actor)].into(), stop_deadline: LAST_BYTES };
    tokio::spawn(supervisor.keep_running(stopped.clone()));
    let _stop_tenants = stopped.drop_guard();
    let team = Arc::new(Team { site, authenticator, tenants, request_timeout: patience, is_ready });
    let (draining, open) = (CancellationToken::new(), TaskTracker::new());
    let connections =
        Connections { routes: routes(&team), tls, patience, keep_alive_time, draining, open };
    let stopping = async {
        stop.await;
        drop(scheduler);
        connections.draining.cancel();
        tracing::info!(target: "bridge:team", "Stopping; runs have {drain_time:?} to end");
        let _ = timeout(drain_time, join(team.tenants.finish_runs(), own.finish_runs())).await;
        team.tenants.stop_all().await;
        connections.open.close();
        let _ = timeout(LAST_BYTES, connections.open.wait()).await;
    };
    tokio::join!(stopping, connections.accept(listener));
    Ok(())
}

/// Lets the scheduler act for a user who has presented no token.
fn admit_for_schedules(tenants: &Address<TenantsMessage>) -> Arc<Admit> {
    let tenants = tenants.clone();
    Arc::new(move |user, groups| {
        let (tenants, caller) =
            (tenants.clone(), Caller { user, groups, credential: Credential::Account });
        Box::pin(async move {
            let member = tenants.admit(&caller).await?;
            member.set_groups(caller.groups);
            Ok(member.tenant.clone())
        })
    })
}

fn authenticator(url: &str, settings: &TeamSettings, operator: &Tenant) -> Result<Authenticator> {
    let provider = settings.provider.clone().map(|provider| {
        let mut finder = Finder::default();
        provider.client_secret.iter().for_each(|secret| finder.credential(secret));
        Secrets::configured().remember(Source::IdentityProvider, finder.finish());
        let http = network::client_builder(&operator.settings().environment).build();
        http.map(|http| Provider::new(provider, http)).during("cannot set up OpenID Connect")
    });
    Ok(Authenticator::new(
        url.to_owned(),
        UserList::new(&operator.settings().paths),
        operator.follow_rules(),
        provider.transpose()?,
    ))
}

fn routes(team: &Arc<Team>) -> Router {
    let probes = Router::new().route("/healthz", get("ok\n")).route("/readyz", get(readiness));
    let subpath = &team.site.subpath;
    let mut routes = Router::new();
    if !subpath.is_empty() {
        // A client that derives the metadata's address from ours puts the whole path last.
        routes = routes.route(&format!("{METADATA_PATH}{subpath}/mcp"), get(metadata));
    }
    let routes = routes
        .route("/mcp", any(mcp::handle))
        .route("/mcp/", any(mcp::handle))
        .route(&format!("{METADATA_PATH}/mcp/"), get(metadata))
        .route(METADATA_PATH, get(metadata))
        .route(&format!("{METADATA_PATH}/mcp"), get(metadata))
        // Clients look here for an OAuth provider, and must get a 404 instead of the sign-in page.
        .route("/.well-known/{*other}", any(StatusCode::NOT_FOUND))
        .with_state(team.clone())
        .merge(browser::routes(team))
        .layer(middleware::from_fn_with_state(team.site.clone(), site::guard))
        .merge(probes.with_state(team.clone()));
    prefix::serve_under(subpath, routes)
}

async fn metadata(State(team): Shared) -> Response {
    let found = team
        .authenticator
        .metadata()
        .map(|it| ([(CONTENT_TYPE, "application/json")], it.to_string()));
    found.ok_or(StatusCode::NOT_FOUND).into_response()
}

async fn readiness(State(team): Shared) -> (StatusCode, &'static str) {
    let mut is_ready = team.is_ready.clone();
    let _ = timeout(READINESS_PATIENCE, is_ready.wait_for(Option::is_some)).await;
    match *is_ready.borrow() {
        Some(true) => (StatusCode::OK, "ok\n"),
        _ => (
            StatusCode::SERVICE_UNAVAILABLE,
            "No sandbox has started yet; the bridge's log says why.\n",
        ),
    }
}

async fn try_a_sandbox(operator: Arc<Tenant>, readiness: watch::Sender<Option<bool>>) {
    let mut backoff = Backoff::default();
    while let Err(problem) = operator.sandbox(&Origin::background()).await.map(drop) {
        tracing::error!(target: "bridge:team", hint = problem.hint, "No sandbox starts: {}", problem.cause);
        readiness.send_replace(Some(false));
        sleep(backoff.fail(Duration::ZERO).max(READINESS_PATIENCE)).await;
    }
    readiness.send_replace(Some(true));
}

/// Deletes the secrets that users stored for servers that are gone, whether or not those users
/// come back.
async fn review_secrets(operator: Arc<Tenant>) {
    let mut server_list = operator.follow_server_list();
    loop {
        let discovery = server_list.borrow_and_update().discovery.clone();
        let users = UserList::new(&operator.settings().paths);
        let _ = sync::blocking(move || {
            for user in users.all() {
                if let Err(problem) = OwnSecrets::of(&users.paths_of(&user)).review(discovery.servers.values()) {
                    tracing::warn!(target: "bridge:team", user = user.name, "Cannot review stored secrets: {}", problem.cause);
                }
            }
        })
        .await;
        if let Ok(Err(_)) = timeout(SECRETS_REVIEW_INTERVAL, server_list.changed()).await {
            return;
        }
    }
}
