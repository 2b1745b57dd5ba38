//! A configuration file's text as a JSON value, whether it is JSON, JSONC or TOML.

use std::collections::HashMap;
use std::path::Path;

use indexmap::IndexMap;
use jsonc_parser::{CollectOptions, ParseOptions, ast};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::base::json;
use crate::base::text::line_at;

/// The size above which only the relevant parts of Claude Code's state file are kept, since the
/// file grows to many megabytes.
const LARGE: usize = 256 * crate::base::limits::KIB;

/// Parser options that allow comments and trailing commas, but nothing else that JSON forbids.
pub const JSONC: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Format {
    Json,
    Toml,
}

impl Format {
    pub fn of(path: &Path) -> Self {
        if has_extension(path, "toml") { Self::Toml } else { Self::Json }
    }
}

pub fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

#[derive(Debug, PartialEq)]
pub struct SyntaxError {
    pub line: usize,
    pub cause: String,
}

pub struct Document {
    /// The file's parsed content, which is `Null` for an empty file.
    pub value: Value,
    format: Format,
    /// The file's text, for finding line numbers. It is empty for a large state file.
    text: String,
}

impl Document {
    /// Parses a configuration file. `project` is given for Claude Code's state file: if that is
    /// large, the other projects in it are dropped.
    pub fn parse(text: &str, format: Format, project: Option<&Path>) -> Result<Self, SyntaxError> {
        Self::parse_exactly(text, format, project)
            .or_else(|_| Self::parse_exactly(&without_paste_damage(text), format, project))
    }

    fn parse_exactly(
        text: &str,
        format: Format,
        project: Option<&Path>,
    ) -> Result<Self, SyntaxError> {
        if let Some(project) = project
            && text.len() > LARGE
            && let Ok(value) = parse_selectively(text, project)
        {
            return Ok(Self { value, format, text: String::new() });
        }
        let value = match format {
            Format::Json => parse_jsonc(text)?.map_or(Value::Null, Value::from),
            Format::Toml => {
                toml_edit::de::from_str(text).map_err(|error| toml_error(text, &error))?
            }
        };
        Ok(Self { value, format, text: text.to_owned() })
    }

    pub fn is_blank(&self) -> bool {
        self.text.trim().is_empty() && self.value.as_object().is_none_or(Map::is_empty)
    }

    /// Returns the line number of each key in the map that the keys in `section` lead to.
    pub fn lines_of_keys(&self, section: &[&str]) -> HashMap<String, usize> {
        let line_ends: Vec<_> = memchr::memchr_iter(b'\n', self.text.as_bytes()).collect();
        let line = |offset| 1 + line_ends.partition_point(|end| *end < offset);
        let offsets = self.offsets_of_keys(section).into_iter().flatten();
        offsets.map(|(key, offset)| (key, line(offset))).collect()
    }

    fn offsets_of_keys(&self, section: &[&str]) -> Option<Vec<(String, usize)>> {
        match self.format {
            Format::Json => {
                let root = parse_jsonc(&self.text).ok()??;
                let map =
                    section.iter().try_fold(root.as_object()?, |it, key| it.get_object(key))?;
                let members = map.properties.iter();
                Some(members.map(|it| (it.name.as_str().to_owned(), it.range.start)).collect())
            }
            Format::Toml => {
                let root = toml_edit::Document::parse(self.text.as_str()).ok()?;
                let map = section.iter().try_fold(root.as_item(), |item, key| item.get(key))?;
                let map = map.as_table_like()?;
                let offset = |key: &str| Some((key.to_owned(), map.key(key)?.span()?.start));
                Some(map.iter().filter_map(|(key, _)| offset(key)).collect())
            }
        }
    }
}

/// Removes the code fences, non-breaking spaces and odd line ends that come from pasting a web
/// page, without changing any line's number.
fn without_paste_damage(text: &str) -> String {
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " ");
    text.split('\n')
        .map(|line| if line.starts_with("```") { "" } else { line })
        .collect::<Vec<_>>()
        .join("\n")
}

fn toml_error(text: &str, error: &toml_edit::de::Error) -> SyntaxError {
    SyntaxError {
        line: line_at(text, error.span().map_or(0, |span| span.start)),
        cause: error.message().trim().to_owned(),
    }
}

fn parse_jsonc(text: &str) -> Result<Option<ast::Value<'_>>, SyntaxError> {
    if json::is_too_deep(text.as_bytes()) {
        return Err(SyntaxError { line: 1, cause: json::too_deep("the file") });
    }
    let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &JSONC);
    parsed.map(|parsed| parsed.value).map_err(|error| SyntaxError {
        line: line_at(text, error.range().start),
        cause: error.kind().to_string(),
    })
}

fn parse_selectively(text: &str, project: &Path) -> serde_json::Result<Value> {
    let members = serde_json::from_str::<IndexMap<String, &RawValue>>;
    let mut kept = Map::new();
    for (key, value) in
        members(text)?.into_iter().filter(|(key, _)| key == "mcpServers" || key == "projects")
    {
        let value = if key == "projects" {
            let ours =
                members(value.get())?.into_iter().filter(|(path, _)| Path::new(path) == project);
            serde_json::to_value(ours.collect::<IndexMap<_, _>>())?
        } else {
            serde_json::from_str(value.get())?
        };
        kept.insert(key, value);
    }
    Ok(kept.into())
}

/// Reads a positive number, which may be written as a string.
pub fn count(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|count| *count > 0.0)
}
