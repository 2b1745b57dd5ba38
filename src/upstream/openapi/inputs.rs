//! Reads what an operation takes: its parameters and its body, as the arguments of a tool.

use std::borrow::Cow;
use std::collections::HashSet;

use indexmap::IndexMap;
use reqwest::header::{HeaderMap, HeaderName};

use super::accept::Accept;
use super::body::Body;
use super::document::{Document, Version, quoted};
use super::media::Media;
use super::node::Node;
use super::operation::{BODY, MediaTypes, Parameter, Place};
use super::path::{PathRule, Placeholder};
use super::schema::{Schema, Schemas, Use};
use super::style::Style;
use crate::base::alias;
use crate::base::problem::{Problem, Result};

/// The headers that code may not set. OpenAPI ignores the first three as parameters, and the others
/// would let a value redirect or split a request.
#[rustfmt::skip]
const NOT_FOR_THE_CODE: [&str; 11] = [
    "accept", "content-type", "authorization", "host", "x-forwarded-host", "content-length",
    "transfer-encoding", "connection", "upgrade", "proxy-authorization", "accept-encoding",
];

pub struct Argument<'a> {
    pub name: String,
    pub schema: Schema<'a>,
    pub is_required: bool,
}

pub struct Inputs<'a> {
    pub arguments: Vec<Argument<'a>>,
    pub parameters: Vec<Parameter>,
    pub body: Option<Body>,
    pub media_types: MediaTypes,
}

type Declared<'a> = IndexMap<(Place, Cow<'a, str>), &'a Node<'a>>;

pub struct InputReader<'a> {
    pub document: &'a Document<'a>,
    pub schemas: &'a Schemas<'a>,
    /// The headers from the server's entry. Code is not asked for these, and cannot replace them.
    pub headers: &'a HeaderMap,
    /// The query parameters already in the operation's URL. Code is not asked for these, and cannot
    /// replace them.
    pub query_names: HashSet<String>,
}

/// Where an operation is in its description.
pub struct Route<'a> {
    /// The operation's path template, without any query.
    pub path: &'a str,
    pub is_a_read: bool,
    pub item: &'a Node<'a>,
    pub operation: &'a Node<'a>,
}

impl<'a> InputReader<'a> {
    pub fn read(&self, route: &Route<'a>) -> Result<Inputs<'a>> {
        let declared = self.declared(route)?;
        let at = |wanted| {
            declared.iter().filter(move |((place, _), _)| *place == wanted).map(|(_, it)| *it)
        };
        let body = match self.document.version {
            Version::Swagger2 => {
                let fields = Vec::from_iter(at(Place::FormData));
                self.swagger_body(route.operation, at(Place::Body).next_back(), &fields)?
            }
            _ => self.body(route.operation)?,
        };
        let (mut arguments, mut parameters) = (Vec::new(), Vec::new());
        let mut taken = HashSet::from_iter(body.as_ref().map(|_| BODY.to_owned()));
        for ((place, name), node) in &declared {
            if !matches!(place, Place::Body | Place::FormData) {
                let argument = argument_name(name, *place, &mut taken);
                let (argument, parameter) = self.parameter(argument, name, *place, node, route)?;
                arguments.push(argument);
                parameters.push(parameter);
            }
        }
        let (body, schema) = body.unzip();
        if let Some((body, schema)) = body.as_ref().zip(schema) {
            arguments.push(Argument { name: BODY.into(), schema, is_required: body.is_required });
        }
        let mut offer_choice = |name, description, choices: Vec<String>| {
            let name =
                (choices.len() > 1).then(|| argument_name(name, Place::Header, &mut taken))?;
            let schema = Schema::media_type(choices, description);
            arguments.push(Argument { name: name.clone(), schema, is_required: false });
            Some(name)
        };
        let formats = body.iter().flat_map(|body| &body.formats).map(|it| it.media_type.clone());
        let Accept { usual, choices } = Accept::of(self.document, route.operation);
        let media_types = MediaTypes {
            content_type_argument: offer_choice(
                "content_type",
                "How to send `body`. By default its value decides.",
                formats.collect(),
            ),
            accept_argument: offer_choice("accept", "The media type to ask for.", choices),
            usual_accept: usual,
        };
        Ok(Inputs { arguments, parameters, body, media_types })
    }

    pub fn is_in_the_query(&self, name: &str) -> bool {
        self.query_names.contains(name)
    }

    /// Collects an operation's parameters, with path parameters first. A path parameter that the
    /// description forgets to declare is taken to be a string.
    fn declared(&self, &Route { path, item, operation, .. }: &Route<'a>) -> Result<Declared<'a>> {
        let mut declared: Declared<'a> = Placeholder::all_in(path)
            .map(|it| ((Place::Path, it.name.into()), &Node::Null))
            .collect();
        for node in [item, operation].into_iter().flat_map(|it| it.get("parameters").items()) {
            let node = self.document.resolve(node)?;
            let name =
                node.get("name").scalar().ok_or_else(|| Problem::new("a parameter has no name"))?;
            let place = node.get("in").text().and_then(|place| place.trim().parse().ok());
            let place = place.filter(|place| {
                self.document.version == Version::Swagger2
                    || !matches!(place, Place::Body | Place::FormData)
            });
            let flaw = |what| Problem::new(format!("the parameter {} {what}", quoted(&name)));
            let place = place.ok_or_else(|| flaw("has no valid \"in\""))?;
            match place {
                Place::Header => {
                    let header =
                        HeaderName::try_from(&*name).map_err(|_| flaw("cannot be a header"))?;
                    if !NOT_FOR_THE_CODE.contains(&header.as_str())
                        && !self.headers.contains_key(header)
                    {
                        let same = |(place, known): &(Place, Cow<'_, str>)| {
                            *place == Place::Header && known.eq_ignore_ascii_case(&name)
                        };
                        declared.retain(|key, _| !same(key));
                        declared.insert((place, name), node);
                    }
                }
                Place::Cookie if self.has_cookie(&name) => {}
                Place::Query if self.is_in_the_query(&name) => {}
                Place::Path => {
                    let placeholder =
                        Placeholder::all_in(path).find(|it| name == it.name || name == it.written);
                    declared.extend(placeholder.map(|it| ((place, it.name.into()), node)));
                }
                _ => drop(declared.insert((place, name), node)),
            }
        }
        Ok(declared)
    }

    fn has_cookie(&self, name: &str) -> bool {
        let cookies =
            self.headers.get("cookie").and_then(|it| it.to_str().ok()).unwrap_or_default();
        cookies.split(';').filter_map(|it| it.split_once('=')).any(|(it, _)| it.trim() == name)
    }

    fn parameter(
        &self,
        argument: String,
        name: &str,
        place: Place,
        node: &'a Node<'a>,
        route: &Route<'a>,
    ) -> Result<(Argument<'a>, Parameter)> {
        let content = node.get("content").members().next();
        let mut schema =
            match (node, node.find("schema").or(content.map(|(_, it)| it.get("schema")))) {
                (Node::Null, _) => Schema::of_type("string"),
                // In Swagger 2, a parameter carries its schema's keywords itself.
                (_, schema) => self.schemas.read(schema.unwrap_or(node), Use::Argument),
            };
        schema.description = node.get("description").text().or(schema.description);
        let style = match content {
            Some((media_type, _)) if Media::of(media_type).is_json() => Style::Json,
            _ => self.style(
                node,
                if matches!(place, Place::Path | Place::Header) { "simple" } else { "form" },
            )?,
        };
        // A parameter is optional if the URL's query already has its name, since a description may
        // ask in a header for an API key that the URL carries.
        let is_required =
            place == Place::Path || node.get("required").is_true() && !self.is_in_the_query(name);
        let path_rule = Placeholder::all_in(route.path)
            .find(|it| place == Place::Path && it.name == name)
            .map(|placeholder| {
                let schema = self
                    .document
                    .resolve(node.find("schema").unwrap_or(node))
                    .unwrap_or(&Node::Null);
                let may_shorten = || route.is_a_read && !self.has_parent_operation(route.path);
                PathRule::new(route.path, &placeholder, node, schema, may_shorten)
            });
        let parameter = Parameter {
            argument: argument.clone(),
            name: name.to_owned(),
            place,
            style,
            default: is_required.then(|| schema.default_value()).flatten(),
            may_be_an_object: style == Style::Json || schema.may_be_an_object(),
            path_rule,
        };
        Ok((Argument { name: argument, schema, is_required }, parameter))
    }

    /// Whether the description has a GET for `path` without its last placeholder.
    fn has_parent_operation(&self, path: &str) -> bool {
        let parent = path.rsplit_once('{').map_or(path, |(parent, _)| parent).trim_end_matches('/');
        let resolve = |node| self.document.resolve(node).unwrap_or(&Node::Null);
        let mut paths = resolve(self.document.root.get("paths")).members();
        paths.any(|(other, item)| {
            other.trim_end_matches('/') == parent && resolve(item).find("get").is_some()
        })
    }

    pub fn style(&self, node: &Node<'_>, usual: &str) -> Result<Style> {
        let (name, style) = if self.document.version == Version::Swagger2 {
            let format = node.get("collectionFormat").text().unwrap_or("csv");
            (format, Style::of_collection(format))
        } else {
            let style = node.get("style").text().unwrap_or(usual);
            (style, Style::named(style, node.find("explode").map(Node::is_true)))
        };
        style.ok_or_else(|| Problem::new(format!("the style {} is unknown", quoted(name))))
    }
}

/// Chooses a parameter's argument name: its own if possible, and otherwise one with its location or
/// a number added, so that no two arguments become the same Python identifier.
fn argument_name(name: &str, place: Place, taken: &mut HashSet<String>) -> String {
    let bare = name.trim_end_matches(['[', ']']);
    let first = if bare == name { name.to_owned() } else { alias::identifier(bare) };
    if taken.insert(alias::identifier(&first)) {
        return first;
    }
    let placed = alias::identifier(&format!("{bare}_{place}"));
    let numbered = (2..).map(|number| format!("{placed}_{number}"));
    let mut candidates = [placed.clone()].into_iter().chain(numbered);
    candidates.find(|candidate| taken.insert(candidate.clone())).unwrap_or_default()
}
