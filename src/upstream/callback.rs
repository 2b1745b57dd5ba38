//! The address to which the browser comes back from a login.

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
    /// Authorization servers compare this with the registered one letter by letter.
    pub redirect_uri: String,
    url: Url,
    listeners: Vec<TcpListener>,
}

/// The browser's return, with the authorization server's answer in its address.
pub struct Visit {
    pub address: Url,
    browser: TcpStream,
}

impl Callback {
    pub async fn listen(client: &OAuthClient) -> Result<Self> {
        // Other MCP clients use `localhost`, so that is what people have registered.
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
            // A browser may try either address, and a machine may have no IPv6.
            listeners.extend(TcpListener::bind((Ipv6Addr::LOCALHOST, port)).await);
        }
        if is_direct && url.port().is_none() && url.set_port(Some(port)).is_ok() {
            redirect_uri = url.to_string();
        }
        Ok(Self { redirect_uri, url, listeners })
    }

    /// Any page can send the browser here, so only our own `state` ends the wait.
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

/// Browsers open spare connections that never speak, so the wait is short.
async fn requested_path(browser: &mut TcpStream) -> Option<String> {
    let mut lines = BufReader::new(browser.take(64 * 1024)).lines();
    let reading = async {
        let request = lines.next_line().await.ok()??;
        while !lines.next_line().await.ok()??.is_empty() {}
        request.split(' ').nth(1).map(str::to_owned)
    };
    tokio::time::timeout(Duration::from_secs(2), reading).await.ok()?
}
