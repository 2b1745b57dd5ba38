//! Renders a workflow's code and access, for approval and on its own page.

use maud::{Markup, html};

use crate::console::highlight;
use crate::console::parts::{self, shown, shown_in_lines};
use crate::workflows::Proposal;

pub fn terms(terms: impl IntoIterator<Item = (&'static str, Vec<String>)>) -> Markup {
    let fact = |(heading, entries): (_, Vec<String>)| {
        let entries = html! {
            @if entries.is_empty() { span.muted { "None" } }
            @for entry in &entries { p { code { (shown(entry)) } } }
        };
        (heading, entries)
    };
    html! { div.card #terms { (parts::facts(&Vec::from_iter(terms.into_iter().map(fact)))) } }
}

fn difference(unified: &str) -> Markup {
    html! {
        pre #difference {
            @for line in shown_in_lines(unified).split_inclusive('\n') {
                @if line.starts_with('+') { ins { (line) } }
                @else if line.starts_with('-') { del { (line) } }
                @else { (line) }
            }
        }
    }
}

pub fn proposal(proposal: &Proposal) -> Markup {
    html! {
        p.notice { "Once approved, it runs with no further question, and may touch only what is listed here." }
        (terms(proposal.terms()))
        @if let Some(unified) = proposal.difference() {
            section {
                h2 { "Changes to the code" }
                @if unified.is_empty() { p.muted { "The code is unchanged." } } @else { (difference(&unified)) }
            }
        }
        section { h2 { "Code" } (highlight::python(&proposal.definition.source)) }
    }
}
