//! A `server/tool` glob. Both names may hold slashes themselves.

use std::fmt;

use globset::{GlobBuilder, GlobMatcher};

use super::Subject;

/// The pattern split at each of its slashes, so that `db/*` cannot match a server `db/other`.
type Splits = Vec<[GlobMatcher; 2]>;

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

fn matches(splits: &Splits, subject: Subject<'_>) -> bool {
    splits
        .iter()
        .any(|[server, tool]| server.is_match(subject.server) && tool.is_match(subject.tool))
}

impl Pattern {
    pub fn matches(&self, subject: Subject<'_>) -> bool {
        matches(&self.exact, subject)
    }

    pub fn matches_in_any_case(&self, subject: Subject<'_>) -> bool {
        matches(&self.any_case, subject)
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
