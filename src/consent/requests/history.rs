//! Looks up requests whatever has become of them. Everything here blocks.

use rusqlite::Params;

use super::{Answer, ApprovalRequest, ApprovalStore, StoredRequest};
use crate::base::problem::Result;

impl ApprovalStore {
    fn matching(&self, condition: &str, values: impl Params) -> Result<Vec<StoredRequest>> {
        self.database.read(|connection| self.select(connection, condition, values))
    }

    /// Lists the requests that wait for an answer, oldest first.
    pub fn open_rows(&self) -> Result<Vec<StoredRequest>> {
        let mut rows = self.matching("closure IS NULL AND answer IS NULL", [])?;
        rows.retain(StoredRequest::is_open);
        Ok(rows)
    }

    pub fn open_requests(&self) -> Result<Vec<ApprovalRequest>> {
        Ok(self.open_rows()?.into_iter().map(|it| it.request).collect())
    }

    /// Lists the requests that have been answered, oldest first.
    pub fn history(&self) -> Result<Vec<(ApprovalRequest, Answer)>> {
        let rows = self.matching("answer IS NOT NULL", [])?;
        Ok(rows.into_iter().filter_map(|it| Some((it.request, it.answer?))).collect())
    }

    /// Lists the latest `limit` requests that have been answered, oldest first.
    pub fn latest_answered(&self, limit: usize) -> Result<Vec<StoredRequest>> {
        let condition = "row_id IN (SELECT row_id FROM approval_requests WHERE answer IS NOT NULL
                                    ORDER BY row_id DESC LIMIT ?1)";
        self.matching(condition, [limit])
    }

    pub fn row(&self, row_id: i64) -> Result<Option<StoredRequest>> {
        Ok(self.matching("row_id = ?1", [row_id])?.pop())
    }

    /// Lists the requests with this ID, which all ask for the same thing, oldest first.
    pub fn with_id(&self, id: &str) -> Result<Vec<StoredRequest>> {
        self.matching("id = ?1", [id])
    }

    /// Lists the requests that a run has made, or whose answers it has used, oldest first.
    pub fn of_run(&self, run: &str) -> Result<Vec<StoredRequest>> {
        self.matching("request ->> 'run' = ?1 OR answer ->> 'used_by' = ?1", [run])
    }

    /// Lists the requests about plans, oldest first.
    pub fn about_plans(&self) -> Result<Vec<StoredRequest>> {
        self.matching("request -> '$.matter.plan' NOT NULL", [])
    }
}
