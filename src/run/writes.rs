//! Counts the calls that may have changed something, so that a failed run is not blindly rerun.

use indexmap::IndexMap;

use crate::base::sync::Lock;
use crate::request::outcome::Writes;
use crate::upstream::{CallError, ToolResult};

#[derive(Default)]
pub struct WriteTally(Lock<IndexMap<(String, String), Writes>>);

impl WriteTally {
    /// Counts the write as in flight until it is settled, which a cancelled one never is.
    pub fn begin(&self, server: &str, tool: &str) -> usize {
        let mut tally = self.0.lock();
        let entry = tally.entry((server.to_owned(), tool.to_owned()));
        let position = entry.index();
        entry
            .or_insert_with(|| Writes {
                server: server.to_owned(),
                tool: tool.to_owned(),
                ..Writes::default()
            })
            .in_flight += 1;
        position
    }

    pub fn settle(&self, position: usize, result: &Result<ToolResult, CallError>) {
        let writes = &mut self.0.lock()[position];
        match result {
            Ok(ToolResult { is_error: false, .. }) => writes.completed += 1,
            Ok(_) | Err(CallError::Rejected { .. }) => writes.failed += 1,
            Err(CallError::NotSent(_)) => {}
            Err(CallError::Unknown(_)) => return,
        }
        writes.in_flight -= 1;
    }

    pub fn summary(&self) -> Vec<Writes> {
        self.0
            .lock()
            .values()
            .filter(|writes| writes.completed + writes.failed + writes.in_flight > 0)
            .cloned()
            .collect()
    }
}
