//! Reads the code of a session's earlier runs from the audit files, for `runtime.history()`.

use serde::Serialize;
use serde_json::Value;

use super::lines::LONGEST_TEXT;
use super::query::{self, Filter, Kind};
use crate::base::request::label::Label;
use crate::base::secrets::MARKER;
use crate::base::settings::Settings;
use crate::base::text;

const MOST_RUNS: usize = 200;

/// Returns the key under which a session's runs are recorded. Sessions share a key if they have the
/// same name and their bridges were started in the same directory. The directory matters because
/// every project has a `default` session, and one project's model must not read another's code.
pub fn session_key(session: &str, settings: &Settings) -> String {
    let directory = settings.principal.may_use_host().then_some(&settings.environment.working_dir);
    text::digest(format!("{:?}", (session, directory)), 32)
}

#[derive(Serialize)]
pub struct EarlierRun {
    id: Value,
    at: Value,
    status: Value,
    servers: Value,
    code: String,
    /// Whether `code` is exactly what ran. It is not if the audit record cut it or hid a secret.
    exact: bool,
    /// Whether the run's sandbox has since ended, so that the run's variables are gone.
    lost: bool,
    #[serde(skip)]
    pub label: Label,
    #[serde(skip)]
    pub code_label: Label,
}

/// Returns the session's latest runs that reached a sandbox, oldest first. It blocks on file reads.
pub fn earlier_runs(
    settings: &Settings,
    session: &str,
    current_session_id: &str,
    limit: usize,
) -> Vec<EarlierRun> {
    let filter = Filter { session_key: Some(session_key(session, settings)), ..Filter::default() };
    let records =
        query::newest(&settings.paths, Kind::Executions, &filter, limit.clamp(1, MOST_RUNS));
    let read = |mut record: Value| {
        let code = record["code"].as_str()?.to_owned();
        let [label, code_label] = ["label", "code_label"].map(|key| {
            serde_json::from_value(record[key].take()).unwrap_or_else(|_| Label::unrecorded())
        });
        Some(EarlierRun {
            lost: record["session_id"].as_str()? != current_session_id,
            exact: !code.contains(MARKER) && code.chars().count() <= LONGEST_TEXT,
            id: record["execution_id"].take(),
            at: record["executed_at"].take(),
            status: record["status"].take(),
            servers: record["servers"].take(),
            code,
            label,
            code_label,
        })
    };
    records.into_iter().filter_map(read).take(limit).collect()
}
