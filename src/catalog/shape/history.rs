//! The shapes of one tool's latest results. Older ones are forgotten, so that the learned return
//! type follows a change in what the tool returns.

use serde::{Deserialize, Serialize};

use super::Shape;
use crate::base::secrets::Secrets;
use crate::base::text;
use crate::upstream::tools::Tool;

pub const REMEMBERED_RESULTS: usize = 20;
const STORED_CHARS: usize = 2000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub tool: String,
    /// The [`edition`] of the tool that gave these results.
    pub edition: String,
    /// The distinct shapes, in the order first seen, which keeps the order of fields stable.
    seen: Vec<ObservedShape>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct ObservedShape {
    shape: Shape,
    results_since: usize,
}

/// Returns a hash that identifies this version of a tool's definition. The definition is redacted
/// first, as the catalog's cache is, so that the cached and the live copy get the same hash.
pub fn edition(tool: &Tool, secrets: &Secrets) -> String {
    text::digest(&*secrets.redact(tool.definition.get()), 16)
}

impl History {
    pub fn new(tool: &Tool, secrets: &Secrets) -> Self {
        let name = secrets.redact(&tool.name).into_owned();
        Self { tool: name, edition: edition(tool, secrets), seen: Vec::new() }
    }

    pub fn add(&mut self, shape: &Shape) {
        let shape = shape.within(STORED_CHARS);
        self.seen.iter_mut().for_each(|it| it.results_since = it.results_since.saturating_add(1));
        match self.seen.iter_mut().find(|it| it.shape == shape) {
            Some(same) => same.results_since = 0,
            None => self.seen.push(ObservedShape { shape, results_since: 0 }),
        }
        self.seen.retain(|it| it.results_since < REMEMBERED_RESULTS);
    }

    pub fn return_type(&self) -> Option<Shape> {
        let shapes = self.seen.iter().map(|it| it.shape.clone());
        (!self.seen.is_empty()).then(|| Shape::union(shapes).within(STORED_CHARS))
    }
}
