//! Expands variables in the syntax of the client that owns the file, and leaves other text alone.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{MAIN_SEPARATOR_STR, Path, is_separator};

use serde_json::Value;

use super::bundle::Bundle;
use super::confinement::OWN_HOME;
use super::definition::Sharing;
use super::dialect::Dialect::{self, *};
use super::files::Files;
use super::listing::Listing;
use super::named_secrets::SecretValues;
use super::scan::Scan;
use super::sharing;
use super::variable_names::{is_name, is_name_character};
use crate::base::problem::{During, Problem, ProblemKind, Result};
use crate::base::settings::Environment;
use crate::os::process::shell_export;

/// The variables, files and settings that one entry can refer to.
pub struct VariableScope<'a> {
    pub environment: &'a Environment,
    pub files: &'a Files,
    pub path: &'a Path,
    pub dialect: Dialect,
    pub document: &'a Value,
    pub bundle: Option<&'a Bundle>,
    pub is_for_a_team: bool,
    pub sharing: Sharing,
    /// Whether each instance of the server has a home of its own, which is not known yet.
    pub has_own_home: bool,
    pub origin: &'a Path,
    secrets: &'a Result<SecretValues>,
    needs: RefCell<Needs>,
}

/// The variables that an entry turned out to use, and what prevents its use. Reading continues
/// after an error, so that every variable is found.
#[derive(Default)]
pub struct Needs {
    pub variables: BTreeSet<String>,
    /// Those of `variables` that have neither a value nor a default.
    pub unset_variables: BTreeSet<String>,
    /// The first reason why the entry, though well formed, cannot be used.
    pub obstacle: Option<Problem>,
}

/// The kind of field that a text is in, which affects how some clients expand it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Place {
    /// The text is a command, an argument or a path.
    CommandLine,
    EnvValue,
    Other,
}

/// The value of a `${...}` reference, or `None` if this dialect does not treat the text as one.
type Resolved = Option<Result<String>>;

impl<'a> VariableScope<'a> {
    pub fn new(listing: &'a Listing, scan: &'a Scan<'a>) -> Self {
        Self {
            environment: scan.environment,
            files: scan.files,
            path: &listing.file,
            dialect: listing.dialect,
            document: listing.document.as_ref().map_or(&Value::Null, |document| &document.value),
            bundle: listing.bundle.as_ref(),
            is_for_a_team: scan.is_for_a_team,
            sharing: Sharing::default(),
            has_own_home: false,
            origin: &listing.origin,
            secrets: &scan.secrets,
            needs: RefCell::default(),
        }
    }

    pub fn into_needs(self) -> Needs {
        self.needs.into_inner()
    }

    pub fn obstruct(&self, problem: Problem) {
        self.needs.borrow_mut().obstacle.get_or_insert(problem);
    }

    /// Returns the value, or else records the error as making the entry unusable and returns a
    /// default.
    pub fn or_obstruct<T: Default>(&self, value: Result<T>) -> T {
        value.map_err(|problem| self.obstruct(problem)).unwrap_or_default()
    }

    /// Expands one argument. If it is just a plugin's or extension's setting, it becomes one
    /// argument for each of that setting's values.
    pub fn expand_argument(&self, text: &str) -> Vec<String> {
        let name = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
        match name.and_then(|name| self.bundle?.values(name)) {
            Some(values) => self.or_obstruct(values),
            None => vec![self.expand(text, Place::CommandLine)],
        }
    }

    /// Prepares a shell command by exporting a plugin's variables. The shell expands the other
    /// variables itself, but they are recorded so that the client can be made to pass them to the
    /// bridge.
    pub fn shell_command(&self, command: &str) -> String {
        let mut exports = String::new();
        for (name, value) in self.bundle.into_iter().flat_map(Bundle::exported) {
            exports += &shell_export(name, value);
        }
        for after in command.split('$').skip(1) {
            leading_name(after.trim_start_matches('{')).and_then(|name| self.variable(name));
        }
        exports + command
    }

    pub fn expand(&self, text: &str, place: Place) -> String {
        let takes_tilde = self.dialect == Bridge
            || matches!(self.dialect, VsCode | VsCodeSettings) && place == Place::CommandLine;
        let (mut expanded, mut rest) = match text.strip_prefix('~') {
            Some(rest) if takes_tilde && (rest.is_empty() || rest.starts_with(is_separator)) => {
                (self.home(), rest)
            }
            _ => (String::new(), text),
        };
        while let Some(start) = rest.find(['$', '{']) {
            expanded.push_str(&rest[..start]);
            rest = &rest[start..];
            let (value, length) =
                self.reference_at(rest, place).unwrap_or_else(|| (Ok(rest[..1].to_owned()), 1));
            expanded.push_str(&self.or_obstruct(value));
            rest = &rest[length..];
        }
        expanded + rest
    }

    /// The value and the length of the reference that `text` starts with.
    fn reference_at(&self, text: &str, place: Place) -> Option<(Result<String>, usize)> {
        let opening = if self.dialect == OpenCode { "{" } else { "${" };
        if let Some(after) = text.strip_prefix(opening) {
            let (inside, _) = crate::base::text::first_chars(after, 4096).split_once('}')?;
            return Some((self.resolve(inside, place)?, opening.len() + inside.len() + 1));
        }
        let after = text.strip_prefix('$').filter(|_| self.dialect == Gemini)?;
        let name = leading_name(after)?;
        let value = self.variable(name).or((place == Place::EnvValue).then(String::new))?;
        Some((Ok(value), 1 + name.len()))
    }

    fn resolve(&self, inside: &str, place: Place) -> Resolved {
        if let Some(values) = self.bundle.and_then(|bundle| bundle.values(inside)) {
            return Some(values.map(|values| values.join(",")));
        }
        if let Some(name) = inside.strip_prefix("secret:").filter(|_| self.dialect == Bridge) {
            return Some(self.secret(name));
        }
        let (variable, file) = (inside.strip_prefix("env:"), inside.strip_prefix("file:"));
        match (self.dialect, variable, file) {
            (OpenCode | Windsurf, Some(name), _) => {
                Some(Ok(self.variable(name).unwrap_or_default()))
            }
            (OpenCode, _, Some(path)) => Some(self.file_content(path)),
            (Windsurf, _, Some(path)) => self.file_content(path).ok().map(Ok),
            (Bridge | Cursor | VsCode | VsCodeSettings, Some(name), _) => {
                Some(self.required_variable(name))
            }
            (Cursor | VsCode | VsCodeSettings, ..) => self.editor_variable(inside),
            (Bridge, ..) => self.editor_variable(inside).or_else(|| self.shell_variable(inside)),
            (Gemini, ..) if place == Place::EnvValue => {
                self.shell_variable(inside).map(|value| Ok(value.unwrap_or_default()))
            }
            (ClaudeCode | ClaudeCodeLocal | ClaudeCodeProject | Gemini, ..) => {
                self.shell_variable(inside)
            }
            (ClaudeDesktop | Codex | OldOpenCode | OpenCode | Windsurf | Zed, ..) => None,
        }
    }

    fn shell_variable(&self, inside: &str) -> Resolved {
        match inside.split_once(":-") {
            Some((name, default)) => {
                let value = || self.variable(name).filter(|value| !value.is_empty());
                is_name(name).then(|| Ok(value().unwrap_or_else(|| default.to_owned())))
            }
            None => is_name(inside).then(|| self.required_variable(inside)),
        }
    }

    fn editor_variable(&self, inside: &str) -> Resolved {
        let project = &self.environment.working_dir;
        let path = match inside {
            "userHome" => return Some(Ok(self.home())),
            "workspaceFolder" => project,
            "workspaceFolderBasename" => Path::new(project.file_name().unwrap_or_default()),
            "pathSeparator" | "/" => Path::new(MAIN_SEPARATOR_STR),
            _ if inside.starts_with("input:") => {
                let cause = format!(
                    "${{{inside}}} in {} is a value that only the editor can ask for",
                    self.path.display()
                );
                return Some(Err(Problem::new(cause)
                    .hint("define the server in ~/MCPs, with the value or ${VARIABLE}")));
            }
            _ => return None,
        };
        Some(Ok(path.display().to_string()))
    }

    fn home(&self) -> String {
        if self.has_own_home {
            OWN_HOME.into()
        } else {
            self.environment.home.display().to_string()
        }
    }

    /// Gives `~` the bridge's own home in an expanded `path` that no server's new home could hold,
    /// such as that of its program.
    pub fn in_our_home(&self, path: String) -> String {
        let ours = self.environment.home.to_string_lossy();
        if self.has_own_home { path.replace(OWN_HOME, &ours) } else { path }
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        if self.has_own_home && name == "HOME" {
            return Some(self.home());
        }
        if self.sharing.per_user.iter().any(|variable| variable == name) {
            return Some(sharing::placeholder(name));
        }
        self.needs.borrow_mut().variables.extend(is_name(name).then(|| name.to_owned()));
        // Under Gemini an empty variable counts as unset, since Gemini passes unset variables as
        // empty.
        let is_under_gemini = self.environment.get("GEMINI_CLI").is_some();
        let value = self.environment.get_even_if_empty(name);
        value.filter(|value| !(is_under_gemini && value.is_empty())).map(str::to_owned)
    }

    pub fn required_variable(&self, name: &str) -> Result<String> {
        self.variable(name).ok_or_else(|| {
            self.needs.borrow_mut().unset_variables.insert(name.to_owned());
            Problem::new(format!(
                "{} uses the variable {name}, which is not set",
                self.path.display()
            ))
            .hint(if self.is_for_a_team {
                "the operator can set it where `mcp-bridge serve` starts, or list it under perUser"
            } else {
                "set it where your client starts; `mcp-bridge doctor` checks that it is passed on"
            })
            .of_kind(ProblemKind::UnsetVariable)
        })
    }

    fn secret(&self, name: &str) -> Result<String> {
        let (values, path) = (self.secrets.as_ref().map_err(Problem::clone)?, self.path.display());
        values.get(name).cloned().ok_or_else(|| match is_name(name) {
            true => Problem::new(format!("{path} uses the secret {name}, which is not stored"))
                .hint(format!("run `mcp-bridge secret set {name}` where the bridge runs")),
            false => Problem::new(format!("{path} has a ${{secret:…}} with no valid name"))
                .hint("a secret's name is made of letters, digits and `_`"),
        })
    }

    fn file_content(&self, path: &str) -> Result<String> {
        let path = self.origin.with_file_name("").join(self.environment.expand_home(path));
        let content = self.files.text(&path).during(format_args!(
            "{} needs {}",
            self.path.display(),
            path.display()
        ))?;
        Ok(content.trim().to_owned())
    }
}

fn leading_name(text: &str) -> Option<&str> {
    text.split(|character| !is_name_character(character)).next().filter(|name| is_name(name))
}
