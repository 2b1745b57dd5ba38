//! A `[[rule]]` of `policy.toml`, which can depend on a call's arguments.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use globset::{GlobBuilder, GlobMatcher};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Action, Pattern, Subject};

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CallRule {
    pub tool: Pattern,
    /// The rule's conditions, keyed by argument name. A call must meet all of them.
    #[serde(default, rename = "where")]
    pub conditions: BTreeMap<String, Condition>,
    pub action: Action,
}

impl CallRule {
    pub fn concerns(&self, subject: Subject<'_>) -> bool {
        self.tool.applies_to(subject, self.action)
    }

    /// Whether the rule applies to a call. An argument that is missing or ambiguous never matches a
    /// rule that allows, and always matches one that asks or denies.
    pub fn matches(&self, subject: Subject<'_>, arguments: &Arguments<'_>) -> bool {
        let is_met = |(name, condition): (&String, &Condition)| {
            let text = arguments.plain_text(name);
            match self.action {
                Action::Allow => text.is_some_and(|text| condition.matches_strictly(&text)),
                Action::Ask | Action::Deny => text.is_none_or(|it| condition.matches_loosely(&it)),
            }
        };
        self.concerns(subject) && self.conditions.iter().all(is_met)
    }
}

impl fmt::Display for CallRule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "[[rule]] tool = \"{}\"", self.tool)?;
        for (name, Condition(globs)) in &self.conditions {
            match &Vec::from_iter(globs.iter().map(|glob| &glob.text))[..] {
                [only] => write!(formatter, ", where.{name} = {only:?}")?,
                several => write!(formatter, ", where.{name} = {several:?}")?,
            }
        }
        write!(formatter, ", action = \"{}\"", self.action)
    }
}

/// A call's arguments, which are parsed only if a rule looks at one.
pub struct Arguments<'a> {
    json: &'a [u8],
    by_name: OnceCell<BTreeMap<String, &'a RawValue>>,
}

impl<'a> Arguments<'a> {
    pub fn new(json: &'a [u8]) -> Self {
        Self { json, by_name: OnceCell::new() }
    }

    /// Returns a string argument, or `None` if it is missing, is not a string, or could be read
    /// differently by the server.
    fn plain_text(&self, name: &str) -> Option<String> {
        let all =
            self.by_name.get_or_init(|| serde_json::from_slice(self.json).unwrap_or_default());
        // Servers written in Go ignore the case of names, so they might take `Repo` for `repo`.
        let is_lookalike = |other: &&String| other.to_uppercase() == name.to_uppercase();
        let value = all.get(name).filter(|_| all.keys().filter(is_lookalike).count() == 1)?;
        let text: String = serde_json::from_str(value.get()).ok()?;
        (!text.contains('\0') && !has_parent_segment(&text)).then_some(text)
    }
}

/// Whether a path or a URL steps up with `..`, and so leaves the place that it starts with.
fn has_parent_segment(text: &str) -> bool {
    let decoded = percent_encoding::percent_decode_str(text).decode_utf8_lossy();
    // Ignore tabs and line ends, because URL parsers drop them wherever they are.
    decoded.replace(['\t', '\r', '\n'], "").split(['/', '\\']).any(|segment| segment == "..")
}

/// Globs, one of which an argument must match.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "OneOrMore")]
pub struct Condition(Vec<TextGlob>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "each value in `where` must be a glob in quotes, or a list of them")]
enum OneOrMore {
    One(String),
    More(Vec<String>),
}

impl TryFrom<OneOrMore> for Condition {
    type Error = String;

    fn try_from(written: OneOrMore) -> Result<Self, String> {
        let texts = match written {
            OneOrMore::One(text) => vec![text],
            OneOrMore::More(texts) => texts,
        };
        if texts.is_empty() {
            return Err("a list in `where` needs at least one glob".to_owned());
        }
        let globs = texts.into_iter().map(TextGlob::new).collect::<Result<_, _>>();
        globs.map(Self).map_err(|error| error.to_string())
    }
}

impl Condition {
    fn matches_strictly(&self, text: &str) -> bool {
        self.0.iter().any(|glob| glob.matches_strictly(text))
    }

    /// Whether `text` matches in any letter case, or lists several values of which one matches.
    fn matches_loosely(&self, text: &str) -> bool {
        let mut values = text.split([',', ';', '<', '>']).chain([text]).map(str::trim);
        values.any(|value| self.0.iter().any(|glob| glob.any_case.is_match(value)))
    }
}

/// Copies share the matchers, since a copied matcher builds its own caches.
#[derive(Debug, Clone)]
struct TextGlob {
    text: String,
    exact: Arc<GlobMatcher>,
    any_case: Arc<GlobMatcher>,
    /// If the glob is for a URL, the part of it that matches the host.
    host: Option<Arc<GlobMatcher>>,
}

impl TextGlob {
    fn new(text: String) -> Result<Self, globset::Error> {
        let compile = |glob: &str, any_case| {
            let built = GlobBuilder::new(glob).case_insensitive(any_case).build();
            built.map(|glob| Arc::new(glob.compile_matcher()))
        };
        let host = host_of(&text, &['/']).map(|host| compile(host, false)).transpose()?;
        Ok(Self { exact: compile(&text, false)?, any_case: compile(&text, true)?, host, text })
    }

    /// Whether `text` matches without a `*` hiding a second email address or a different host.
    fn matches_strictly(&self, text: &str) -> bool {
        let is_within_host = |glob: &GlobMatcher| {
            let host = host_of(text, &['/', '\\', '?', '#']);
            host.is_some_and(|host| !host.contains('@') && glob.is_match(host))
        };
        let addresses = self.text.matches('@').count();
        self.exact.is_match(text)
            && self.host.as_deref().is_none_or(is_within_host)
            && (addresses == 0 || text.matches('@').count() <= addresses)
    }
}

fn host_of<'a>(url: &'a str, ends: &[char]) -> Option<&'a str> {
    url.split_once("://")?.1.split(ends).next()
}

impl PartialEq for TextGlob {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}
