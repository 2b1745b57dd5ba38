//! The overview page: statistics on recent runs, what code may reach, and the checks of `doctor`.

use axum::Extension;
use axum::response::Redirect;
use jiff::civil::Date;
use jiff::{Timestamp, ToSpan};
use maud::{Markup, html};

use super::page::{Page, Section, render};
use super::parts::{self, Tone, badge, shown};
use super::state::{Console, Examination, Shared};
use super::time_zone::ReadersZone;
use super::{attention, projects_label, servers};
use crate::audit::time_of;
use crate::audit::totals::Total;
use crate::base::process::Reaper;
use crate::base::text;
use crate::files::grants::Listed;
use crate::files::packages::Packages;
use crate::tenant::diagnosis::{Check, Verdict};

const DAYS: usize = 14;

pub async fn show(Extension(console): Shared, zone: ReadersZone) -> Page {
    console.examine_once();
    let servers = servers::known_servers(&console).await;
    render(console, Section::Overview, move |console| {
        let (zone, logs) = (zone.load(), console.readable_logs());
        let today = zone.to_datetime(Timestamp::now()).date();
        let mut days: Vec<_> = today.series(-1.day()).take(DAYS).collect();
        days.reverse();
        let mut totals = console.totals.lock().since(days[0], &zone, logs.iter().map(|(_, paths)| paths));
        let unfinished = console.unfinished_runs(&logs);
        for (run, began) in unfinished.iter().filter_map(|run| Some((run, time_of(run)?))) {
            let total = Total { runs: 1, failures: (run["status"] == "died").into(), ..Total::default() };
            *totals.entry(zone.to_datetime(began).date()).or_default() += total;
        }
        let whose = if console.principal().may_read_all_users_logs() { "Everybody's runs" } else { "Runs" };
        let days: Vec<_> = days.into_iter().map(|day| (day, totals.get(&day).copied().unwrap_or_default())).collect();
        let examination = console.examination.lock().clone();
        let content = html! {
            (attention::section(console, &servers, &logs, &unfinished).unwrap_or_else(|it| parts::problem(&it)))
            (figures(&days))
            section.card { h2 { (whose) " in the last " (DAYS) " days" } (chart(&days)) }
            (projects_label::section(console))
            div.columns { (folders(console)) (packages(console, examination.as_ref())) }
            section {
                form.spread method="post" action="/examine" {
                    h2 { "Runtime and configuration" }
                    span.actions { span.muted { @if let Some(it) = &examination { "As of " (parts::time(it.at)) } } button { "Check again" } }
                }
                @if let Some(Examination { checks, .. }) = &examination {
                    (parts::table(&["Result", "Subject", "Finding"], html! { @for check in checks { (finding(check)) } }))
                } @else { (parts::empty("Checking", "A first start can take a while, if an image has to be pulled.")) }
            }
        };
        Ok(Page::new(Section::Overview, "Overview", content))
    })
    .await
}

pub async fn examine(Extension(console): Shared) -> Redirect {
    console.examine();
    Redirect::to("/")
}

fn figures(days: &[(Date, Total)]) -> Markup {
    let mut all = Total::default();
    days.iter().for_each(|(_, total)| all += *total);
    let [results, replies] = [all.tool_bytes, all.reply_bytes].map(text::byte_size);
    html! {
        div.figures {
            a.card href="/runs" { span.muted { "Runs" } strong { (all.runs) } span.muted { "in the last " (DAYS) " days" } }
            a.card href="/runs?status=failed" { span.muted { "Failures" } strong { (all.failures) } span.muted { (100 * all.failures / all.runs.max(1)) "% of runs" } }
            div.card #saved {
                span.muted { "Kept out of the model's context" }
                strong { (text::byte_size(all.tool_bytes.saturating_sub(all.reply_bytes))) }
                span.muted { "Tools returned " (results) "; those runs replied with " (replies) }
            }
        }
    }
}

fn chart(days: &[(Date, Total)]) -> Markup {
    let most = days.iter().map(|(_, total)| total.runs).max().unwrap_or(0);
    if most == 0 {
        return parts::empty(
            "No runs yet",
            "Register the bridge with `mcp-bridge install`. Ask your model to use `run_python`.",
        );
    }
    let bar = |class: &str, count: u64| {
        let height = if count == 0 { 0.0 } else { (100.0 * count as f64 / most as f64).max(2.0) };
        html! { rect.(class) width="100%" y={ (format!("{:.1}", 100.0 - height)) "%" } height={ (format!("{height:.1}")) "%" } rx="2" {} }
    };
    html! {
        div.chart { @for (day, Total { runs, failures, .. }) in days {
            @let label = format!("{}: {runs} runs, {failures} failed", day.strftime("%-d %B"));
            a href={ "/runs?from=" (day) "&to=" (day) } title=(label) aria-label=(label) {
                svg aria-hidden="true" { (bar("runs", *runs)) (bar("failures", *failures)) }
                (day.day())
            }
        } }
        p.legend.muted { span.runs { "Runs" } span.failures { "Failures" } span { "At most " (most) " in a day" } }
    }
}

fn folders(console: &Console) -> Markup {
    let grants = console.tenant.grants();
    html! {
        section.card {
            h2 { "Granted folders" }
            @if let Some(problem) = &grants.problem { (parts::problem(problem)) }
            @if grants.listed.is_empty() { p.muted { (parts::advice("Code sees none of your files. Grant a folder with `mcp-bridge folders add PATH`.")) } }
            @for Listed { grant, problem } in &grants.listed {
                p.spread {
                    code { (shown(&grant.path.display().to_string())) }
                    @if problem.is_some() { (badge(Tone::Bad, "Refused")) } @else if grant.write { (badge(Tone::Warning, "Read and write")) } @else { (badge(Tone::Quiet, "Read")) }
                }
                @if grant.write && !grant.undo { p.muted { "Changes there cannot be undone." } }
                @if !grant.except.is_empty() { p.muted { "Except " code { (shown(&grant.except.join(" "))) } } }
                @if let Some(problem) = problem { p.error { (shown(&problem.cause)) } }
            }
        }
    }
}

fn packages(console: &Console, examination: Option<&Examination>) -> Markup {
    let (settings, reaper) = (console.tenant.settings(), &Reaper::default());
    let platform = examination.and_then(|examination| examination.platform.as_ref());
    let installed = platform.map(|platform| Packages { settings, platform, reaper }.list());
    html! {
        section.card {
            h2 { "Packages" }
            @match installed {
                None => p.muted { "They are listed once a sandbox has started." },
                Some(none) if none.is_empty() => p.muted { (parts::advice("Code has only the standard library. The model can ask to install more. You can add some with `mcp-bridge packages add pandas`.")) },
                Some(all) => p.chips { @for package in all { span.muted[!package.requested] { (shown(&package.name)) " " (shown(&package.version)) } } },
            }
        }
    }
}

fn finding(Check { subject, verdict, finding }: &Check) -> Markup {
    html! {
        tr {
            td { @match verdict {
                Verdict::Ok => (badge(Tone::Good, "OK")),
                Verdict::Skipped => (badge(Tone::Quiet, "Skipped")),
                Verdict::Warning => (badge(Tone::Warning, "Warning")),
                Verdict::Failed => (badge(Tone::Bad, "Failed")),
            } }
            td { (parts::sentence(subject)) }
            td.wide {
                p.lines { (parts::prose(&finding.cause)) }
                @if let Some(hint) = &finding.hint { p.muted { (parts::advice(hint)) } }
            }
        }
    }
}
