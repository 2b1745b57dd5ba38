//! Finds the runs that have begun and have no end in the audit files: those that are still going,
//! and those whose bridge died.

use std::collections::{BTreeSet, HashMap, HashSet};

use memchr::memmem::Finder;
use serde_json::{Value, json};

use super::growing::GrowingFiles;
use super::query;
use crate::base::presence::BridgeId;
use crate::base::settings::Paths;

/// Every trace line starts with this, and then has the run's ID.
const BEFORE_THE_ID: &[u8] = br#"{"trace_id":""#;

/// What one trace file holds of runs that it has only one end of.
#[derive(Default)]
struct Unpaired {
    /// The `message_received` line of each, by the run's ID.
    begun: HashMap<Vec<u8>, Vec<u8>>,
    ended: HashSet<Vec<u8>>,
    /// The servers that each has called so far, as JSON strings.
    servers: HashMap<Vec<u8>, BTreeSet<Vec<u8>>>,
}

#[derive(Default)]
pub struct Unfinished(GrowingFiles<Unpaired>);

impl Unfinished {
    /// Returns these runs of the users with the given `logs`, in no order. It blocks.
    pub fn of<'a>(&mut self, logs: impl Iterator<Item = &'a Paths> + Clone) -> Vec<Value> {
        let Some(any) = logs.clone().next() else { return Vec::new() };
        // Lines are not parsed, since there can be millions. Text inside a line cannot pass for
        // these, because its quotation marks are escaped and the line's own `event` comes first.
        let (event, server) = (Finder::new(br#","event":""#), Finder::new(br#","mcp":"#));
        let add = |runs: &mut Unpaired, line: &[u8]| {
            let id = line
                .strip_prefix(BEFORE_THE_ID)
                .and_then(|it| it.split(|byte| *byte == b'"').next());
            let (Some(id), Some(at)) = (id, event.find(line)) else { return };
            let name = &line[at + event.needle().len()..];
            if name.starts_with(b"message_received\"") {
                runs.begun.insert(id.to_vec(), line.to_vec());
            } else if name.starts_with(b"tool_call_start\"")
                && let Some(key) = server.find(&line[..at])
            {
                let name = &line[key + server.needle().len()..at];
                runs.servers.entry(id.to_vec()).or_default().insert(name.to_vec());
            } else if name.starts_with(b"complete\"") {
                runs.servers.remove(id);
                if runs.begun.remove(id).is_none() {
                    runs.ended.insert(id.to_vec());
                }
            }
        };
        let files = logs.flat_map(|paths| query::parts(&paths.trace_log_path));
        let files = Vec::from_iter(self.0.catch_up(files, add));
        let begun = files.iter().flat_map(|file| &file.begun);
        let open = begun.filter(|(id, _)| !files.iter().any(|file| file.ended.contains(*id)));
        let with_servers = |(id, line): (&Vec<u8>, &Vec<u8>)| {
            let mut run = stand_in(&serde_json::from_slice(line).ok()?, any);
            let names =
                BTreeSet::from_iter(files.iter().filter_map(|it| it.servers.get(id)).flatten());
            run["servers"] = names
                .into_iter()
                .filter_map(|it| serde_json::from_slice::<Value>(it).ok())
                .collect();
            Some(run)
        };
        open.filter_map(with_servers).collect()
    }
}

/// Makes what can be told of a run's execution record from its `message_received` event. Its status
/// is `running` or `died`. It blocks.
pub fn stand_in(received: &Value, paths: &Paths) -> Value {
    let data = &received["data"];
    let bridge = serde_json::from_value::<BridgeId>(data["bridge"].clone());
    let status = if bridge.is_ok_and(|it| it.is_running(paths)) { "running" } else { "died" };
    json!({
        "execution_id": received["trace_id"], "executed_at": received["ts"], "user": received["user"],
        "code": data["text"], "client": data["client"], "status": status,
    })
}
