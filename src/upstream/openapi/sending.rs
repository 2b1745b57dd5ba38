//! Sends one request to an API and follows its redirects by hand, since reqwest would carry a
//! header such as `X-API-Key` to another host.

use reqwest::cookie::CookieStore;
use reqwest::header::{
    ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, HeaderMap, HeaderValue, LOCATION, SET_COOKIE,
};
use reqwest::{Client, Method, Response, Url, redirect, retry};

use super::operation::Request;
use super::servers::Trusted;
use crate::base::problem::ProblemKind::OutcomeUnknown;
use crate::base::problem::{During, Problem, Result};
use crate::base::settings::Environment;
use crate::upstream::http::{Cookies, HttpError, gunzipped, leaving_gzip};
use crate::upstream::network;

const MOST_REDIRECTS: usize = 10;

pub struct Sender {
    client: Client,
    pub trusted: Trusted,
}

impl Sender {
    pub fn new(environment: &Environment, trusted: Trusted) -> Result<Self> {
        let builder =
            leaving_gzip(network::client_builder(environment)).redirect(redirect::Policy::none());
        Ok(Self {
            client: builder.retry(retry::never()).build().during("cannot set up HTTP")?,
            trusted,
        })
    }

    /// Sends a request and follows the safe redirects. Returns the last response, which is itself a
    /// redirect if that one may not be followed.
    pub async fn send(
        &self,
        mut request: Request,
        credentials: &HeaderMap,
        cookies: &Cookies,
        may_visit: impl Fn(&Url) -> bool,
    ) -> Result<Response> {
        let mut cookies = Some(cookies).filter(|_| self.trusted.covers(&request.url));
        if self.trusted.covers(&request.url) {
            add(credentials, &mut request);
        }
        let mut response = self.send_once(request.clone(), cookies).await?;
        for _ in 0..MOST_REDIRECTS {
            let Some(url) = redirect_target(&request, &response).filter(&may_visit) else {
                return Ok(response);
            };
            // Drop the credentials, cookies and body for all later hops, since another host could
            // redirect back to an operation of its choice.
            if url.origin() != request.url.origin() {
                let accepted = request.headers.remove(ACCEPT).map(|value| (ACCEPT, value));
                (request.headers, request.body) = (accepted.into_iter().collect(), None);
                cookies = None;
            }
            request.url = url;
            // A failure here leaves the outcome unknown, since the first request did reach the
            // server.
            response = self
                .send_once(request.clone(), cookies)
                .await
                .map_err(|it| it.of_kind(OutcomeUnknown))?;
        }
        let cause = format!("it redirected more than {MOST_REDIRECTS} times");
        Err(Problem::new(cause).of_kind(OutcomeUnknown))
    }

    async fn send_once(&self, request: Request, cookies: Option<&Cookies>) -> Result<Response> {
        let Request { method, url, mut headers, body, .. } = request;
        cookies.inspect(|cookies| cookies.add_to(&mut headers, &url));
        let usually_has_a_body = matches!(method, Method::POST | Method::PUT | Method::PATCH);
        let request = self.client.request(method, url).headers(headers);
        let request = match body {
            Some(body) if !body.is_empty() => request.body(body),
            // Some servers answer 411 to a request without a body unless it has
            // `Content-Length: 0`.
            _ if usually_has_a_body => request.header(CONTENT_LENGTH, 0),
            _ => request,
        };
        let response = request.send().await.map_err(|error| HttpError::from(error).problem)?;
        if let Some(cookies) = cookies {
            cookies.set_cookies(&mut response.headers().get_all(SET_COOKIE).iter(), response.url());
        }
        Ok(gunzipped(response))
    }
}

fn add(credentials: &HeaderMap, Request { headers, has_chosen_accept, .. }: &mut Request) {
    for (name, value) in credentials {
        let value = match headers.get(name) {
            Some(_) if name == CONTENT_TYPE || name == ACCEPT && *has_chosen_accept => continue,
            Some(own) if name == COOKIE => {
                let both = [value.as_bytes(), b"; ", own.as_bytes()].concat();
                HeaderValue::from_bytes(&both).unwrap_or(value.clone())
            }
            _ => value.clone(),
        };
        headers.insert(name, value);
    }
}

fn redirect_target(request: &Request, response: &Response) -> Option<Url> {
    let location = std::str::from_utf8(response.headers().get(LOCATION)?.as_bytes()).ok()?;
    let url =
        request.url.join(location).ok().filter(|it| matches!(it.scheme(), "http" | "https"))?;
    let stays = url.origin() == request.url.origin();
    let follows = match response.status().as_u16() {
        301..=303 | 307 | 308 if request.method == Method::GET => true,
        301..=303 => stays && request.method == Method::HEAD,
        // Other methods follow only 307 and 308, the redirects which say that nothing was done yet.
        307 | 308 => stays,
        _ => false,
    };
    follows.then_some(url)
}
