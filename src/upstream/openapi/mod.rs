//! An HTTP API as a server: each operation of its OpenAPI description is a tool.

mod accept;
mod body;
mod decoding;
mod description;
mod document;
mod file;
mod formats;
mod inputs;
mod media;
mod next_page;
mod node;
mod operation;
mod path;
#[cfg(any(test, fuzzing))]
pub mod properties;
mod reply;
mod schema;
mod sending;
mod servers;
mod source;
mod style;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{ACCEPT, HeaderMap};
use reqwest::{StatusCode, Url};
use tokio::sync::mpsc;

use self::description::Description;
use self::next_page::{FirstPage, NextPages};
use self::operation::{Operation, Request};
use self::reply::Reply;
use self::sending::Sender;
use self::servers::Trusted;
use self::source::{Download, DownloadRequest, Source};
use super::exchange::timed_out;
use super::http::{Cookies, Credentials, HttpError};
use super::listing::offered;
use super::operations::ToolResult;
use crate::base::framing::Pool;
use crate::base::problem::ProblemKind::{NotSent, OutcomeUnknown};
use crate::base::problem::{During, Problem, Result};
use crate::base::secrets::Secrets;
use crate::base::settings::Settings;
use crate::base::sync::{self, Lock};
use crate::config::discovery::{Definition, OpenApi, Remote};
use crate::upstream::tools::ToolSet;

pub struct Api {
    operations: HashMap<String, Operation>,
    sender: Sender,
    credentials: Credentials,
    call_timeout: Option<Duration>,
    results: Pool,
    /// A cookie store for each user, since the users of a shared API must not get each other's
    /// sessions.
    cookies: Lock<HashMap<Option<Arc<str>>, Arc<Cookies>>>,
    next_pages: NextPages,
}

impl Api {
    pub async fn open(
        definition: &Definition,
        entry: &OpenApi,
        settings: &Arc<Settings>,
        results: Pool,
    ) -> Result<(Self, ToolSet)> {
        let remote = Remote {
            url: entry.base_url.clone().unwrap_or(entry.location.clone()),
            headers: entry.headers.clone(),
            headers_helper: entry.headers_helper.clone(),
            prefers_sse: false,
            oauth: None,
        };
        let credentials = Credentials::new(&definition.name, &remote, settings).await?;
        let headers = credentials.current().await?.headers;
        let location = Url::parse(&entry.location).during("its \"openapi\" is invalid")?;
        let (downloads, download_requests) = mpsc::channel(1);
        let reading = {
            let (location, settings) = (location.clone(), settings.clone());
            let (entry, headers) = (entry.clone(), headers.clone());
            let filter = definition.launch.tool_filter.clone();
            sync::blocking(move || {
                let (mut source, text) = Source::open(location, downloads, &settings)?;
                let (url, read_part) = (source.url.clone(), |url: &_| source.read_part(url));
                let mut description = Description::read(&text, &url, read_part, &entry, &headers)?;
                Ok((offered(std::mem::take(&mut description.definitions), &filter), description))
            })
        };
        let downloading = async {
            let sender = Sender::new(&settings.environment, Trusted::by(entry))?;
            serve_downloads(&sender, download_requests, &headers, &credentials.secrets).await;
            Ok::<_, Problem>(sender)
        };
        let (read, sender): (Result<Result<_>>, _) = tokio::join!(biased; reading, downloading);
        let mut sender = sender?;
        let (mut tools, Description { base, operations, instructions, remarks, .. }) =
            read?.map_err(|problem| problem.during("its description cannot be used"))?;
        base.iter().for_each(|base| sender.trusted.add(base));
        (tools.introduction.instructions, tools.remarks) = (Some(instructions), remarks);
        let call_timeout = definition.launch.call_timeout;
        let (cookies, next_pages) = Default::default();
        Ok((
            Self { operations, sender, credentials, call_timeout, results, cookies, next_pages },
            tools,
        ))
    }

    /// Calls the operation behind `tool`. Dropping the future closes the call's connection.
    pub async fn call(
        &self,
        tool: &str,
        arguments: &[u8],
        user: Option<Arc<str>>,
    ) -> Result<ToolResult> {
        let prepared = self.prepare(tool, arguments);
        let (request, first_page) =
            prepared.map_err(|it| it.during("nothing was sent").of_kind(NotSent))?;
        let cookies = self.cookies.lock().entry(user).or_default().clone();
        let patience = self.call_timeout.unwrap_or(Duration::MAX);
        tokio::time::timeout(patience, self.exchange(request, first_page, &cookies))
            .await
            .map_err(|_| timed_out(patience))?
    }

    fn prepare(&self, tool: &str, arguments: &[u8]) -> Result<(Request, FirstPage)> {
        let operation =
            self.operations.get(tool).ok_or_else(|| Problem::new("it has no such operation"))?;
        let (mut request, page_token) = operation.request(arguments)?;
        let first_page = (request.method.clone(), request.url.clone());
        if let Some(token) = page_token {
            request.url = self.next_pages.address_of(&token, &first_page, &operation.server)?;
        }
        Ok((request, first_page))
    }

    async fn exchange(
        &self,
        request: Request,
        first_page: FirstPage,
        cookies: &Cookies,
    ) -> Result<ToolResult> {
        let auth = self.credentials.current().await.map_err(|it| it.of_kind(NotSent))?;
        let response = self.sender.send(request, &auth.headers, cookies, |_| true).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            // The `headersHelper`'s token may have expired. Renew it for the next call, without
            // repeating this one.
            let _ = self.credentials.renewed(&auth).await;
        }
        let advice = advice_on(&response, &self.sender.trusted, &auth.headers);
        let next_page = self.next_pages.remember(first_page, response.url(), response.headers());
        let reply = Reply::read(response, next_page, self.results.clone()).await;
        let result = reply
            .and_then(|reply| reply.into_result(&auth.headers, advice, &self.credentials.secrets));
        result.map_err(|problem| problem.of_kind(OutcomeUnknown))
    }
}

/// Downloads the description's files for the blocking reader. The first request is for the
/// description itself, which alone may be redirected to another host.
async fn serve_downloads(
    sender: &Sender,
    mut downloads: mpsc::Receiver<DownloadRequest>,
    headers: &HeaderMap,
    secrets: &Secrets,
) {
    let mut headers = headers.clone();
    // The entry's `Accept` header is meant for the operations, not for downloading the description.
    headers.remove(ACCEPT);
    let mut description: Option<Url> = None;
    let cookies = Cookies::default();
    while let Some((url, reply)) = downloads.recv().await {
        let may_visit =
            |next: &Url| description.as_ref().is_none_or(|it| source::is_beside(next, it));
        let download: Result<Download> = async {
            let response =
                sender.send(Request::get(url.clone()), &headers, &cookies, may_visit).await?;
            if response.status().is_success() {
                return source::content_of(response).await;
            }
            let hint = advice_on(&response, &sender.trusted, &headers);
            Err(Problem { hint, ..HttpError::from_response(response, secrets).await.problem })
        }
        .await;
        if let Ok((last, _)) = &download {
            description.get_or_insert(if last.origin() == url.origin() {
                last.clone()
            } else {
                url
            });
        }
        let _ = reply.send(download);
    }
}

/// Returns a hint about `credentialHosts` if a request was refused by a host that was not sent the
/// entry's headers.
fn advice_on(
    response: &reqwest::Response,
    trusted: &Trusted,
    headers: &HeaderMap,
) -> Option<String> {
    let is_refusal = matches!(response.status().as_u16(), 401 | 403 | 404);
    (is_refusal && !headers.is_empty() && !trusted.covers(response.url())).then(|| {
        let origin = response.url().origin().ascii_serialization();
        format!("{origin} was sent no credentials; the user can add it to the entry's \"credentialHosts\"")
    })
}
