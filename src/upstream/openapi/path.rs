//! The rules for a path parameter's value. OpenAPI has no standard way to say that one may hold
//! slashes or be empty, so this recognises the conventions of common generators.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::node::Node;
use super::style::{self, Style};
use crate::base::problem::{Problem, Result};

const MARKS_OF_SLASHES: [&str; 6] = [
    "allowReserved",
    "x-allowReserved",
    "x-allow-reserved",
    "x-multi-segment",
    "x-ms-skip-url-encoding",
    "x-skip-url-encoding",
];

/// Matches a pattern's character classes and negative lookaheads, since the slash in `[^/]` does
/// not mean that a value may have slashes.
static CHARACTER_CLASS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\[[^\]]*\]|\(\?![^)]*\)").expect("it is a valid pattern"));
static SAYS_EMPTY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(leave( it)?|(can|may) be( left)?) (empty|blank)").expect("it is a valid pattern")
});

/// A `{...}` placeholder in a path: a name, and perhaps a mark that it spans several segments.
pub struct Placeholder<'a> {
    pub written: &'a str,
    pub name: &'a str,
    spans_segments: bool,
}

impl<'a> Placeholder<'a> {
    /// Finds the placeholders in `path`, including the forms `{+a}`, `{a+}`, `{a*}`, `{*a}`,
    /// `{a:path}`, `{a:.*}` and `{a=shelves/*}`.
    pub fn all_in(path: &'a str) -> impl Iterator<Item = Self> {
        path.split('{').skip(1).filter_map(|rest| {
            let written = rest.split_once('}')?.0;
            let (marked, rule) = written.split_once([':', '=']).unwrap_or((written, ""));
            let name = marked.trim_matches(['+', '*']);
            let spans_segments =
                name != marked || matches!(rule, "path" | ".*" | ".+" | "**") || has_a_slash(rule);
            Some(Self { written, name, spans_segments })
        })
    }
}

fn has_a_slash(pattern: &str) -> bool {
    pattern.contains('/') && CHARACTER_CLASS.replace_all(pattern, "").contains('/')
}

pub struct PathRule {
    /// The placeholder as it is written in the path, with its braces.
    pub placeholder: String,
    spans_segments: bool,
    may_be_empty: bool,
    is_text: bool,
}

impl PathRule {
    /// Derives the rule for one path parameter. `may_shorten` says whether the operation only reads
    /// and no GET exists for its path without the last segment. Only then may a value be empty
    /// without the description explicitly allowing it.
    pub fn new(
        path: &str,
        placeholder: &Placeholder<'_>,
        parameter: &Node<'_>,
        schema: &Node<'_>,
        may_shorten: impl FnOnce() -> bool,
    ) -> Self {
        let is_marked = |key: &str| parameter.get(key).is_true() || schema.get(key).is_true();
        let spans_segments = placeholder.spans_segments
            || MARKS_OF_SLASHES.into_iter().any(is_marked)
            || schema.get("format").text() == Some("path")
            || schema.get("pattern").text().is_some_and(has_a_slash);
        let is_allowed_empty =
            is_marked("allowEmptyValue") || schema.get("default").text() == Some("");
        let suggests_empty = || {
            spans_segments
                || *parameter.get("required") == Node::Bool(false)
                || schema.get("minLength").scalar().as_deref() == Some("0")
                || parameter
                    .get("description")
                    .text()
                    .is_some_and(|it| SAYS_EMPTY.is_match(&it.to_lowercase()))
        };
        let placeholder = format!("{{{}}}", placeholder.written);
        let may_be_empty =
            path.ends_with(&placeholder) && (is_allowed_empty || suggests_empty() && may_shorten());
        let is_text = schema.get("type").text() != Some("number");
        Self { placeholder, spans_segments, may_be_empty, is_text }
    }

    /// Checks and encodes `value` as the text that replaces the placeholder of the parameter
    /// `name`.
    pub fn spell(&self, name: &str, style: Style, value: &Value) -> Result<String> {
        // A float such as `2.0` is refused as ambiguous: pandas turns a column of IDs with a gap
        // into floats, but a version can really be `2.0`.
        if let Some(digits) = value.as_number().and_then(|it| it.as_str().strip_suffix(".0"))
            && self.is_text
        {
            let hint = format!("pass {digits} or '{value}', whichever is meant");
            return Err(Problem::new(format!("it is the float {value}")).hint(hint));
        }
        let mut text = style.text(name, value, style::escape);
        if self.spans_segments {
            text = text.replace("%2F", "/");
        }
        let is_allowed_empty = self.may_be_empty && value.as_str() == Some("");
        // An empty segment is refused, since the path would then be that of another operation.
        if value.is_null() || !is_allowed_empty && text.split('/').any(str::is_empty) {
            return Err(Problem::new("it would leave an empty step in the path"));
        }
        Ok(text)
    }
}
