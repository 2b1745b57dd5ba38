//! The code of a session's earlier runs, read back from the audit files for `runtime.history()`.

use serde::Serialize;
use serde_json::Value;

use super::lines::LONGEST_TEXT;
use super::query::{self, Filter, Kind};
use crate::base::secrets::MARKER;
use crate::base::settings::Settings;
use crate::base::text;

const MOST_RUNS: usize = 200;

/// The same for the sessions of one name in every bridge that is started in one directory. Every
/// project has a `default` session, and one project's code is not for another's model to read.
pub fn session_key(session: &str, settings: &Settings) -> String {
    let directory = settings.member().is_none().then_some(&settings.environment.working_dir);
    text::digest(format!("{:?}", (session, directory)), 32)
}

#[derive(Serialize)]
pub struct EarlierRun {
    id: Value,
    at: Value,
    status: Value,
    servers: Value,
    code: String,
    /// False if the record has the code cut short, or with a secret hidden.
    exact: bool,
    /// Whether its sandbox has ended, and taken the run's variables with it.
    lost: bool,
}

/// The latest runs that reached a sandbox, oldest first. Blocks.
pub fn earlier_runs(
    settings: &Settings,
    session: &str,
    current_session_id: &str,
    limit: usize,
) -> Vec<EarlierRun> {
    let filter = Filter { session_key: Some(session_key(session, settings)), ..Filter::default() };
    let records = query::newest(settings, Kind::Executions, &filter, limit.clamp(1, MOST_RUNS));
    let read = |mut record: Value| {
        let code = record["code"].as_str()?.to_owned();
        Some(EarlierRun {
            lost: record["session_id"].as_str()? != current_session_id,
            exact: !code.contains(MARKER) && code.chars().count() <= LONGEST_TEXT,
            id: record["execution_id"].take(),
            at: record["executed_at"].take(),
            status: record["status"].take(),
            servers: record["servers"].take(),
            code,
        })
    };
    records.into_iter().filter_map(read).take(limit).collect()
}
