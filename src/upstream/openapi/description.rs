//! Turns an OpenAPI description into tool definitions, and the operations that carry out their
//! calls.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use reqwest::header::HeaderMap;
use reqwest::{Method, Url};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use super::document::{Document, Files, Version, quoted};
use super::inputs::{InputReader, Inputs, Route};
use super::media::Media;
use super::node::Node;
use super::operation::{self, Operation};
use super::schema::{OPERATION_BYTES, Schema, Schemas};
use super::servers::Servers;
use crate::base::limits::{DESCRIPTION_BYTES, KIB, MIB};
use crate::base::problem::{During, Problem, Result};
use crate::base::text;
use crate::config::discovery::OpenApi;

const METHODS: [&str; 8] = ["get", "put", "post", "delete", "options", "head", "patch", "trace"];
/// Expanding references can make the tools far larger than their description. They may take twice
/// its size plus this much. To fit, their schemas are cut to each size in `SCHEMA_BYTES` in turn.
const SPARE_TOOL_BYTES: usize = 3 * MIB;
const SCHEMA_BYTES: [usize; 5] = [256 * KIB, 32 * KIB, 8 * KIB, 2 * KIB, KIB / 2];
const LONGEST_INTRODUCTION: usize = 1000;
const USAGE: &str = "This is an HTTP API. Parameters are keyword arguments, and the request's body \
    is `body`, where a file is bytes or a Path. A result has `.data`, `.status`, `.headers` \
    and `.content_bytes`.";

#[derive(Default)]
pub struct Description {
    pub base: Option<Url>,
    pub operations: HashMap<String, Operation>,
    pub definitions: Vec<Box<RawValue>>,
    pub instructions: String,
    pub remarks: Vec<Problem>,
}

impl Description {
    /// Parses an OpenAPI description and builds its tools. It blocks, so call it on the blocking
    /// pool.
    pub fn read(
        text: &str,
        url: &Url,
        mut read_part: impl FnMut(&Url) -> Result<String>,
        entry: &OpenApi,
        headers: &HeaderMap,
    ) -> Result<Self> {
        let root = Node::parse(text)?;
        let version = Version::of(&root)?;
        let mut bytes = text.len();
        let files = Files::gather(root, url, |url| read_part(url).inspect(|it| bytes += it.len()));
        let most_bytes = DESCRIPTION_BYTES.min(2 * bytes + SPARE_TOOL_BYTES);
        for schema_bytes in SCHEMA_BYTES {
            let document = Document::new(&files, version);
            let schemas = Schemas::new(&document, schema_bytes);
            let inputs = InputReader {
                document: &document,
                schemas: &schemas,
                headers,
                query_names: HashSet::new(),
            };
            let reader = Reader { inputs, servers: Servers::new(&document, entry, url), entry };
            if let Some(description) = reader.read(most_bytes)? {
                return Ok(description);
            }
        }
        let (all, one) =
            (text::byte_size(most_bytes as u64), text::byte_size(OPERATION_BYTES as u64));
        let cause = format!(
            "with their references expanded, its tools are over the limit of {all} in all or {one} for one"
        );
        Err(Problem::new(cause).hint("use a copy with fewer operations"))
    }
}

/// One operation as it is written in the OpenAPI description.
struct Written<'a> {
    method: Method,
    path: &'a str,
    item: &'a Node<'a>,
    node: &'a Node<'a>,
}

impl Written<'_> {
    fn id(&self) -> Option<String> {
        Some(self.node.get("operationId").scalar()?.trim().to_owned()).filter(|id| !id.is_empty())
    }

    /// Makes a name such as `get_pets_id` from the method and path, for an operation without an ID.
    fn made_up_name(&self) -> String {
        let words = self.path.split(|it: char| !it.is_alphanumeric()).filter(|it| !it.is_empty());
        words.fold(self.method.as_str().to_lowercase(), |name, word| name + "_" + word)
    }

    fn description(&self) -> String {
        let about = |key| self.node.get(key).text().or(self.item.get(key).text());
        let is_deprecated = self.node.get("deprecated").is_true();
        let summary = about("summary").filter(|it| !it.trim().is_empty());
        let summary = summary.map(|it| format!("{}.", it.trim().trim_end_matches('.')));
        let route = format!("{} {}", self.method, self.path);
        let parts = [
            is_deprecated.then_some("Deprecated."),
            summary.as_deref(),
            about("description"),
            Some(&route),
        ];
        Vec::from_iter(parts.into_iter().flatten().map(str::trim).filter(|it| !it.is_empty()))
            .join("\n\n")
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Definition<'a> {
    name: &'a str,
    description: String,
    input_schema: Schema<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_schema: Option<Rc<RawValue>>,
    annotations: Annotations,
    /// Tells the catalog to write this tool's signature as plain Python.
    plain_python: bool,
    /// Marks a GET or HEAD that counts as a write, so that a refusal can suggest `safeGets`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    needs_safe_gets: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Annotations {
    read_only_hint: bool,
    destructive_hint: bool,
}

struct Reader<'a> {
    inputs: InputReader<'a>,
    servers: Servers<'a>,
    entry: &'a OpenApi,
}

impl<'a> Reader<'a> {
    /// Builds a tool for each operation. Returns `None` if the tools exceed the size limits.
    fn read(&self, most_bytes: usize) -> Result<Option<Description>> {
        let mut found =
            Description { base: self.servers.base.clone().ok(), ..Description::default() };
        let written = self.operations(&mut found.remarks);
        let mut bytes = 0;
        for (name, written) in names(&written).into_iter().zip(&written) {
            let tool = self.tool(&name, written);
            let schema_bytes = self.inputs.schemas.operation_bytes.take();
            match tool {
                Ok((operation, definition)) => {
                    bytes += definition.get().len();
                    if bytes > most_bytes || schema_bytes > OPERATION_BYTES {
                        return Ok(None);
                    }
                    found.definitions.push(definition);
                    found.operations.insert(name, operation);
                }
                Err(problem) => found.remarks.push(left_out(&name, problem)),
            }
        }
        if found.operations.is_empty() {
            self.servers.base.clone()?;
        }
        if written.is_empty() && found.remarks.is_empty() {
            return Err(Problem::new("it has no operations under \"paths\""));
        }
        let broken = self.inputs.schemas.broken.take().into_iter();
        found.remarks.extend(broken.map(|problem| problem.during("a type is unknown")));
        if !self.entry.has_safe_gets && found.operations.values().any(|it| is_a_read(&it.method)) {
            let hint = "if none of this one's does, add \"safeGets\": true to its entry";
            let cause = "its GET operations count as writes, since some APIs write on GET";
            found.remarks.push(Problem::new(cause).hint(hint));
        }
        let info = self.inputs.document.root.get("info");
        let about = ["title", "description"].into_iter().filter_map(|key| info.get(key).text());
        let about = Vec::from_iter(about).join("\n");
        found.instructions =
            format!("{USAGE}\n\n{}", text::shorten(about.trim(), LONGEST_INTRODUCTION));
        Ok(Some(found))
    }

    fn operations(&self, remarks: &mut Vec<Problem>) -> Vec<Written<'a>> {
        let (document, mut written) = (self.inputs.document, Vec::new());
        let mut paths = document.root.get("paths");
        match document.resolve(paths) {
            Ok(resolved) => paths = resolved,
            Err(problem) => remarks.push(left_out("paths", problem)),
        }
        for (path, item) in paths.distinct_members() {
            let item = match document.resolve(item) {
                _ if path.starts_with("x-") || path == "$ref" => continue,
                Ok(item) => item,
                Err(problem) => {
                    remarks.push(left_out(path, problem));
                    continue;
                }
            };
            for (key, node) in item.distinct_members() {
                let method = METHODS.contains(&key).then(|| key.to_uppercase().parse().ok());
                let Some(Some(method)) = method else { continue };
                match document.resolve(node) {
                    Ok(node) => written.push(Written { method, path, item, node }),
                    Err(problem) => remarks.push(left_out(&format!("{method} {path}"), problem)),
                }
            }
        }
        written
    }

    fn tool(&self, name: &str, written: &Written<'a>) -> Result<(Operation, Box<RawValue>)> {
        let Written { method, item, node, .. } = written;
        if !node.is_map() {
            return Err(Problem::new("it is not an object"));
        }
        if method == Method::TRACE {
            return Err(Problem::new("TRACE would show the credentials to the code"));
        }
        let (path, fixed_query) = split_path(written.path)?;
        let server = self.servers.choose([node.get("servers"), item.get("servers")])?;
        let queries = [server.query(), fixed_query].into_iter().flatten();
        let pairs = queries.flat_map(serde_urlencoded::from_str::<Vec<(String, String)>>).flatten();
        let inputs =
            InputReader { query_names: pairs.map(|(name, _)| name).collect(), ..self.inputs };
        let route = Route { path, is_a_read: is_a_read(method), item, operation: node };
        let Inputs { arguments, parameters, body, media_types } = inputs.read(&route)?;
        let (names, schemas): (Vec<_>, Vec<_>) =
            arguments.into_iter().map(|it| ((it.name, it.is_required), it.schema)).unzip();
        let required = names.iter().filter(|(_, is_required)| *is_required);
        let properties = names.iter().map(|(name, _)| name.as_str()).zip(schemas);
        let response = self.json_response(node);
        let definition = Definition {
            name,
            description: written.description(),
            input_schema: Schema::object(properties.collect(), required.map(|it| &*it.0).collect()),
            output_schema: response.and_then(|schema| self.inputs.schemas.response(schema)),
            plain_python: true,
            needs_safe_gets: !self.entry.has_safe_gets && is_a_read(method),
            annotations: Annotations {
                read_only_hint: self.entry.has_safe_gets && is_a_read(method),
                destructive_hint: method == Method::DELETE,
            },
        };
        let operation = Operation {
            method: method.clone(),
            server,
            path: path.to_owned(),
            fixed_query: fixed_query.map(str::to_owned),
            parameters,
            body,
            media_types,
        };
        Ok((operation, to_raw_value(&definition).during("it cannot be a tool")?))
    }

    /// Returns the schema of an operation's first successful response that is JSON.
    fn json_response(&self, operation: &'a Node<'a>) -> Option<&'a Node<'a>> {
        let document = self.inputs.document;
        let successes =
            operation.get("responses").members().filter(|(status, _)| status.starts_with('2'));
        let mut responses = successes.filter_map(|(_, response)| document.resolve(response).ok());
        responses.find_map(|response| {
            let mut kinds: Vec<_> = response
                .get("content")
                .members()
                .map(|(name, it)| (name, it.get("schema")))
                .collect();
            if let Some(schema) = response.find("schema") {
                let produces =
                    operation.find("produces").unwrap_or(document.root.get("produces")).items();
                kinds.extend(produces.iter().filter_map(Node::text).map(|name| (name, schema)));
                kinds.extend(produces.is_empty().then_some(("application/json", schema)));
            }
            let kinds = kinds
                .into_iter()
                .map(|(name, it)| (if name == "*/*" { "application/json" } else { name }, it));
            kinds
                .min_by_key(|(name, _)| Media::of(name))
                .filter(|(name, _)| Media::of(name).is_json())
                .map(|(_, schema)| schema)
        })
    }
}

fn is_a_read(method: &Method) -> bool {
    matches!(*method, Method::GET | Method::HEAD)
}

fn left_out(name: &str, problem: Problem) -> Problem {
    problem.during(format_args!("{} is left out", quoted(name)))
}

/// Gives each operation a unique tool name. A generated or renumbered name never takes one that
/// another operation has as its `operationId`.
fn names(operations: &[Written<'_>]) -> Vec<String> {
    let mut taken = HashSet::new();
    let ids = operations.iter().map(|it| it.id().filter(|id| taken.insert(id.clone())));
    let (ids, mut last_numbers) = (Vec::from_iter(ids), HashMap::new());
    let mut unique = |written: &Written<'_>| {
        let base = written.id().unwrap_or_else(|| written.made_up_name());
        let (mut name, number) = (base.clone(), last_numbers.entry(base.clone()).or_insert(1));
        while !taken.insert(name.clone()) {
            *number += 1;
            name = format!("{base}_{number}");
        }
        name
    };
    ids.into_iter().zip(operations).map(|(id, it)| id.unwrap_or_else(|| unique(it))).collect()
}

/// Splits a described path into path and query, and drops any fragment. Authors add these to tell
/// apart several operations on one path.
fn split_path(written: &str) -> Result<(&str, Option<&str>)> {
    let written = written.split('#').next().unwrap_or_default();
    let (path, query) =
        written.split_once('?').map_or((written, None), |(path, it)| (path, Some(it)));
    let is_sound = path.starts_with('/')
        && !operation::has_dot_segment(path)
        && !written.contains(char::is_control)
        && path.matches('{').count() == path.matches('}').count()
        && !query.is_some_and(|query| query.contains('{'));
    if !is_sound {
        return Err(Problem::new(format!("its path {} is malformed", quoted(written))));
    }
    Ok((path, query))
}
