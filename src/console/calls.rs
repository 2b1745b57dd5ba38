//! The part of a run's page that lists its tool calls.

use maud::{Markup, html};
use serde::Deserialize;
use serde_json::Value;

use super::parts::{self, Tone, badge, field, shown};
use crate::audit::{calls, time_of};
use crate::base::search_words::Words;

/// The most calls that are listed. The others are found with the filter.
const CALLS_SHOWN: usize = 500;
/// Up to this many calls can be seen at a glance, and so need no filter.
const FEW: usize = 10;
const ORDERS: [(&str, &str); 3] =
    [("", "As they were made"), ("slowest", "Slowest first"), ("failed", "Failed first")];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CallFilter {
    q: String,
    order: String,
}

fn moment(event: &Value) -> f64 {
    time_of(event).map_or(0.0, |time| time.as_millisecond() as f64)
}

fn has_failed(call: &Value) -> bool {
    !matches!(field(call, "status"), "success" | "unfinished")
}

/// Arguments that were cut in the audit log are stored as a string instead of an object.
fn arguments(call: &Value, format: fn(&Value) -> String) -> String {
    call["args"].as_str().map_or_else(|| format(&call["args"]), str::to_owned)
}

/// `events` are the run's trace events, oldest first.
pub fn section(events: &[Value], is_live: bool, filter: &CallFilter) -> Markup {
    let mut all = Vec::from_iter(calls::from_events(events.iter().rev().cloned()));
    all.reverse();
    let (began, words) = (moment(&events[0]), Words::new(&filter.q));
    let span = events.iter().map(|event| moment(event) - began).fold(1.0, f64::max);
    let took = |call: &Value| call["duration_ms"].as_f64().unwrap_or(span - (moment(call) - began));
    let matches = |(_, call): &(usize, &Value)| {
        let [server, tool, error] = ["server", "tool", "error"].map(|key| field(call, key));
        let state = if has_failed(call) { "failed" } else { "" };
        words.are_in(|| {
            shown(&format!("{server}.{tool} {state} {} {error}", arguments(call, Value::to_string)))
        })
    };
    let mut found = Vec::from_iter(all.iter().enumerate().filter(matches));
    match &*filter.order {
        "slowest" => found.sort_by(|(_, one), (_, other)| took(other).total_cmp(&took(one))),
        "failed" => found.sort_by_key(|(_, call)| !has_failed(call)),
        _ => {}
    }
    let percent = |milliseconds: f64| format!("{:.2}%", 100.0 * milliseconds / span);
    let bar = |call: &Value| {
        html! {
            svg.bar.failed[has_failed(call)] height="10" aria-hidden="true" {
                rect x=(percent((moment(call) - began).min(0.99 * span))) width=(percent(took(call).max(span / 100.0))) height="10" rx="2" {}
            }
        }
    };
    html! {
        section #calls {
            h2 { "Tool calls" }
            @if all.is_empty() { p.muted { @if is_live { "It has called no tool so far." } @else { "This run called no tool." } } }
            @if all.len() > FEW {
                (parts::filters(html! {
                    (parts::input("Filter by tool, argument or error", "q", "search", &filter.q))
                    (parts::select("Order", "order", &filter.order, &ORDERS))
                }))
                p.tally.muted role="status" {
                    (found.len()) " of " (all.len()) ", " (found.iter().filter(|(_, call)| has_failed(call)).count()) " failed"
                    @if found.len() > CALLS_SHOWN { ". The first " (CALLS_SHOWN) " are listed." }
                }
            }
            @if !found.is_empty() {
                div.card.flush { @for (position, call) in found.iter().take(CALLS_SHOWN) { (row(*position, call, bar(call), is_live)) } }
            }
        }
    }
}

fn row(position: usize, call: &Value, bar: Markup, is_live: bool) -> Markup {
    let (error, unanswered) =
        (call["error"].as_str(), if is_live { "in flight" } else { "no answer" });
    html! {
        details.call id={ "call-" (position) } {
            summary {
                span.name {
                    code { (shown(field(call, "server"))) "." (shown(field(call, "tool"))) }
                    @if has_failed(call) { " " (badge(Tone::Bad, "Failed")) }
                    " " code.muted { (parts::brief(&arguments(call, Value::to_string), 60)) }
                    @if let Some(error) = error { span.error { (parts::brief(error, 200)) } }
                }
                (bar)
                span.muted { (call["duration_ms"].as_f64().map_or(unanswered.into(), parts::duration)) }
            }
            pre { (parts::shown_in_lines(&arguments(call, |it| format!("{it:#}")))) }
            @if let Some(error) = error { p.error.lines { (parts::shown_in_lines(error)) } }
        }
    }
}
