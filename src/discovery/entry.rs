//! One entry as a definition. Clients name the same fields differently, and rarely in conflict,
//! so every spelling is accepted everywhere.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;

use super::definition::{Definition, Endpoint, Launch, Local, OAuthClient, Remote, RootsChoice};
use super::dialect::{self, Candidate, Dialect, Surroundings};
use super::env_file;
use super::variables::Place;
use crate::problem::{During, Problem};

enum Flaw {
    /// The entry is skipped, and does not claim its name.
    Malformed(String),
    /// The entry is sound, but something that it refers to is missing.
    Unresolved(Problem),
}

impl From<Problem> for Flaw {
    fn from(problem: Problem) -> Self {
        Self::Unresolved(problem)
    }
}

type Read<T> = Result<T, Flaw>;

fn malformed<T>(cause: impl Into<String>) -> Read<T> {
    Err(Flaw::Malformed(cause.into()))
}

pub fn read(
    candidate: &Candidate<'_>,
    surroundings: &Surroundings<'_>,
) -> Result<Definition, String> {
    let entry = candidate.entry;
    let reader = Reader { entry, surroundings };
    let (endpoint, roots) = match reader.endpoint().and_then(|found| Ok((found, reader.roots()?))) {
        Ok(read) => read,
        Err(Flaw::Unresolved(problem)) => (Endpoint::Unusable(problem), RootsChoice::Withheld),
        Err(Flaw::Malformed(cause)) => return Err(cause),
    };
    let for_the_file = candidate.document["description"]
        .as_str()
        .filter(|_| surroundings.dialect == Dialect::Bridge);
    let (startup_timeout, call_timeout) = timeouts(candidate, surroundings.dialect);
    Ok(Definition {
        name: candidate.name.to_owned(),
        description: entry["description"].as_str().or(for_the_file).unwrap_or_default().to_owned(),
        source: surroundings.path.to_owned(),
        launch: Launch {
            endpoint,
            tool_filter: dialect::tool_filter(candidate, surroundings.dialect),
            startup_timeout,
            call_timeout,
            roots,
            concurrency: concurrency(&entry["concurrency"])?,
        },
    })
}

fn concurrency(value: &Value) -> Result<Option<NonZeroU16>, String> {
    if value.is_null() {
        return Ok(None);
    }
    let count = scalar(value, "").ok().and_then(|text| text.trim().parse().ok());
    count.map(Some).ok_or_else(|| "\"concurrency\" must be a whole number from 1 to 65535".into())
}

fn timeouts(candidate: &Candidate<'_>, dialect: Dialect) -> (Option<Duration>, Option<Duration>) {
    const LONGEST_SECONDS: f64 = 1e6;
    let seconds = |value: &Value, unit: f64| {
        let count = value
            .as_f64()
            .or_else(|| value.as_str()?.trim().parse().ok())
            .filter(|count| *count > 0.0)?;
        Some(Duration::from_secs_f64((count * unit).min(LONGEST_SECONDS)))
    };
    let milliseconds = |value: &Value| seconds(value, 1e-3);
    let (entry, timeout) = (candidate.entry, &candidate.entry["timeout"]);
    match dialect {
        Dialect::Codex => (
            seconds(&entry["startup_timeout_sec"], 1.0)
                .or_else(|| milliseconds(&entry["startup_timeout_ms"])),
            seconds(&entry["tool_timeout_sec"], 1.0),
        ),
        Dialect::Zed => (None, seconds(timeout, 1.0)),
        Dialect::OpenCode => {
            let shared = &candidate.document["mcp"]["timeout"];
            let phase = |name: &str| {
                [&timeout[name], timeout, &shared[name], shared].into_iter().find_map(milliseconds)
            };
            (phase("startup"), phase("execution"))
        }
        _ => (milliseconds(&entry["startupTimeout"]), milliseconds(timeout)),
    }
}

/// Numbers and booleans count as their JSON text.
fn scalar(value: &Value, what: &str) -> Read<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => malformed(format!("{what} must be a string")),
    }
}

fn list(value: &Value, what: &str) -> Read<Vec<String>> {
    match value {
        Value::Null => Ok(Vec::new()),
        Value::Array(items) => {
            items.iter().map(|item| scalar(item, &format!("each of \"{what}\""))).collect()
        }
        _ => malformed(format!("\"{what}\" must be a list")),
    }
}

/// An object, or a list of `NAME=value`. Null stands for "unset".
fn pairs(value: &Value, what: &str) -> Read<Vec<(String, Option<String>)>> {
    match value {
        Value::Object(members) => {
            let text = |name, value: &Value| {
                (!value.is_null()).then(|| scalar(value, &format!("{what}.{name}"))).transpose()
            };
            members.iter().map(|(name, value)| Ok((name.clone(), text(name, value)?))).collect()
        }
        Value::Null | Value::Array(_) => {
            let split = |item: String| match item.split_once('=') {
                Some((name, value)) => Ok((name.to_owned(), Some(value.to_owned()))),
                None => malformed(format!("each of \"{what}\" must be NAME=value")),
            };
            list(value, what)?.into_iter().map(split).collect()
        }
        _ => malformed(format!("\"{what}\" must map names to values")),
    }
}

struct Reader<'a> {
    entry: &'a Value,
    surroundings: &'a Surroundings<'a>,
}

impl Reader<'_> {
    fn endpoint(&self) -> Read<Endpoint> {
        if !self.entry.is_object() {
            return malformed("it must be an object");
        }
        let url = ["httpUrl", "serverUrl", "url"].into_iter().find_map(|key| self.text(key));
        let says_remote = matches!(
            self.text("type"),
            Some("http" | "sse" | "remote" | "streamable-http" | "streamableHttp")
        );
        match (self.command_line()?, url) {
            (Some(words), url) if url.is_none() || !says_remote => {
                self.local(words).map(Endpoint::Local)
            }
            (_, Some(url)) => self.remote(url).map(Endpoint::Remote),
            (_, None) => malformed("it has no \"command\" and no \"url\""),
        }
    }

    fn roots(&self) -> Read<RootsChoice> {
        match &self.entry["roots"] {
            Value::Null => Ok(RootsChoice::Automatic),
            Value::Bool(true) => Ok(RootsChoice::OfTheClient),
            Value::Bool(false) => Ok(RootsChoice::Withheld),
            folders @ Value::Array(_) => {
                let expand = |folder: &String| self.surroundings.expand(folder, Place::CommandLine);
                let folders: Result<_, _> = list(folders, "roots")?.iter().map(expand).collect();
                Ok(RootsChoice::Listed(folders?))
            }
            _ => malformed("\"roots\" must be true, false or a list of folders"),
        }
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.entry[key].as_str().filter(|text| !text.trim().is_empty())
    }

    /// Older Zed files keep `args` and `env` inside `command`.
    fn launch_fields(&self) -> &Value {
        if self.entry["command"].is_object() { &self.entry["command"] } else { self.entry }
    }

    fn command_line(&self) -> Read<Option<Vec<String>>> {
        let arguments = list(&self.launch_fields()["args"], "args")?;
        let mut words = match &self.entry["command"] {
            Value::String(line) if self.is_whole_command_line(line) && arguments.is_empty() => {
                shlex::split(line).ok_or_else(|| {
                    Flaw::Malformed("\"command\" has an unclosed quote".to_owned())
                })?
            }
            Value::Object(nested) => {
                vec![scalar(nested.get("path").unwrap_or(&Value::Null), "command.path")?]
            }
            Value::String(command) => vec![command.clone()],
            words => list(words, "command")?,
        };
        let has_command = words.first().is_some_and(|command| !command.trim().is_empty());
        words.extend(arguments);
        Ok(has_command.then_some(words))
    }

    /// Cursor's install links put the arguments in `command` too.
    fn is_whole_command_line(&self, command: &str) -> bool {
        let names_a_file = || {
            self.surroundings
                .expand(command, Place::CommandLine)
                .is_ok_and(|path| Path::new(&path).is_file())
        };
        self.surroundings.dialect == Dialect::Cursor && command.contains(' ') && !names_a_file()
    }

    fn path(&self, key: &str) -> Read<Option<PathBuf>> {
        Ok(self
            .text(key)
            .map(|path| self.surroundings.expand(path, Place::CommandLine))
            .transpose()?
            .map(PathBuf::from))
    }

    fn local(&self, words: Vec<String>) -> Read<Local> {
        let Surroundings { environment, dialect, .. } = self.surroundings;
        let own = [
            pairs(&self.launch_fields()["env"], "env")?,
            pairs(&self.entry["environment"], "environment")?,
        ]
        .concat();
        let mut env = self.forwarded_variables()?;
        for (name, value) in own {
            let mut value =
                value.map(|value| self.surroundings.expand(&value, Place::EnvValue)).transpose()?;
            if let (Some(path), "PATH", Dialect::VsCode | Dialect::VsCodeSettings) =
                (&mut value, name.as_str(), dialect)
            {
                *path = format!("{}:{path}", environment.search_path());
            }
            // Only VS Code reads null as "unset"; elsewhere it is as if absent.
            if value.is_some() || matches!(dialect, Dialect::VsCode | Dialect::VsCodeSettings) {
                env.insert(name, value);
            }
        }
        let mut args: Vec<_> = words
            .iter()
            .map(|word| self.surroundings.expand(word, Place::CommandLine))
            .collect::<Result<_, _>>()?;
        Ok(Local {
            command: args.remove(0),
            args,
            env,
            inherit: dialect.inherit(),
            cwd: self.path("cwd")?,
        })
    }

    /// What the entry's own `env` overrides.
    fn forwarded_variables(&self) -> Read<BTreeMap<String, Option<String>>> {
        let Surroundings { environment, dialect, files, path } = self.surroundings;
        let mut variables = Vec::new();
        if matches!(
            dialect,
            Dialect::ClaudeCode | Dialect::ClaudeCodeLocal | Dialect::ClaudeCodeProject
        ) {
            variables.push((
                "CLAUDE_PROJECT_DIR".to_owned(),
                environment.working_dir.display().to_string(),
            ));
        }
        let names = self.entry["env_vars"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|item| item.as_str().or(item["name"].as_str()));
        variables.extend(
            names.filter_map(|name| {
                Some((name.to_owned(), environment.variables.get(name)?.clone()))
            }),
        );
        if let Some(file) = self.path("envFile")? {
            let file = if *dialect == Dialect::Bridge {
                path.with_file_name("")
            } else {
                environment.working_dir.clone()
            }
            .join(file);
            let content = files.text(&file).during(format_args!(
                "{} names the envFile {}",
                path.display(),
                file.display()
            ))?;
            variables.extend(env_file::parse(&content));
        }
        Ok(variables.into_iter().map(|(name, value)| (name, Some(value))).collect())
    }

    fn remote(&self, url: &str) -> Read<Remote> {
        let surroundings = self.surroundings;
        let expand = |text: &str| surroundings.expand(text, Place::Other);
        let mut headers = BTreeMap::new();
        for (name, value) in [
            pairs(&self.entry["headers"], "headers")?,
            pairs(&self.entry["http_headers"], "http_headers")?,
        ]
        .concat()
        {
            headers.extend(value.as_deref().map(expand).transpose()?.map(|value| (name, value)));
        }
        for (name, variable) in pairs(&self.entry["env_http_headers"], "env_http_headers")? {
            headers.extend(
                surroundings
                    .environment
                    .get(&variable.unwrap_or_default())
                    .map(|value| (name, value.to_owned())),
            );
        }
        if let Some(variable) = self.text("bearer_token_env_var") {
            headers.insert(
                "Authorization".to_owned(),
                format!("Bearer {}", surroundings.required_variable(variable)?),
            );
        }
        let url = expand(url.trim())?;
        if self.text("type") == Some("ws")
            || !["http://", "https://"].iter().any(|scheme| url.to_lowercase().starts_with(scheme))
        {
            return Err(Problem::new("only http:// and https:// servers are supported").into());
        }
        let options = &self.entry["oauth"];
        let option = |key: &str| options[key].as_str().map(expand).transpose();
        let oauth = OAuthClient {
            id: option("clientId")?,
            secret: option("clientSecret")?,
            scope: option("scope")?,
            callback_port: options["callbackPort"]
                .as_u64()
                .and_then(|port| port.try_into().ok())
                .unwrap_or(0),
            redirect_uri: option("redirectUri")?,
        };
        Ok(Remote {
            url,
            headers,
            headers_helper: self.text("headersHelper").map(str::to_owned),
            prefers_sse: self.text("type") == Some("sse") && self.text("httpUrl").is_none(),
            oauth: (*options != false).then_some(oauth),
        })
    }
}
