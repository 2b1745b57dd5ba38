//! The `mcp-bridge approvals`, `approve` and `deny` commands.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::process::ExitCode;

use serde_json::{Value, json};

use super::{Format, plans, printer, prompt, remembered, with_bridge};
use crate::base::problem::{Problem, Result};
use crate::base::settings::Settings;
use crate::base::text::{self, escape_controls};
use crate::bridge::Lifetime;
use crate::consent::requests::{Answer, ApprovalRequest, Choice, Matter, Via};
use crate::plans::{PlanStore, numbers};
use crate::run::Storage;

#[derive(clap::Args)]
pub struct ApproveArguments {
    id: String,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Also let the guard pass later calls of that tool with the same targets
    #[arg(long)]
    always: bool,
    /// Approve a plan without these writes, such as 3,7-9
    #[arg(long, value_name = "NUMBERS")]
    except: Option<String>,
}

#[derive(clap::Args)]
pub struct ListArguments {
    /// List the requests that have been answered, with who answered, how and when
    #[arg(long)]
    history: bool,
    /// List the answers that allow calls always
    #[arg(long, conflicts_with = "history")]
    remembered: bool,
    #[command(flatten)]
    format: Format,
}

pub fn list(
    ListArguments { history, remembered, format }: &ListArguments,
    settings: &Settings,
) -> Result<ExitCode> {
    let storage = Storage::new(settings);
    let store = storage.approvals;
    if *remembered {
        remembered::print(&storage.remembered.all()?, format);
    } else if *history {
        print_history(&store.history()?, format);
    } else {
        print_open(&store.open_requests()?, format);
    }
    Ok(ExitCode::SUCCESS)
}

fn print_history(answered: &[(ApprovalRequest, Answer)], format: &Format) {
    let with_answer = |(request, answer): &(ApprovalRequest, Answer)| {
        let mut row = to_json(request);
        (row["answer"], row["by"]) = (answer.verb().into(), json!(answer.by));
        (row["via"], row["answered"]) = (json!(answer.via), text::time(answer.at).into());
        row
    };
    format.print(&answered.iter().map(with_answer).collect::<Value>(), || {
        let rows = answered.iter().map(|(request, answer @ Answer { via, by, at, .. })| {
            let (verb, via) = (answer.verb().into(), <&str>::from(via).into());
            [request.id.clone(), text::time(*at), verb, by.clone(), via, request.matter.title()]
        });
        printer::table(["ID", "ANSWERED", "ANSWER", "BY", "VIA", "FOR"], rows);
    });
}

fn print_open(requests: &[ApprovalRequest], format: &Format) {
    format.print(&requests.iter().map(to_json).collect::<Value>(), || {
        if requests.is_empty() {
            printer::remark("No request is waiting for approval.");
        }
        let rows = requests.iter().map(|request| {
            let detail = match &request.matter {
                Matter::Call { arguments, .. } => text::shorten(&arguments.to_string(), 60).into(),
                Matter::Plan { writes, .. } => text::counted(writes.len(), "write"),
                Matter::Packages(_) => String::new(),
                Matter::Workflow(it) => text::shorten(it.definition.signature.summary(), 60).into(),
            };
            let ApprovalRequest { id, client, asked_at, matter, .. } = request;
            [id.clone(), text::time(*asked_at), client.clone(), matter.title(), detail]
        });
        printer::table(["ID", "ASKED", "CLIENT", "FOR", "DETAIL"], rows);
    });
}

fn to_json(request: &ApprovalRequest) -> Value {
    let ApprovalRequest { id, rule, client, asked_at, expires_at, .. } = request;
    let mut row = match &request.matter {
        Matter::Call { server, tool, arguments } => {
            json!({"id": id, "server": server, "tool": tool, "arguments": arguments})
        }
        Matter::Plan { id: plan, writes } => {
            json!({"id": id, "server": null, "tool": null, "plan": plan, "writes": writes.len()})
        }
        Matter::Workflow(proposal) => {
            json!({"id": id, "server": null, "tool": null, "workflow": proposal})
        }
        Matter::Packages(names) => {
            json!({"id": id, "server": null, "tool": null, "packages": names})
        }
    };
    (row["rule"], row["client"]) = (json!(rule), json!(client));
    if !request.reasons.is_empty() {
        (row["reasons"], row["always"]) = (json!(request.reasons), json!(request.always));
    }
    (row["time"], row["expires"]) = (text::time(*asked_at).into(), text::time(*expires_at).into());
    row
}

pub async fn approve(arguments: ApproveArguments, settings: Settings) -> Result<ExitCode> {
    with_bridge(settings, Lifetime::Listing, async |_, tenant| {
        let store = &tenant.storage().approvals;
        let request = store.find(&arguments.id)?;
        let choice = if arguments.always { Choice::Always } else { Choice::Approve };
        let left_out = arguments.except.as_deref().map(numbers::parse).transpose()?;
        if left_out.as_ref().is_some_and(BTreeSet::is_empty) {
            return Err(Problem::new("--except names no write").hint("give a list such as 3,7-9"));
        }
        let left_out = left_out.unwrap_or_default();
        request.check_offers(choice).and(request.check_part(choice, &left_out))?;
        show(&request, &tenant.storage().plans)?;
        if !left_out.is_empty() {
            printer::line(format!("Left out: {}", numbers::show(&left_out)));
        }
        let verb = if arguments.always { "This also allows" } else { "--always would also allow" };
        for allowance in &request.always {
            printer::line(escape_controls(&format!("{verb}, from now on: {allowance}")));
        }
        if !arguments.yes && !confirm().await? {
            printer::line(format!("It stays open; `mcp-bridge deny {}` refuses it.", request.id));
            return Ok(ExitCode::FAILURE);
        }
        store.answer(&request, choice, &left_out, Via::Command, tenant.audit()).await?;
        if let Matter::Workflow(proposal) = &request.matter {
            let store = &tenant.storage().workflows;
            let workflow = store.find(&proposal.name)?;
            printer::line(format!(
                "Approved. Workflow {} is at version {}.",
                workflow.name, workflow.version.number
            ));
            let absence = store.scheduler.absence().filter(|_| workflow.due_at.is_some());
            absence.inspect(|problem| printer::remark(format!("warning: {problem}")));
            return Ok(ExitCode::SUCCESS);
        }
        let extent = if arguments.always { "and remembered" } else { "for one use" };
        printer::line(format!(
            "Approved, {extent}. A job goes on by itself; otherwise have the model call again."
        ));
        Ok(ExitCode::SUCCESS)
    })
    .await
}

pub async fn deny(id: String, settings: Settings) -> Result<ExitCode> {
    with_bridge(settings, Lifetime::Listing, async |_, tenant| {
        let store = &tenant.storage().approvals;
        let request = store.find(&id)?;
        store
            .answer(&request, Choice::Deny, &BTreeSet::new(), Via::Command, tenant.audit())
            .await?;
        printer::line(format!("Denied {}.", escape_controls(&request.matter.title())));
        Ok(ExitCode::SUCCESS)
    })
    .await
}

/// Prints an approval request in full, however long it is.
fn show(request: &ApprovalRequest, store: &PlanStore) -> Result<()> {
    let ApprovalRequest { matter, rule, client, .. } = request;
    printer::line(escape_controls(&format!(
        "{client} needs approval of {} (rule: {rule})",
        matter.title()
    )));
    request.reasons.iter().for_each(|reason| printer::line(escape_controls(reason)));
    match matter {
        Matter::Call { arguments, .. } => printer::json(arguments),
        Matter::Plan { id, writes } => {
            let plan = store.read(*id)?;
            let asked = plan.writes().iter().filter(|it| writes.binary_search(&it.number).is_ok());
            asked.for_each(plans::print_write);
            store.warning_of_repeats(&plan).inspect(|it| printer::line(format!("Warning: {it}")));
        }
        Matter::Packages(_) => {}
        Matter::Workflow(proposal) => printer::line(format!("{}\n{proposal}", proposal.headline())),
    }
    Ok(())
}

async fn confirm() -> Result<bool> {
    if !io::stdin().is_terminal() {
        return Err(Problem::new("there is no terminal to ask on").hint("add --yes to approve"));
    }
    prompt::agrees("Approve?").await
}
