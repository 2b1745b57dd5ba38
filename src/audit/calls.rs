//! Reconstructs tool calls from the trace events that record the start and the end of each.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::lines::time_of;

/// Pairs trace events into calls. Events and calls both come newest first, so a call's end event is
/// kept until its start event is read.
pub fn from_events(events: impl Iterator<Item = Value>) -> impl Iterator<Item = Value> {
    let mut ends: HashMap<String, Vec<Value>> = HashMap::new();
    events.filter_map(move |event| {
        let key = || {
            json!([event["trace_id"], event["call"], event["mcp"], event["data"]["tool"]])
                .to_string()
        };
        match event["event"].as_str()? {
            "tool_call_complete" | "tool_call_error" => {
                ends.entry(key()).or_default().push(event);
                None
            }
            "tool_call_start" => {
                let mut candidates = ends.remove(&key()).unwrap_or_default();
                let end = take_end(&mut candidates, &event);
                ends.extend((!candidates.is_empty()).then(|| (key(), candidates)));
                Some(call(&event, &end))
            }
            _ => None,
        }
    })
}

/// Removes and returns the end event that belongs to `start`. Events without a `call` number can
/// have several candidates, so this picks the one whose duration puts its beginning nearest.
fn take_end(candidates: &mut Vec<Value>, start: &Value) -> Value {
    let milliseconds = |event| time_of(event).map_or(0.0, |time| time.as_millisecond() as f64);
    let distance = |position: &usize| {
        let end = &candidates[*position];
        let began = milliseconds(end) - end["data"]["duration_ms"].as_f64().unwrap_or(0.0);
        (began - milliseconds(start)).abs() as u64
    };
    let nearest = (0..candidates.len()).min_by_key(distance);
    nearest.map_or(Value::Null, |position| candidates.swap_remove(position))
}

fn call(start: &Value, end: &Value) -> Value {
    let status = match end["data"]["success"].as_bool() {
        Some(true) => "success",
        Some(false) => "tool_error",
        None if end.is_null() => "unfinished",
        None => "error",
    };
    json!({
        "trace_id": start["trace_id"],
        "ts": start["ts"],
        "server": start["mcp"],
        "tool": start["data"]["tool"],
        "args": start["data"]["args"],
        "status": status,
        "duration_ms": end["data"]["duration_ms"],
        "error": end["data"]["error"],
    })
}
