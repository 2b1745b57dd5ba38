//! Listens on this machine for the browser's redirect at the end of an OAuth login.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use futures::future::select_all;
use reqwest::Url;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::base::problem::{During, Problem, Result};
use crate::config::discovery::OAuthClient;

const LISTENING: &str = "cannot listen for the browser";

pub struct Callback {
    /// The OAuth redirect URI as text, since authorization servers compare it with the registered
    /// one character by character.
    pub redirect_uri: String,
    url: Url,
    listeners: Vec<TcpListener>,
}

/// The browser's request after a login. Its URL carries the authorization server's answer.
pub struct Visit {
    pub address: Url,
    browser: TcpStream,
}

impl Callback {
    pub async fn listen(client: &OAuthClient) -> Result<Self> {
        // A client that the user registered gets `localhost`, since other MCP clients use that name
        // and so it is what people have registered.
        let host = if client.id.is_some() { "localhost" } else { "127.0.0.1" };
        let usual = format!("http://{host}/callback");
        let mut redirect_uri = client.redirect_uri.clone().unwrap_or(usual);
        let mut url = Url::parse(&redirect_uri).during("its redirectUri is invalid")?;
        let host = url.host_str().unwrap_or_default();
        let loopback = host.trim_matches(['[', ']']).parse().ok().filter(IpAddr::is_loopback);
        let is_localhost = host == "localhost";
        let is_direct = url.scheme() == "http" && (is_localhost || loopback.is_some());
        if !is_direct && client.callback_port == 0 {
            return Err(Problem::new("its redirectUri does not lead to this machine").hint(
                "use http://localhost:PORT, or set callbackPort to the port that it forwards to",
            ));
        }
        let port = url.port().filter(|_| is_direct).unwrap_or(client.callback_port);
        let first = TcpListener::bind((loopback.unwrap_or(Ipv4Addr::LOCALHOST.into()), port)).await;
        let first = first.during(format_args!("{LISTENING} on port {port}"))?;
        let port = first.local_addr().during(LISTENING)?.port();
        let mut listeners = vec![first];
        if is_localhost {
            // Listen on IPv6 too, since a browser may resolve `localhost` either way. A failure is
            // ignored, since the machine may have no IPv6.
            listeners.extend(TcpListener::bind((Ipv6Addr::LOCALHOST, port)).await);
        }
        if is_direct && url.port().is_none() && url.set_port(Some(port)).is_ok() {
            redirect_uri = url.to_string();
        }
        Ok(Self { redirect_uri, url, listeners })
    }

    /// Waits for the browser's redirect. Any web page can send the browser to this port, so only a
    /// request with this login's `state` ends the wait.
    pub async fn wait(&self, state: Option<String>) -> Result<Visit> {
        loop {
            let accepting = self.listeners.iter().map(|listener| Box::pin(listener.accept()));
            let (mut browser, _) = select_all(accepting).await.0.during(LISTENING)?;
            let path = requested_path(&mut browser).await;
            if let Some(address) = path.and_then(|path| self.url.join(&path).ok())
                && parameter(&address, "state") == state
            {
                return Ok(Visit { address, browser });
            }
        }
    }
}

impl Visit {
    pub async fn show(mut self, page: &str) {
        let headers = "Content-Type: text/plain\r\nConnection: close";
        let length = page.len();
        let response =
            format!("HTTP/1.1 200 OK\r\n{headers}\r\nContent-Length: {length}\r\n\r\n{page}");
        let _ = self.browser.write_all(response.as_bytes()).await;
    }
}

pub fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

/// Reads the path of the browser's HTTP request. The wait is short, because browsers open spare
/// connections on which they never send anything.
async fn requested_path(browser: &mut TcpStream) -> Option<String> {
    let mut lines = BufReader::new(browser.take(64 * 1024)).lines();
    let reading = async {
        let request = lines.next_line().await.ok()??;
        while !lines.next_line().await.ok()??.is_empty() {}
        request.split(' ').nth(1).map(str::to_owned)
    };
    tokio::time::timeout(Duration::from_secs(2), reading).await.ok()?
}
