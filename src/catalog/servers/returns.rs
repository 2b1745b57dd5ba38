//! The learned return types of one server's tools, ready for their signatures.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::base::secrets::Secrets;
use crate::base::sync::Lock;
use crate::catalog::shape::Shape;
use crate::catalog::shape::history::{History, edition};
use crate::config::discovery::Definition;
use crate::upstream::tools::Tool;

/// Return types are reloaded from disk after this long, to pick up what other bridges have learned.
const FRESH_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Returns(Lock<Known>);

#[derive(Default)]
struct Known {
    /// The server definition under which the types were learned. They are discarded when it
    /// changes, because the new one may describe a different server altogether.
    definition: Option<Arc<Definition>>,
    loaded_at: Option<Instant>,
    /// What was learned of each tool, by its name.
    types: HashMap<String, Learned>,
}

struct Learned {
    /// The [`edition`] that the tool had when it was observed.
    edition: String,
    /// The secrets that were hidden to compute that edition.
    secrets: Secrets,
    return_type: Shape,
}

impl Known {
    fn is_of(&self, definition: &Arc<Definition>) -> bool {
        self.definition.as_ref() == Some(definition)
    }
}

impl Returns {
    pub fn of(&self, definition: &Arc<Definition>, tool: &Tool) -> Option<Shape> {
        let known = self.0.lock();
        let learned = known.types.get(&tool.name)?;
        (known.is_of(definition) && learned.edition == edition(tool, &learned.secrets))
            .then(|| learned.return_type.clone())
    }

    pub(super) fn is_stale(&self, definition: &Arc<Definition>) -> bool {
        let known = self.0.lock();
        !known.is_of(definition) || known.loaded_at.is_none_or(|it| it.elapsed() > FRESH_FOR)
    }

    pub(super) fn load(
        &self,
        definition: &Arc<Definition>,
        histories: &[History],
        secrets: &Secrets,
    ) {
        histories.iter().for_each(|history| self.update(definition, history, secrets));
        self.change(definition, |known| known.loaded_at = Some(Instant::now()));
    }

    pub(super) fn update(
        &self,
        definition: &Arc<Definition>,
        history: &History,
        secrets: &Secrets,
    ) {
        let Some(return_type) = history.return_type() else { return };
        let entry =
            Learned { edition: history.edition.clone(), secrets: secrets.clone(), return_type };
        self.change(definition, |known| drop(known.types.insert(history.tool.clone(), entry)));
    }

    fn change(&self, definition: &Arc<Definition>, change: impl FnOnce(&mut Known)) {
        let mut known = self.0.lock();
        if !known.is_of(definition) {
            *known = Known { definition: Some(definition.clone()), ..Known::default() };
        }
        change(&mut known);
    }
}
