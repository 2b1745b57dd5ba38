//! The guard's label: whose text something holds or, for code, whose text its author had read.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::sync::Lock;

const MOST_SOURCES: usize = 6;

/// From the mildest to the strictest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    #[default]
    Nothing,
    /// From a granted folder, or from a tool that says `openWorldHint: false`.
    Local,
    /// Text that a stranger may have written.
    Outside,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    pub level: Level,
    /// The latest places that text of this level came from, mostly tools, oldest first.
    pub sources: Vec<String>,
}

impl Label {
    pub fn new(level: Level, source: impl Into<String>) -> Self {
        let sources = (level > Level::Nothing).then(|| source.into());
        Self { level, sources: Vec::from_iter(sources) }
    }

    /// For what was stored without a label, which may hold anybody's text.
    pub fn unrecorded() -> Self {
        Self::new(Level::Outside, "a record that has no label")
    }

    pub fn is_nothing(&self) -> bool {
        self.level == Level::Nothing
    }

    /// Makes this label at least as strict as `other`. Returns whether it changed.
    pub fn raise(&mut self, other: &Self) -> bool {
        if other.level != self.level {
            let rises = other.level > self.level;
            if rises {
                self.clone_from(other);
            }
            return rises;
        }
        let new = other.sources.iter().filter(|source| !self.sources.contains(source));
        let new = Vec::from_iter(new.cloned());
        let has_changed = !new.is_empty();
        self.sources.extend(new);
        self.sources.drain(..self.sources.len().saturating_sub(MOST_SOURCES));
        has_changed
    }

    pub fn strictest<'a>(labels: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut strictest = Self::default();
        for label in labels {
            strictest.raise(label);
        }
        strictest
    }
}

impl fmt::Display for Label {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.level {
            Level::Nothing => return formatter.write_str("no text but the user's own"),
            Level::Local => "local",
            Level::Outside => "outside",
        };
        write!(formatter, "{kind} text from {}", self.sources.join(", "))
    }
}

/// A label that can still rise, such as that of a session whose job is being watched.
pub type SharedLabel = Arc<Lock<Label>>;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_only_rises_and_names_the_sources_of_its_level() {
        let labels = [(Level::Local, "a"), (Level::Outside, "b"), (Level::Local, "c")];
        let mut label = Label::strictest(&labels.map(|(level, name)| Label::new(level, name)));
        assert!(label.raise(&Label::new(Level::Outside, "d")));
        assert!(!label.raise(&Label::new(Level::Outside, "b")));
        assert_eq!(label.to_string(), "outside text from b, d");
    }
}
