//! HTML components that several pages share. All untrusted text goes through [`shown`].

use std::borrow::Cow;
use std::sync::LazyLock;

use jiff::Timestamp;
use maud::{Markup, html};
use regex::Regex;
use serde::Serialize;
use serde_json::Value;

use crate::base::problem::Problem;
use crate::base::secrets::Secrets;
use crate::base::text;

/// Prepares untrusted text for a page: one line, redacted, with control and direction characters
/// made visible. A `serve` user's own secrets were already hidden when the records were written.
pub fn shown(text: &str) -> String {
    text::escape_controls(&Secrets::configured().redact(text)).into_owned()
}

pub fn shown_in_lines(text: &str) -> String {
    text::escape_controls_in_lines(&Secrets::configured().redact(text).replace("\r\n", "\n"))
        .into_owned()
}

/// Like [`shown`], but cut to `limit`. It redacts first, so that the cut leaves no half of a
/// secret.
pub fn brief(text: &str, limit: usize) -> String {
    text::shorten(&shown(text), limit).into_owned()
}

pub fn field<'a>(record: &'a Value, key: &str) -> &'a str {
    record[key].as_str().unwrap_or_default()
}

pub fn address(path: &str, query: &impl Serialize) -> String {
    format!("{path}?{}", serde_urlencoded::to_string(query).unwrap_or_default())
}

#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Tone {
    Good,
    Busy,
    Warning,
    Bad,
    Quiet,
}

pub fn head(title: &str) -> Markup {
    html! {
        head {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { (title) " · mcp-bridge" }
            link rel="icon" href="/icon.svg";
            link rel="stylesheet" href="/console.css";
            script src="/console.js" defer {}
        }
    }
}

pub fn brand() -> Markup {
    html! { span.brand { img src="/icon.svg" alt="" width="22" height="22"; "mcp-bridge" } }
}

pub fn server_address(path: &str, server: &str) -> String {
    address(path, &[("name", server)])
}

pub fn badge(tone: Tone, words: &str) -> Markup {
    html! { span.badge.(<&str>::from(tone)) { (words) } }
}

/// Each state of a run or a job, by its name in addresses and records.
pub const RUN_STATES: [(&str, &str, Tone); 7] = [
    ("running", "Running", Tone::Busy),
    ("success", "Success", Tone::Good),
    ("error", "Error", Tone::Bad),
    ("timeout", "Timeout", Tone::Warning),
    ("validation_error", "Invalid", Tone::Warning),
    ("cancelled", "Cancelled", Tone::Quiet),
    ("died", "Cut off", Tone::Bad),
];

pub fn run_state(name: &str, is_waiting: bool) -> Markup {
    match RUN_STATES.iter().find(|(known, ..)| *known == name) {
        Some(("running", ..)) if is_waiting => badge(Tone::Warning, "Waits for you"),
        Some((_, words, tone)) => badge(*tone, words),
        None => badge(Tone::Quiet, "Unknown"),
    }
}

/// The state that an admin sees for a run that only another user can let go on.
pub fn waits_for_its_user() -> Markup {
    badge(Tone::Warning, "Waits for its user")
}

/// Renders a time in UTC, which the page's script converts to the reader's time zone.
pub fn time(time: Timestamp) -> Markup {
    html! { time datetime=(text::time(time)) { (time.strftime("%Y-%m-%d %H:%M:%S UTC")) } }
}

pub fn duration(milliseconds: f64) -> String {
    match milliseconds {
        ..10.0 => format!("{milliseconds:.1} ms"),
        ..1000.0 => format!("{milliseconds:.0} ms"),
        ..120_000.0 => format!("{:.1} s", milliseconds / 1000.0),
        _ => format!("{:.0} min", milliseconds / 60_000.0),
    }
}

/// Renders text, setting the parts between backticks as code.
pub fn prose(text: &str) -> Markup {
    let text = shown_in_lines(text);
    let parts = if text.matches('`').count().is_multiple_of(2) {
        text.split('`').collect()
    } else {
        vec![&*text]
    };
    html! { @for (index, part) in parts.iter().enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

/// Renders the start of a problem's cause, for a place that has room for one line.
pub fn brief_cause(problem: &Problem, limit: usize) -> Markup {
    prose(&text::shorten(problem.cause.lines().next().unwrap_or_default(), limit))
}

pub fn sentence(text: &str) -> Markup {
    let first = text::first_chars(text, 1);
    prose(&(first.to_uppercase() + &text[first.len()..]))
}

/// Renders our own advice on what to do next. A sentence with a command is hidden from the users of
/// `serve`, who have no shell on its machine.
pub fn advice(text: &str) -> Markup {
    let needs_a_shell = |words: &str| words.contains("`mcp-bridge ") && !words.contains("operator");
    html! { @for words in text.split_inclusive(". ") { span.needs-a-shell[needs_a_shell(words)] { (sentence(words)) } } }
}

pub fn problem(problem: &Problem) -> Markup {
    html! {
        div.notice.bad {
            p.lines { (sentence(&problem.cause)) }
            @if let Some(hint) = &problem.hint { p.muted { (advice(hint)) } }
        }
    }
}

pub fn empty(what: &str, what_next: &str) -> Markup {
    html! { div.empty { p { strong { (what) } } p { (advice(what_next)) } } }
}

/// Renders a titled block of text, or nothing if it is blank.
pub fn block(title: &str, text: &str) -> Markup {
    html! { @if !text.trim().is_empty() { section { h2 { (title) } pre { (shown_in_lines(text.trim_end())) } } } }
}

/// Removes what only a terminal can show, such as colours, from a program's output.
pub fn without_styles(output: &str) -> Cow<'_, str> {
    static SEQUENCE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\x1b\[[0-9;:?]*[A-Za-z]").expect("the pattern is ours"));
    SEQUENCE.replace_all(output, "")
}

/// Renders what a run has printed. The page's script keeps the end of a live one in view.
pub fn output(title: &str, text: &str, is_live: bool) -> Markup {
    html! {
        @if !text.trim().is_empty() { section {
            h2 { (title) }
            pre.output.live[is_live] tabindex="0" { (shown_in_lines(without_styles(text).trim_end())) }
        } }
    }
}

/// Renders a link to a run. Its words are the run's ID as other listings have it.
pub fn run_link(run: &str) -> Markup {
    html! { a href={ "/runs/" (run) } { "run " (text::first_chars(run, 12)) } }
}

/// Renders a table. On a narrow screen a row's cells wrap, and a `wide` cell gets its own line.
pub fn table(headings: &[&str], rows: Markup) -> Markup {
    html! {
        div.card.flush { table {
            thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
            tbody { (rows) }
        } }
    }
}

pub fn facts(facts: &[(&str, Markup)]) -> Markup {
    html! { dl.facts { @for (name, value) in facts { div { dt { (name) } dd { (value) } } } } }
}

pub fn input(label: &str, name: &str, kind: &str, value: &str) -> Markup {
    html! { label.q[name == "q"] { (label) input type=(kind) name=(name) value=(value) autocomplete="off"; } }
}

/// Renders a drop-down list. Each of `choices` is a value and its label.
pub fn select(label: &str, name: &str, chosen: &str, choices: &[(&str, &str)]) -> Markup {
    html! {
        label { (label) select name=(name) {
            @if choices.first().is_none_or(|(value, _)| !value.is_empty()) { option value="" { "Any" } }
            @for (value, words) in choices { option value=(value) selected[*value == chosen] { (shown(words)) } }
        } }
    }
}

/// Renders a filter form, which the page's script applies as the user types.
pub fn filters(fields: Markup) -> Markup {
    html! { form #filters role="search" { (fields) noscript { button { "Filter" } } } }
}
