//! Finds what keeps workflows from working: failures, changes of policy or servers, and the lack of
//! a scheduler.

use super::check::{Check, Verdict, check, ok};
use crate::base::problem::{Problem, Result};
use crate::base::text;
use crate::catalog::servers::ServerList;
use crate::config::discovery::Endpoint;
use crate::consent::policy::{Action, Rules};
use crate::tenant::Tenant;
use crate::workflows::{AllowedTool, Workflow};

/// Checks every workflow against the tools that are already known. It blocks on the database.
pub fn checks(tenant: &Tenant) -> Vec<Check> {
    try_checks(tenant).unwrap_or_else(|problem| vec![check("workflows", Verdict::Failed, problem)])
}

fn try_checks(tenant: &Tenant) -> Result<Vec<Check>> {
    let store = &tenant.storage().workflows;
    let workflows = store.all()?;
    if workflows.is_empty() {
        return Ok(Vec::new());
    }
    let scheduled = workflows.iter().filter(|workflow| workflow.due_at.is_some()).count();
    let count = text::counted(workflows.len(), "workflow");
    let mut checks = vec![ok("workflows", format!("{count}, {scheduled} on a schedule"))];
    let absence = store.scheduler.absence().filter(|_| scheduled > 0);
    checks.extend(absence.map(|problem| check("scheduler", Verdict::Warning, problem)));
    for workflow in &workflows {
        let failure = store.standing_failure(workflow)?.map(|run| {
            let (time, error) = (text::time(run.started_at), run.error().unwrap_or_default());
            Problem::new(format!("its run at {time} failed: {error}"))
                .hint(format!("`mcp-bridge workflow history {}` has more", workflow.name))
        });
        let problems = failure.into_iter().chain(obstacles(tenant, workflow));
        let subject = format!("workflow {}", workflow.name);
        checks.extend(problems.map(|problem| check(&subject, Verdict::Warning, problem)));
    }
    Ok(checks)
}

/// Returns the reasons for which a workflow would fail if it ran now. It blocks on the database.
pub fn obstacles(tenant: &Tenant, workflow: &Workflow) -> Vec<Problem> {
    let (store, access) = (&tenant.storage().workflows, workflow.access());
    let (server_list, rules, grants) = (tenant.server_list(), tenant.rules(), tenant.grants());
    let tools = access.tools.iter().map(|tool| {
        let checked = check_tool(tool, &workflow.name, &server_list, &rules);
        checked.map_err(|problem| problem.during(format_args!("it cannot call {}", tool.path())))
    });
    let folders = access.folders.iter().map(|(path, write)| grants.check_covers(path, *write));
    let others =
        [store.check_schedule(workflow), store.shares.check_still_shared(workflow, &rules.groups)];
    tools.chain(folders).chain(others).filter_map(Result::err).collect()
}

fn check_tool(
    allowed: &AllowedTool,
    workflow: &str,
    servers: &ServerList,
    rules: &Rules,
) -> Result<()> {
    let server = servers.find(&allowed.server).map_err(|problem| {
        problem.hint("`mcp-bridge servers` shows which servers are found from this directory")
    })?;
    if let Endpoint::Unusable(problem) = &server.definition().launch.endpoint {
        return Err(problem.clone());
    }
    let tools = server.tools();
    let subject = match tools.as_ref().filter(|_| !allowed.tool.starts_with("resources/")) {
        Some(tools) => server.subject(server.find_tool(tools, &allowed.tool)?),
        None => crate::consent::policy::Subject {
            claims_read_only: !allowed.writes,
            ..server.reading(&allowed.tool)
        },
    };
    let decision = rules.decide(subject);
    if decision.action == Action::Deny {
        return Err(Problem::new(format!("the policy denies it (rule: {})", decision.rule))
            .hint("change that rule, or the workflow"));
    }
    if !allowed.writes && !rules.is_read_only(subject) {
        return Err(Problem::new("it was approved as read-only, and no longer is").hint(format!(
            "approve it again with `mcp-bridge workflow allow {workflow} {}`",
            allowed.path()
        )));
    }
    Ok(())
}
