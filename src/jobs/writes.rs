//! Counts the calls that may have changed something, so that a failed run is not blindly rerun.

use indexmap::IndexMap;

use crate::base::problem::{ProblemKind, Result};
use crate::base::request::outcome::Writes;
use crate::base::sync::Lock;
use crate::upstream::ToolResult;

#[derive(Default)]
pub struct WriteTally(Lock<IndexMap<(String, String), Writes>>);

impl WriteTally {
    /// Counts a write as in flight until it is settled. A cancelled write is never settled, since
    /// its outcome is unknown.
    pub fn begin(&self, server: &str, tool: &str) -> usize {
        let mut tally = self.0.lock();
        let (server, tool) = (server.to_owned(), tool.to_owned());
        let entry = tally.entry((server.clone(), tool.clone()));
        let position = entry.index();
        entry.or_insert(Writes { server, tool, ..Writes::default() }).in_flight += 1;
        position
    }

    pub fn settle(&self, position: usize, result: &Result<ToolResult>) {
        let writes = &mut self.0.lock()[position];
        match result.as_ref().map_err(|problem| problem.kind) {
            Ok(ToolResult { is_error: false, .. }) => writes.completed += 1,
            Ok(ToolResult { is_in_doubt: true, .. }) => return,
            Ok(_) | Err(ProblemKind::Refused { .. }) => writes.failed += 1,
            Err(ProblemKind::NotSent) => {}
            Err(_) => return,
        }
        writes.in_flight -= 1;
    }

    pub fn summary(&self) -> Vec<Writes> {
        let was_sent = |it: &&Writes| it.completed + it.failed + it.in_flight > 0;
        self.0.lock().values().filter(was_sent).cloned().collect()
    }
}
