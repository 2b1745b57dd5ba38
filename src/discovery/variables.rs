//! Expands variables in the syntax of the client that owns the file, and leaves other text alone.

use std::path::Path;

use super::dialect::Dialect::*;
use super::dialect::Surroundings;
use crate::problem::{During, Problem, Result};

/// Where the text stands, which some clients care about.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Place {
    /// A command, an argument or a path.
    CommandLine,
    EnvValue,
    Other,
}

/// `None` means that the text is not a reference in this dialect.
type Resolved = Option<Result<String>>;

impl Surroundings<'_> {
    pub fn expand(&self, text: &str, place: Place) -> Result<String> {
        let takes_tilde = self.dialect == Bridge
            || matches!(self.dialect, VsCode | VsCodeSettings) && place == Place::CommandLine;
        let (mut expanded, mut rest) = match text.strip_prefix('~') {
            Some(rest) if takes_tilde && (rest.is_empty() || rest.starts_with('/')) => {
                (self.environment.home.display().to_string(), rest)
            }
            _ => (String::new(), text),
        };
        while let Some(start) = rest.find(['$', '{']) {
            expanded.push_str(&rest[..start]);
            rest = &rest[start..];
            let (value, length) =
                self.reference_at(rest, place).unwrap_or_else(|| (Ok(rest[..1].to_owned()), 1));
            expanded.push_str(&value?);
            rest = &rest[length..];
        }
        Ok(expanded + rest)
    }

    /// The value and the length of the reference that `text` starts with.
    fn reference_at(&self, text: &str, place: Place) -> Option<(Result<String>, usize)> {
        let opening = if self.dialect == OpenCode { "{" } else { "${" };
        if let Some(after) = text.strip_prefix(opening) {
            let (inside, _) = crate::text::first_chars(after, 4096).split_once('}')?;
            return Some((self.resolve(inside, place)?, opening.len() + inside.len() + 1));
        }
        let after = text.strip_prefix('$').filter(|_| self.dialect == Gemini)?;
        let name = after
            .split(|character| !is_name_character(character))
            .next()
            .filter(|name| is_name(name))?;
        let value = self.variable(name).or((place == Place::EnvValue).then(String::new))?;
        Some((Ok(value), 1 + name.len()))
    }

    fn resolve(&self, inside: &str, place: Place) -> Resolved {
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
                is_name(name).then(|| Ok(self.environment.get(name).unwrap_or(default).to_owned()))
            }
            None => is_name(inside).then(|| self.required_variable(inside)),
        }
    }

    fn editor_variable(&self, inside: &str) -> Resolved {
        let project = &self.environment.working_dir;
        let path = match inside {
            "userHome" => &self.environment.home,
            "workspaceFolder" => project,
            "workspaceFolderBasename" => Path::new(project.file_name().unwrap_or_default()),
            "pathSeparator" | "/" => Path::new("/"),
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

    fn variable(&self, name: &str) -> Option<String> {
        self.environment.variables.get(name).cloned()
    }

    pub fn required_variable(&self, name: &str) -> Result<String> {
        self.variable(name).ok_or_else(|| {
            Problem::new(format!(
                "{} uses the variable {name}, which is not set",
                self.path.display()
            ))
            .hint("set it in the \"env\" with which your client starts the bridge")
        })
    }

    fn file_content(&self, path: &str) -> Result<String> {
        let path = self.path.with_file_name("").join(self.environment.expand_home(path));
        let content = self.files.text(&path).during(format_args!(
            "{} needs {}",
            self.path.display(),
            path.display()
        ))?;
        Ok(content.trim().to_owned())
    }
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit()) && text.chars().all(is_name_character)
}
