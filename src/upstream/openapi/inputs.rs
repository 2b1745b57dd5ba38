//! Reads what an operation takes: its parameters and its body, as the arguments of a tool.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use reqwest::header::{HeaderMap, HeaderName};

use super::body::{Body, Field};
use super::document::{Document, Version, quoted};
use super::media::Media;
use super::node::Node;
use super::operation::{BODY, Parameter, Place};
use super::schema::{Schema, Schemas, Use};
use super::style::Style;
use crate::base::problem::{Problem, Result};
use crate::catalog::alias;

/// The specification ignores the first three. The others would let a value redirect or split a request.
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

#[derive(Default)]
pub struct Inputs<'a> {
    pub arguments: Vec<Argument<'a>>,
    pub parameters: Vec<Parameter>,
    pub body: Option<Body>,
}

type Declared<'a> = IndexMap<(Place, Cow<'a, str>), &'a Node<'a>>;

pub struct InputReader<'a> {
    pub document: &'a Document<'a>,
    pub schemas: &'a Schemas<'a>,
    /// The entry's. The code is not asked for these, and cannot replace them.
    pub headers: &'a HeaderMap,
}

impl<'a> InputReader<'a> {
    pub fn read(
        &self,
        path: &'a str,
        item: &'a Node<'a>,
        operation: &'a Node<'a>,
    ) -> Result<Inputs<'a>> {
        let declared = self.declared(path, item, operation)?;
        let body = match self.document.version {
            Version::Swagger2 => self.swagger_body(&declared, operation)?,
            _ => self.body(operation)?,
        };
        let mut inputs = Inputs::default();
        let mut taken = HashSet::from_iter(body.as_ref().map(|_| BODY.to_owned()));
        for ((place, name), node) in &declared {
            if !matches!(place, Place::Body | Place::FormData) {
                let argument = argument_name(name, *place, &mut taken);
                self.parameter(argument, name, *place, node, &mut inputs)?;
            }
        }
        if let Some((body, schema)) = body {
            inputs.arguments.push(Argument {
                name: BODY.into(),
                schema,
                is_required: body.is_required,
            });
            inputs.body = Some(body);
        }
        Ok(inputs)
    }

    /// The path's own come first. One that the description forgets to declare is taken as text.
    fn declared(
        &self,
        path: &'a str,
        item: &'a Node<'a>,
        operation: &'a Node<'a>,
    ) -> Result<Declared<'a>> {
        let placeholders = path.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        let mut declared: Declared<'a> =
            placeholders.map(|name| ((Place::Path, name.into()), &Node::Null)).collect();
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
                Place::Path if !declared.contains_key(&(place, name.clone())) => {}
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
        inputs: &mut Inputs<'a>,
    ) -> Result<()> {
        let content = node.get("content").members().next();
        let mut schema =
            match (node, node.find("schema").or(content.map(|(_, it)| it.get("schema")))) {
                (Node::Null, _) => Schema::of_type("string"),
                // Swagger has a schema's keywords on the parameter itself.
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
        let is_required = place == Place::Path || node.get("required").is_true();
        inputs.parameters.push(Parameter {
            argument: argument.clone(),
            name: name.to_owned(),
            place,
            style,
            default: is_required.then(|| schema.default_value()).flatten(),
            may_be_an_object: style == Style::Json || schema.may_be_an_object(),
            spans_segments: node.get("x-multi-segment").is_true(),
        });
        inputs.arguments.push(Argument { name: argument, schema, is_required });
        Ok(())
    }

    fn style(&self, node: &Node<'_>, usual: &str) -> Result<Style> {
        let (name, style) = if self.document.version == Version::Swagger2 {
            let format = node.get("collectionFormat").text().unwrap_or("csv");
            (format, Style::of_collection(format))
        } else {
            let style = node.get("style").text().unwrap_or(usual);
            (style, Style::named(style, node.find("explode").map(Node::is_true)))
        };
        style.ok_or_else(|| Problem::new(format!("the style {} is unknown", quoted(name))))
    }

    fn body(&self, operation: &'a Node<'a>) -> Result<Option<(Body, Schema<'a>)>> {
        let declared = self.document.resolve(operation.get("requestBody"))?;
        let kinds = declared.get("content").members();
        let Some((media_type, content)) = kinds.min_by_key(|(name, _)| Media::of(name)) else {
            return Ok(None);
        };
        let (mut body, mut schema) = self.body_of(media_type, content.get("schema"), declared);
        for (name, encoding) in content.get("encoding").members() {
            let field = body.fields.entry(name.to_owned()).or_default();
            if encoding.find("style").or(encoding.find("explode")).is_some() {
                field.style = Some(self.style(encoding, "form")?);
            }
            let Some(media_type) = encoding.get("contentType").text() else { continue };
            let is_one = !media_type.contains(|it: char| it.is_control() || "*,".contains(it));
            field.media_type = is_one.then(|| media_type.to_owned());
            // Since 3.1, a file need have no type at all.
            if let Some(property) = schema.properties.get_mut(name)
                && property.types.is_empty()
                && (body.media, Media::of(media_type)) == (Media::Multipart, Media::Binary)
            {
                (property.is_file, field.is_file) = (true, true);
            }
        }
        Ok(Some((body, schema)))
    }

    fn body_of(
        &self,
        media_type: &str,
        node: &'a Node<'a>,
        declared: &'a Node<'a>,
    ) -> (Body, Schema<'a>) {
        let usage =
            if Media::of(media_type) == Media::Multipart { Use::Upload } else { Use::Argument };
        let schema = self.schemas.read(node, usage);
        // Generators write `*/*` for JSON too.
        let is_json = media_type.contains("*+json")
            || media_type == "*/*" && schema.types != ["string"] && node.is_map();
        let media_type = if is_json { "application/json" } else { media_type };
        let mut schema = match Media::of(media_type) {
            Media::Text => Schema::of_type("string"),
            Media::Binary => Schema::file(),
            _ => schema,
        };
        schema.description = declared.get("description").text().or(schema.description);
        (body_for(media_type, &schema, declared.get("required").is_true()), schema)
    }

    fn swagger_body(
        &self,
        declared: &Declared<'a>,
        operation: &'a Node<'a>,
    ) -> Result<Option<(Body, Schema<'a>)>> {
        let consumes = operation.find("consumes").unwrap_or(self.document.root.get("consumes"));
        let consumes = || consumes.items().iter().filter_map(Node::text);
        let at = |wanted| {
            declared.iter().filter(move |((place, _), _)| *place == wanted).map(|(_, it)| *it)
        };
        if let Some(node) = at(Place::Body).next_back() {
            let media_type =
                consumes().min_by_key(|it| Media::of(it)).unwrap_or("application/json");
            return Ok(Some(self.body_of(media_type, node.get("schema"), node)));
        }
        let (mut properties, mut required, mut styles) = (IndexMap::new(), Vec::new(), Vec::new());
        for node in at(Place::FormData) {
            let name = node
                .get("name")
                .text()
                .ok_or_else(|| Problem::new("a field's name is not text"))?;
            properties.insert(name, self.schemas.read(node, Use::Upload));
            required.extend(node.get("required").is_true().then_some(name));
            if node.get("type").text() == Some("array") {
                styles.push((name, self.style(node, "form")?));
            }
        }
        if properties.is_empty() {
            return Ok(None);
        }
        let is_required = !required.is_empty();
        let schema = Schema::object(properties, required);
        let takes = |media| consumes().any(|it| Media::of(it) == media);
        let is_multipart =
            !schema.file_properties().is_empty() || takes(Media::Multipart) && !takes(Media::Form);
        let media_type =
            if is_multipart { "multipart/form-data" } else { "application/x-www-form-urlencoded" };
        let mut body = body_for(media_type, &schema, is_required);
        for (name, style) in styles {
            body.fields.entry(name.to_owned()).or_default().style = Some(style);
        }
        Ok(Some((body, schema)))
    }
}

fn body_for(media_type: &str, schema: &Schema<'_>, is_required: bool) -> Body {
    let file = |name| (name, Field { is_file: true, ..Field::default() });
    let fields: HashMap<_, _> = schema.file_properties().into_iter().map(file).collect();
    Body { media: Media::of(media_type), media_type: media_type.to_owned(), is_required, fields }
}

/// The parameter's own name where that can be, and always one that Python spells like no other.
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
