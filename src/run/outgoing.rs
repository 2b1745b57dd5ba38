//! A request to a server, exactly as it would be sent. Nothing from the guest is trusted: names
//! are resolved to real ones before anything is decided.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::scope::Scope;
use crate::base::json;
use crate::base::problem::{During, Problem, Result};
use crate::base::request::label::Label;
use crate::catalog::api_arguments;
use crate::catalog::docs::Detail;
use crate::catalog::servers::Server;
use crate::config::discovery::Endpoint;
use crate::consent::policy::Subject;
use crate::upstream::tools::Tool;

pub enum Operation<'a> {
    Call(&'a Tool),
    ListResources,
    ListResourceTemplates,
    ReadResource(&'a str),
}

pub struct Request<'a> {
    pub server: &'a Arc<Server>,
    pub operation: Operation<'a>,
    pub arguments: Bytes,
    /// For a planned write, the label of the run that recorded it.
    pub recorded_by: Label,
}

impl<'a> Request<'a> {
    pub fn call(server: &'a Arc<Server>, tool: &'a Tool, arguments: Bytes) -> Self {
        Self::new(server, Operation::Call(tool), arguments)
    }

    pub fn new(server: &'a Arc<Server>, operation: Operation<'a>, arguments: Bytes) -> Self {
        Self { server, operation, arguments, recorded_by: Label::default() }
    }

    pub fn method(&self) -> &'static str {
        match self.operation {
            Operation::Call(_) => "tools/call",
            Operation::ListResources => "resources/list",
            Operation::ListResourceTemplates => "resources/templates/list",
            Operation::ReadResource(_) => "resources/read",
        }
    }

    /// Returns the request's name in policy rules and logs: its tool's name, or else its method.
    pub fn name(&self) -> &'a str {
        if let Operation::Call(tool) = self.operation { &tool.name } else { self.method() }
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.server.name, self.name())
    }

    /// If this is an HTTP GET that is treated as a write, explains why and how the user can change
    /// that.
    pub fn advice_on_safe_gets(&self) -> Option<String> {
        matches!(self.operation, Operation::Call(tool) if tool.needs_safe_gets).then(|| {
            format!(
                "a GET counts as a write, since some APIs write on GET. If none of this API's does, \
                 have the user add \"safeGets\": true to the entry of {}, or else \
                 read_only = [\"{}\"] to policy.toml",
                self.server.name,
                self.path()
            )
        })
    }

    pub fn subject(&self) -> Subject<'a> {
        match self.operation {
            Operation::Call(tool) => self.server.subject(tool),
            _ => self.server.reading(self.method()),
        }
    }
}

/// Matches the code's arguments to the tool's parameters, and returns them as they will be sent.
pub fn bind_arguments<'a>(
    scope: &Scope<'_>,
    server: &Server,
    tool: &Tool,
    arguments: &'a RawValue,
) -> Result<IndexMap<String, Cow<'a, RawValue>>> {
    if json::is_too_deep(arguments.get().as_bytes()) {
        return Err(Problem::new(json::too_deep("an argument")));
    }
    // Some servers end a line at a carriage return, so one could smuggle a request into an
    // argument.
    if arguments.get().contains('\r') {
        return Err(Problem::new("the call is malformed: its JSON must be one line"));
    }
    let given: IndexMap<String, &RawValue> =
        serde_json::from_str(arguments.get()).during("the call is malformed")?;
    let given = given.into_iter().map(|(name, value)| (name, Cow::Borrowed(value))).collect();
    let mut bound = tool.bind(given).map_err(|missing| {
        let (name, missing) = (format!("{}.{}", server.name, tool.name), missing.join(", "));
        let problem = Problem::new(format!("{name} needs {missing}; nothing was sent"));
        problem.hint(server.docs(tool, Detail::Summary).signature)
    })?;
    if matches!(server.definition().launch.endpoint, Endpoint::OpenApi(_)) {
        api_arguments::review(tool, &mut bound)?.into_iter().for_each(|note| scope.note(note));
    }
    tool.omit_nulls(&mut bound);
    Ok(bound)
}
