//! What all HTTP requests share, to a server or to its authorization server: the bridge's name,
//! the user's proxies and certificates, and which redirects are followed.

use std::time::Duration;

use reqwest::{ClientBuilder, NoProxy, Proxy, Url, redirect};

use super::tls;
use crate::base::settings::Environment;

const USER_AGENT: &str = concat!("mcp-bridge/", env!("CARGO_PKG_VERSION"));
const CONNECT_DEADLINE: Duration = Duration::from_secs(15);
const MOST_REDIRECTS: usize = 5;
/// The local addresses that always bypass a proxy, which would take them to mean its own machine.
const THIS_MACHINE: &str = "localhost,127.0.0.0/8,0.0.0.0,::1";

pub fn client_builder(environment: &Environment) -> ClientBuilder {
    let exempt =
        format!("{THIS_MACHINE},{}", variable(environment, "NO_PROXY").unwrap_or_default());
    let http = proxy_url(environment, "HTTP_PROXY").map(Proxy::http);
    let https = proxy_url(environment, "HTTPS_PROXY").map(Proxy::https);
    let proxies = [http, https].into_iter().flatten().flatten();
    let builder = proxies.fold(ClientBuilder::new().no_proxy(), |builder, proxy| {
        builder.proxy(proxy.no_proxy(NoProxy::from_string(&exempt)))
    });
    builder
        .tls_backend_preconfigured(tls::client_config(environment))
        .user_agent(USER_AGENT)
        .redirect(redirect::Policy::custom(follow_within_origin))
        .connect_timeout(CONNECT_DEADLINE)
        // Connections are never reused: if a stale one failed, nobody could tell whether the
        // request had been sent.
        .pool_max_idle_per_host(0)
}

pub fn proxy_hosts(environment: &Environment) -> impl Iterator<Item = String> {
    let host = |name| Some(proxy_url(environment, name)?.host_str()?.to_owned());
    ["HTTP_PROXY", "HTTPS_PROXY"].into_iter().filter_map(host)
}

fn proxy_url(environment: &Environment, name: &str) -> Option<Url> {
    let address = variable(environment, name).or_else(|| variable(environment, "ALL_PROXY"))?;
    let scheme = if address.contains("://") { "" } else { "http://" };
    Url::parse(&format!("{scheme}{address}")).ok()
}

fn variable<'a>(environment: &'a Environment, name: &str) -> Option<&'a str> {
    environment.get(name).or_else(|| environment.get(&name.to_lowercase()))
}

/// Follows only 307 and 308 redirects within one origin, because the requests carry credentials.
fn follow_within_origin(attempt: redirect::Attempt<'_>) -> redirect::Action {
    let is_safe = attempt.previous().len() <= MOST_REDIRECTS
        && attempt.previous().iter().all(|earlier| earlier.origin() == attempt.url().origin())
        && matches!(attempt.status().as_u16(), 307 | 308);
    if is_safe { attempt.follow() } else { attempt.stop() }
}
