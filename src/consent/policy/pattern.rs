//! A `server/tool` glob in a policy rule. Both names may themselves contain slashes.

use std::fmt;
use std::sync::Arc;

use globset::{GlobBuilder, GlobMatcher};

use super::{Action, Subject};
use crate::base::alias::{alias_of, folded, snake_case};

/// A server glob and a tool glob for each slash at which the pattern can be split. Matching the two
/// separately keeps `db/*` from matching a server named `db/other`.
///
/// Each user's copy of a policy shares the matchers, since a copied matcher builds its own caches.
type Splits = Arc<[[GlobMatcher; 2]]>;

#[derive(Debug, Clone, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern {
    text: String,
    exact: Splits,
    any_case: Splits,
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let whole = if text == "*" { "*/*" } else { &text };
        if !whole.contains('/') {
            return Err(format!(
                "{text:?} is not SERVER/TOOL; for all of its tools, write \"{text}/*\""
            ));
        }
        let splits = |any_case| {
            let glob = |part| {
                GlobBuilder::new(part)
                    .case_insensitive(any_case)
                    .build()
                    .map(|glob| glob.compile_matcher())
            };
            let splits = whole
                .match_indices('/')
                .map(|(slash, _)| Ok([glob(&whole[..slash])?, glob(&whole[slash + 1..])?]));
            splits.collect::<Result<Splits, globset::Error>>().map_err(|error| error.to_string())
        };
        Ok(Self { exact: splits(false)?, any_case: splits(true)?, text })
    }
}

fn matches_any(glob: &GlobMatcher, names: &[&str]) -> bool {
    names.iter().any(|name| glob.is_match(name))
}

impl Pattern {
    /// Another spelling of a name may make the policy stricter, never looser.
    pub fn applies_to(&self, subject: Subject<'_>, action: Action) -> bool {
        match action {
            Action::Allow => self.matches(subject),
            Action::Ask | Action::Deny => self.matches_any_spelling(subject),
        }
    }

    pub fn matches(&self, subject: Subject<'_>) -> bool {
        let mut splits = self.exact.iter();
        splits.any(|[server, tool]| server.is_match(subject.server) && tool.is_match(subject.tool))
    }

    /// Whether the pattern matches the tool's real or Python names, in any letter case. A tool name
    /// without wildcards also matches regardless of punctuation, as it does in code.
    pub fn matches_any_spelling(&self, subject: Subject<'_>) -> bool {
        let Subject { server, server_alias, tool, tool_alias, .. } = subject;
        // Try the `mcp_` name only if the rule spells out that prefix, or `m*/*` would match every
        // server.
        let has_prefix = self.text.starts_with("mcp_");
        let proxy = has_prefix.then(|| format!("mcp_{server_alias}"));
        let servers = [server, server_alias, proxy.as_deref().unwrap_or(server)];
        let tools = self.text.match_indices('/').map(|(slash, _)| &self.text[slash + 1..]);
        // The pattern `*` has no slash, so its tool part is supplied here.
        let mut splits = self.any_case.iter().zip(tools.chain(["*"]));
        splits.any(|([server_glob, tool_glob], written)| {
            let is_respelled = || {
                !written.contains(['*', '?', '[', '{'])
                    && folded(written).is_some_and(|written| Some(written) == folded(tool))
            };
            matches_any(server_glob, &servers)
                && (matches_any(tool_glob, &[tool, tool_alias, &alias_of(tool), &snake_case(tool)])
                    || is_respelled())
        })
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}
