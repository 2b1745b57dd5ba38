//! What is kept of an operation once its description is read, and the request for one call to it.

use bytes::Bytes;
use percent_encoding::percent_decode_str;
use reqwest::header::{ACCEPT, CONTENT_TYPE, COOKIE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Url};
use serde_json::{Map, Value};

use super::body::Body;
use super::document::quoted;
use super::path::PathRule;
use super::style::{self, Style};
use crate::base::alias;
use crate::base::problem::{During, Problem, Result};
use crate::upstream::tools::NEXT_PAGE;

pub const BODY: &str = "body";

pub struct Operation {
    pub method: Method,
    pub server: Url,
    /// The path template, with a `{name}` for each path parameter.
    pub path: String,
    /// The query that the description writes after a `?` in the operation's path.
    pub fixed_query: Option<String>,
    pub parameters: Vec<Parameter>,
    pub body: Option<Body>,
    pub media_types: MediaTypes,
}

/// How a call chooses its media types. Each argument exists only if the operation declares several
/// types to choose from.
pub struct MediaTypes {
    pub content_type_argument: Option<String>,
    pub accept_argument: Option<String>,
    pub usual_accept: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, strum::EnumString, strum::Display)]
#[strum(serialize_all = "camelCase", ascii_case_insensitive)]
pub enum Place {
    Path,
    Query,
    Header,
    Cookie,
    /// `FormData` and `Body` occur only in Swagger 2, and both become the request's body.
    FormData,
    Body,
}

pub struct Parameter {
    /// The name of the tool argument that supplies this parameter.
    pub argument: String,
    pub name: String,
    pub place: Place,
    pub style: Style,
    /// The value sent when a required parameter is not given.
    pub default: Option<Value>,
    /// Whether the schema allows an object. Otherwise one is refused, since its keys could become
    /// extra parameters.
    pub may_be_an_object: bool,
    pub path_rule: Option<PathRule>,
}

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<Bytes>,
    /// Whether the code chose the `Accept` header, in which case the entry's header does not
    /// replace it.
    pub has_chosen_accept: bool,
}

impl Request {
    pub fn get(url: Url) -> Self {
        Self {
            method: Method::GET,
            url,
            headers: HeaderMap::new(),
            body: None,
            has_chosen_accept: false,
        }
    }
}

impl Operation {
    /// Builds the HTTP request for a call's arguments, and returns it with the call's page token,
    /// if any.
    pub fn request(&self, arguments: &[u8]) -> Result<(Request, Option<String>)> {
        let mut arguments: Map<String, Value> =
            serde_json::from_slice(arguments).during("the call is malformed")?;
        let page_token = arguments.shift_remove(NEXT_PAGE).as_ref().map(style::plain);
        self.refuse_unknown_arguments(&arguments)?;
        let (mut query, mut cookies, mut headers) = (Vec::new(), Vec::new(), HeaderMap::new());
        let mut path = self.path.clone();
        for parameter in &self.parameters {
            let Parameter { argument, name, place, style, .. } = parameter;
            let given = arguments.get(argument).filter(|value| !value.is_null());
            let value = given.or(parameter.default.as_ref()).unwrap_or(&Value::Null);
            if value.is_object() && !parameter.may_be_an_object {
                return Err(Problem::new(format!("`{argument}` cannot be a dict")));
            }
            if let Some(rule) = &parameter.path_rule {
                let text = rule
                    .spell(name, *style, value)
                    .map_err(|it| it.during(format_args!("`{argument}`")))?;
                // A value's braces are escaped, so it cannot bring in another placeholder.
                path = path.replace(&rule.placeholder, &text);
                continue;
            }
            match place {
                _ if value.is_null() => {}
                Place::Header => {
                    let text = style.text(name, value, str::to_owned);
                    let name = HeaderName::try_from(name).during("a header's name is invalid")?;
                    headers.insert(name, header(&text, argument)?);
                }
                Place::Cookie => cookies.extend(style.pairs(name, value, style::escape)),
                _ => query.extend(style.pairs(name, value, style::escape)),
            }
        }
        if !cookies.is_empty() {
            headers.insert(COOKIE, header(&style::join(cookies, "; "), "Cookie")?);
        }
        let MediaTypes { content_type_argument, accept_argument, usual_accept } = &self.media_types;
        let chosen = |argument: &Option<String>| {
            arguments.get(argument.as_ref()?).filter(|value| !value.is_null()).map(style::plain)
        };
        let accept = chosen(accept_argument);
        headers.insert(ACCEPT, header(accept.as_ref().unwrap_or(usual_accept), "Accept")?);
        let mut content = None;
        if let Some((body, value)) = self.body.as_ref().zip(arguments.get(BODY))
            && (body.is_required || !value.is_null())
        {
            let (media_type, bytes) =
                body.encode(value, chosen(content_type_argument).as_deref())?;
            headers.insert(CONTENT_TYPE, header(&media_type, "Content-Type")?);
            content = Some(bytes.into());
        }
        let url = self.url(&path, &style::join(query, "&"))?;
        let (method, has_chosen_accept) = (self.method.clone(), accept.is_some());
        Ok((Request { method, url, headers, body: content, has_chosen_accept }, page_token))
    }

    fn refuse_unknown_arguments(&self, arguments: &Map<String, Value>) -> Result<()> {
        let parameters = self.parameters.iter().map(|parameter| parameter.argument.as_str());
        let choices = [&self.media_types.content_type_argument, &self.media_types.accept_argument];
        let choices = choices.into_iter().filter_map(Option::as_deref);
        let known: Vec<_> =
            parameters.chain(self.body.as_ref().map(|_| BODY)).chain(choices).collect();
        let Some(unknown) = arguments.keys().find(|name| !known.contains(&name.as_str())) else {
            return Ok(());
        };
        let names: Vec<_> = known.iter().map(|name| alias::identifier(name)).collect();
        let hint = match (&self.body, names.join(", ")) {
            (_, names) if names.is_empty() => "it takes none".to_owned(),
            (None, names) => format!("it takes {names}"),
            (Some(_), names) => {
                format!("it takes {names}; the request's own fields go in body={{...}}")
            }
        };
        Err(Problem::new(format!("it has no argument {}", quoted(unknown))).hint(hint))
    }

    /// Builds a request's URL. Only the path and query of the server's URL are replaced, so no
    /// argument can change the host.
    fn url(&self, path: &str, query: &str) -> Result<Url> {
        if has_dot_segment(path) {
            return Err(Problem::new(
                "a value in the path may not be, or hold, the step `.` or `..`",
            ));
        }
        let mut url = self.server.clone();
        url.set_path(&format!("{}{path}", self.server.path().trim_end_matches('/')));
        let parts = [self.server.query(), self.fixed_query.as_deref(), Some(query)];
        let parts: Vec<_> = parts.into_iter().flatten().filter(|part| !part.is_empty()).collect();
        url.set_query(Some(parts.join("&")).filter(|query| !query.is_empty()).as_deref());
        Ok(url)
    }
}

/// Whether `path` has a `.` or `..` segment. It is percent-decoded first, since URL parsers and
/// proxies decode before they resolve dots.
pub fn has_dot_segment(path: &str) -> bool {
    let path = percent_decode_str(path).decode_utf8_lossy();
    path.split(['/', '\\']).any(|step| matches!(step, "." | ".."))
}

fn header(text: &str, name: &str) -> Result<HeaderValue> {
    let forbidden =
        |_| Problem::new(format!("`{name}` has a character that HTTP forbids in a header"));
    HeaderValue::try_from(text).map_err(forbidden)
}
