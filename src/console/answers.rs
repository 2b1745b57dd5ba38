//! Says what a request for approval asks, and what has become of it.

use maud::{Markup, html};

use super::parts::{self, Tone, badge, shown};
use crate::base::text;
use crate::consent::requests::{Answer, ApprovalRequest, Closure, Matter, StoredRequest, Via};
use crate::plans::{PlanStore, Progress, numbers};

pub fn headline(matter: &Matter) -> String {
    match matter {
        Matter::Call { server, tool, .. } => format!("Call {server}/{tool}"),
        Matter::Plan { id, writes } => {
            format!("Send plan {id}: {}", text::counted(writes.len(), "write"))
        }
        Matter::Packages(names) => format!("Install {}", names.join(", ")),
        Matter::Workflow(proposal) => proposal.headline(),
    }
}

/// Returns the address of exactly this request, since a later one for the same thing has its ID.
pub fn address(request: &ApprovalRequest) -> String {
    parts::address(&format!("/approvals/{}", request.id), &[("shown", request.asked_at)])
}

pub fn link(request: &ApprovalRequest) -> Markup {
    html! { a href=(address(request)) { (shown(&headline(&request.matter))) } }
}

/// Returns the word for a request's state, and its tone.
pub fn state(stored: &StoredRequest) -> (&'static str, Tone) {
    match (&stored.answer, stored.closure) {
        (None, None) => ("Waits for you", Tone::Warning),
        (None, Some(Closure::Expired)) => ("Expired", Tone::Quiet),
        (None, Some(_)) => ("Closed", Tone::Quiet),
        (_, Some(Closure::Withdrawn)) => ("Withdrawn", Tone::Quiet),
        (Some(answer), _) if !answer.is_approved => ("Denied", Tone::Quiet),
        (Some(answer), _) if answer.left_out.is_empty() => ("Approved", Tone::Good),
        (Some(_), _) => ("Partly approved", Tone::Good),
    }
}

/// Says who answered, where and when.
fn who_answered(Answer { is_approved, via, by, at, left_out, .. }: &Answer) -> Markup {
    let place = match via {
        Via::Elicitation => "in the client",
        Via::Terminal => "at a terminal",
        Via::Command => "with a command",
        Via::Console => "in the console",
    };
    html! {
        @if *is_approved { "Approved" } @else { "Denied" } " by " (shown(by)) " " (place) ", " (parts::time(*at)) ". "
        @if !left_out.is_empty() { "These writes were left out: " (text::shorten(&numbers::show(left_out), 200)) ". " }
    }
}

/// Says in whole sentences what has become of a request.
pub fn fate(stored: &StoredRequest) -> Markup {
    let StoredRequest { request, answer, closure, .. } = stored;
    let is_approved = answer.as_ref().is_some_and(|it| it.is_approved);
    let is_a_workflow = matches!(request.matter, Matter::Workflow(_));
    let user = answer.as_ref().and_then(|answer| answer.used_by.as_ref());
    html! {
        @if let Some(answer) = answer { (who_answered(answer)) }
        @match closure {
            _ if answer.is_some() && is_a_workflow => {}
            _ if answer.is_some() && !is_approved => {
                @if matches!(request.matter, Matter::Call { .. }) { "The call was not sent." }
            }
            None if is_approved => "It has not been used yet. A job that waits goes on by itself; otherwise tell the model to call again.",
            None => {}
            Some(Closure::Used) => { "It has been used" @if let Some(run) = user { ", by " (parts::run_link(run.as_str())) } "." }
            Some(Closure::Withdrawn) => "The approval was withdrawn before anything used it.",
            Some(Closure::Expired) if is_approved => "The approval has expired unused.",
            Some(Closure::Expired) => "It has expired without an answer. If the model asks again, that is a new request.",
            Some(Closure::PlanChanged) => "It was closed unused, because its plan has changed since.",
            Some(Closure::JobEnded) => "It was closed unused, because the job that asked no longer waits.",
            Some(Closure::Replaced) => "It was closed unused, because its server's definition has changed since.",
        }
    }
}

/// Says where the plan that a request is about stands now. It blocks.
pub fn plan_now(request: &ApprovalRequest, plans: &PlanStore) -> Markup {
    let Some(plan) = request.matter.plan_id().and_then(|id| plans.read(id).ok()) else {
        return html! {};
    };
    let others = [(Progress::Failed, " failed"), (Progress::Unknown, " without an answer")];
    html! {
        a href={ "/plans/" (plan.id) } { "Plan " (plan.id) } " has completed " (plan.count(Progress::Completed))
        " of its " (text::counted(plan.writes().len(), "write"))
        @for (progress, words) in others { @if plan.count(progress) > 0 { ", with " (plan.count(progress)) (words) } }
        "."
    }
}

pub fn table<'a>(requests: impl Iterator<Item = &'a StoredRequest>) -> Markup {
    let rows = html! {
        @for stored in requests {
            @let (words, tone) = state(stored);
            tr id={ "answer-" (stored.row_id) } {
                td { (badge(tone, words)) }
                td.wide {
                    (link(&stored.request))
                    @if let Matter::Call { arguments, .. } = &stored.request.matter { p { code.muted { (parts::brief(&arguments.to_string(), 120)) } } }
                    p.muted { (fate(stored)) }
                }
                td.muted { (parts::time(stored.request.asked_at)) }
            }
        }
    };
    parts::table(&["State", "Request", "Asked"], rows)
}
