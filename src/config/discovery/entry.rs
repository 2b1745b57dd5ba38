//! Reads one configuration entry as a server definition. Clients name the same fields differently,
//! and rarely in conflict, so every spelling is accepted in every file.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::definition::{
    Definition, Endpoint, Launch, Local, OpenApi, Remote, RootsChoice, Sharing,
};
use super::dialect::Dialect;
use super::tool_filter::{AskRules, ToolFilter};
use super::variables::{Needs, Place, VariableScope};
use super::{env_file, oauth, openapi, own_secrets, sandbox_keys, timeouts};
use crate::base::files::find_program;
use crate::base::problem::{During, Problem};
use crate::base::{json, text};
use crate::os::{SYSTEM, System, paths};

/// The result of reading part of an entry. An error says how the entry is malformed; such an entry
/// is skipped, and leaves its name free for another.
type Read<T> = Result<T, String>;

fn malformed<T>(cause: impl Into<String>) -> Read<T> {
    Err(cause.into())
}

pub fn read(
    name: &str,
    entry: &Value,
    tool_filter: ToolFilter,
    ask_rules: AskRules,
    mut scope: VariableScope<'_>,
) -> Read<Definition> {
    if scope.is_for_a_team {
        scope.sharing = Sharing::of(entry)?;
    }
    scope.has_own_home = sandbox_keys::has_own_home(entry, &scope);
    let reader = Reader { entry, scope: &scope };
    let (endpoint, roots) = (reader.endpoint()?, reader.roots()?);
    let sharing = scope.sharing.clone();
    sharing.check_places(&endpoint)?;
    let for_the_file =
        scope.document["description"].as_str().filter(|_| scope.dialect == Dialect::Bridge);
    let timeouts = timeouts::read(entry, &scope);
    let source = scope.path.to_owned();
    let Needs { variables, unset_variables, obstacle } = scope.into_needs();
    let recipient = (!sharing.per_user.is_empty()).then(|| own_secrets::recipient(&endpoint));
    let members = entry.as_object().into_iter().flatten().filter(|(key, _)| *key != "description");
    Ok(Definition {
        entry_digest: text::digest(
            json::encode(&(name, source.to_string_lossy(), Vec::from_iter(members))),
            32,
        ),
        recipient: recipient.unwrap_or_default(),
        name: name.to_owned(),
        description: entry["description"].as_str().or(for_the_file).unwrap_or_default().to_owned(),
        source,
        launch: Launch {
            endpoint: obstacle.map_or(endpoint, Endpoint::Unusable),
            tool_filter,
            startup_timeout: timeouts.startup,
            call_timeout: timeouts.call,
            roots,
            sharing,
            concurrency: concurrency(&entry["concurrency"])?,
        },
        ask_rules,
        variables,
        unset_variables,
    })
}

fn concurrency(value: &Value) -> Read<Option<NonZeroU16>> {
    if value.is_null() {
        return Ok(None);
    }
    let count = scalar(value, "").ok().and_then(|text| text.trim().parse().ok());
    count.map(Some).ok_or_else(|| "\"concurrency\" must be a whole number from 1 to 65535".into())
}

/// Reads a string, accepting a number or a boolean as its JSON text.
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

/// Reads names and values from an object, or from a list of `NAME=value`. A null value gives
/// `None`.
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
    scope: &'a VariableScope<'a>,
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
            (None, None) if !self.entry["openapi"].is_null() => self.api().map(Endpoint::OpenApi),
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
                let expand = |folder: &String| self.scope.expand(folder, Place::CommandLine);
                Ok(RootsChoice::Listed(list(folders, "roots")?.iter().map(expand).collect()))
            }
            _ => malformed("\"roots\" must be true, false or a list of folders"),
        }
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.entry[key].as_str().filter(|text| !text.trim().is_empty())
    }

    /// Returns the object that holds `args` and `env`, which older Zed files nest inside `command`.
    fn launch_fields(&self) -> &Value {
        if self.entry["command"].is_object() { &self.entry["command"] } else { self.entry }
    }

    fn command_line(&self) -> Read<Option<Vec<String>>> {
        let arguments = list(&self.launch_fields()["args"], "args")?;
        let mut words = match &self.entry["command"] {
            Value::String(line) if self.is_whole_command_line(line) && arguments.is_empty() => {
                // On Windows a backslash belongs to a path, and escapes nothing.
                let line =
                    if SYSTEM == System::Windows { &line.replace('\\', r"\\") } else { line };
                shlex::split(line).ok_or("\"command\" has an unclosed quote")?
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

    /// Whether `command` must be split into words, since Cursor's install links put the arguments
    /// there too.
    fn is_whole_command_line(&self, command: &str) -> bool {
        let names_a_file = || Path::new(&self.scope.expand(command, Place::CommandLine)).is_file();
        self.scope.dialect == Dialect::Cursor && command.contains(' ') && !names_a_file()
    }

    fn path(&self, key: &str) -> Option<String> {
        Some(self.scope.expand(self.text(key)?, Place::CommandLine))
    }

    fn local(&self, words: Vec<String>) -> Read<Local> {
        let VariableScope { environment, dialect, .. } = self.scope;
        let own = [
            pairs(&self.launch_fields()["env"], "env")?,
            pairs(&self.entry["environment"], "environment")?,
        ]
        .concat();
        let mut env = self.forwarded_variables();
        for (name, value) in own {
            let name = paths::variable_name(&name).into_owned();
            let mut value = value.map(|value| self.scope.expand(&value, Place::EnvValue));
            if let (Some(path), "PATH", Dialect::VsCode | Dialect::VsCodeSettings) =
                (&mut value, name.as_str(), dialect)
            {
                *path = format!("{}{}{path}", environment.search_path(), paths::LIST_SEPARATOR);
            }
            if name == "PATH" {
                value = value.map(|folders| self.scope.in_our_home(folders));
            }
            // Only VS Code reads a null value as "unset this variable". Other clients ignore it.
            if value.is_some() || matches!(dialect, Dialect::VsCode | Dialect::VsCodeSettings) {
                env.insert(name, value);
            }
        }
        let mut words = words.iter().flat_map(|word| self.scope.expand_argument(word));
        let mut local = Local {
            command: self.scope.in_our_home(words.next().unwrap_or_default()),
            args: words.collect(),
            env,
            inherit: dialect.inherit(),
            cwd: self.path("cwd").map(PathBuf::from),
            confinement: None,
        };
        local.confinement =
            self.scope.or_obstruct(sandbox_keys::read(self.entry, &local, self.scope));
        if self.has_arguments_in_command(&local) {
            let hint =
                r#"keep only the program there, as in "command": "npx", "args": ["-y", "NAME"]"#;
            let problem = Problem::new("its \"command\" has the arguments inside").hint(hint);
            self.scope.obstruct(problem);
        }
        Ok(local)
    }

    /// Whether `command` wrongly includes its arguments. A space does not prove it, since a path
    /// may contain spaces and its program may not be installed yet.
    fn has_arguments_in_command(&self, local: &Local) -> bool {
        let Some((first_word, _)) = local.command.trim().split_once(' ') else { return false };
        let ours = self.scope.environment;
        let directory = ours.working_dir.join(local.cwd.as_deref().unwrap_or(Path::new("")));
        let search_path = local.env.get("PATH").and_then(Option::as_deref);
        let search_path = search_path.unwrap_or(ours.search_path());
        let exists = |command: &str| {
            directory.join(command).is_file()
                || find_program(Path::new(command), search_path).is_some()
        };
        !exists(&local.command)
            && (!first_word.contains(std::path::is_separator) || exists(first_word))
    }

    /// Returns the variables from a plugin, the client, `env_vars` and `envFile`, all of which the
    /// entry's own `env` overrides.
    fn forwarded_variables(&self) -> BTreeMap<String, Option<String>> {
        let scope = self.scope;
        let VariableScope { environment, dialect, files, path, bundle, .. } = scope;
        let exported = bundle.iter().flat_map(|bundle| bundle.exported());
        let mut variables: Vec<_> =
            exported.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        if matches!(
            dialect,
            Dialect::ClaudeCode | Dialect::ClaudeCodeLocal | Dialect::ClaudeCodeProject
        ) {
            variables.push((
                "CLAUDE_PROJECT_DIR".to_owned(),
                environment.working_dir.display().to_string(),
            ));
        }
        let names = names_in_env_vars(self.entry);
        variables.extend(names.filter_map(|name| Some((name.to_owned(), scope.variable(name)?))));
        if let Some(file) = self.path("envFile").map(|file| scope.in_our_home(file)) {
            let file = match dialect {
                Dialect::Bridge => path.with_file_name("").join(file),
                _ => environment.working_dir.join(file),
            };
            let attempt = format!("{} names the envFile {}", path.display(), file.display());
            let content = scope.or_obstruct(files.text(&file).during(attempt));
            variables.extend(env_file::parse(&content));
        }
        variables.into_iter().map(|(name, value)| (name, Some(value))).collect()
    }

    fn remote(&self, url: &str) -> Read<Remote> {
        let scope = self.scope;
        let headers = self.headers()?;
        let url = scope.expand(url.trim(), Place::Other);
        if self.text("type") == Some("ws")
            || !["http://", "https://"].iter().any(|scheme| url.to_lowercase().starts_with(scheme))
        {
            scope.obstruct(Problem::new("only http:// and https:// servers are supported"));
        }
        let helper = self.text("headersHelper").or(self.text("http_headers_helper"));
        Ok(Remote {
            url,
            headers,
            headers_helper: helper.map(|command| scope.shell_command(command)),
            prefers_sse: self.text("type") == Some("sse") && self.text("httpUrl").is_none(),
            oauth: oauth::read(self.entry, scope)?,
        })
    }

    fn api(&self) -> Read<OpenApi> {
        let scope = self.scope;
        let expand = |text: &str| scope.expand(text.trim(), Place::Other);
        let location = self.text("openapi").ok_or("\"openapi\" must be a URL or a file")?;
        let base_url = match &self.entry["baseUrl"] {
            Value::Null => None,
            url => Some(expand(&scalar(url, "\"baseUrl\"")?)),
        };
        let hosts = list(&self.entry["credentialHosts"], "credentialHosts")?;
        let origin = |host: &String| scope.or_obstruct(openapi::origin(&expand(host)));
        let has_safe_gets = match &self.entry["safeGets"] {
            Value::Null => Some(false),
            switch => scalar(switch, "").ok().and_then(|text| text.parse().ok()),
        };
        let folder = scope.environment.working_dir.join(scope.origin.with_file_name(""));
        Ok(OpenApi {
            location: scope.or_obstruct(openapi::location(&expand(location), &folder)),
            base_url: base_url.map(|url| scope.or_obstruct(openapi::base_url(&url))),
            headers: self.headers()?,
            headers_helper: self.text("headersHelper").map(|it| scope.shell_command(it)),
            credential_origins: hosts.iter().map(origin).collect(),
            has_safe_gets: has_safe_gets.ok_or("\"safeGets\" must be true or false")?,
        })
    }

    fn headers(&self) -> Read<BTreeMap<String, String>> {
        let scope = self.scope;
        let mut headers = BTreeMap::new();
        for key in ["headers", "http_headers"] {
            for (name, value) in pairs(&self.entry[key], key)? {
                headers.extend(value.map(|value| (name, scope.expand(&value, Place::Other))));
            }
        }
        for (name, variable) in pairs(&self.entry["env_http_headers"], "env_http_headers")? {
            let value = variable.and_then(|variable| scope.variable(&variable));
            headers.extend(value.filter(|value| !value.is_empty()).map(|value| (name, value)));
        }
        if let Some(variable) = self.text("bearer_token_env_var") {
            let token = scope.or_obstruct(scope.required_variable(variable));
            headers.insert("Authorization".to_owned(), format!("Bearer {token}"));
        }
        Ok(headers)
    }
}

/// Returns the names in an entry's `env_vars`, which are the variables that Codex passes to its
/// server.
pub fn names_in_env_vars(entry: &Value) -> impl Iterator<Item = &str> {
    let items = entry["env_vars"].as_array().into_iter().flatten();
    items.filter_map(|item| item.as_str().or(item["name"].as_str()))
}
