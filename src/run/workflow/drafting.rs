//! Works out what goes into a workflow's definition: its signature, and its tools by their real
//! names.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Deserialize;

use crate::base::problem::{During, Problem, Result};
use crate::base::request::Origin;
use crate::base::text;
use crate::catalog::servers::Server;
use crate::consent::policy::{Pattern, Subject};
use crate::files::packages::{Packages, Pin, project_name};
use crate::messages::upstream::Purpose;
use crate::run::Runner;
use crate::sandbox::frames::{GuestFrame, HostFrame, RunOrder, WorkflowOrder};
use crate::upstream::tools::Tool;
use crate::workflows::{AllowedTool, Signature};

const INSPECTION_DEADLINE: Duration = Duration::from_secs(120);
const RESOURCE_METHODS: [&str; 3] =
    ["resources/list", "resources/templates/list", "resources/read"];

/// What a sandbox has found in a workflow's source, without running it.
#[derive(Deserialize)]
pub struct Inspection {
    pub signature: Signature,
    /// The tools that the source names, as `SERVER/TOOL` in its own spelling.
    pub tools: BTreeSet<String>,
    /// Whether it also calls tools in a way that only running it would reveal.
    pub has_other_calls: bool,
    /// The names of the packages that it imports.
    packages: Vec<String>,
    /// The user's installed packages, by name.
    #[serde(skip)]
    installed: BTreeMap<String, Pin>,
}

impl Inspection {
    /// Returns the installed packages that the source imports, at their present versions. Those
    /// may load others, as pandas loads openpyxl, so they bring along each package that the user
    /// has added and that `may_be_needed`.
    pub fn requirements(&self, may_be_needed: impl Fn(&str) -> bool) -> BTreeSet<String> {
        let is_imported = |name: &String| self.packages.iter().any(|it| project_name(it) == *name);
        let uses_any = self.installed.keys().any(is_imported);
        let needed = self.installed.iter().filter(|(name, pin)| {
            is_imported(name) || (uses_any && pin.is_requested && may_be_needed(name))
        });
        needed.map(|(_, pin)| pin.requirement.clone()).collect()
    }

    /// Turns the bare name of an installed package into a requirement for its present version.
    pub fn pinned(&self, requirement: &str) -> String {
        let pin = self.installed.get(&requirement.to_lowercase().replace(['_', '.'], "-"));
        pin.map_or(requirement, |pin| &pin.requirement).to_owned()
    }
}

/// The only request that a sandbox makes while it inspects.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum InspectionReport {
    WorkflowResult { value: Result<Inspection> },
}

pub struct Drafter<'a> {
    pub runner: &'a Runner,
    pub origin: &'a Origin,
}

impl Drafter<'_> {
    /// Reads the source in a new sandbox, in which no code of a session's has run.
    pub async fn inspect(&self, source: &str) -> Result<Inspection> {
        let sandbox = self.runner.acquire_sandbox(self.origin).await?;
        let platform = &sandbox.greeting.platform;
        sandbox.copies.send(platform).await;
        let mut frames = sandbox.attach(1);
        let workflow = Some(WorkflowOrder::Inspect);
        let order = RunOrder { code: source, servers: None, grants: Vec::new(), workflow };
        sandbox.send(HostFrame::Run { number: 1, order }).await;
        let frame = tokio::select! {
            frame = frames.recv() => frame,
            _ = tokio::time::timeout(INSPECTION_DEADLINE, sandbox.process.wait()) => None,
        };
        sandbox.end().await;
        let Some(GuestFrame::Request { payload, .. }) = frame else {
            let stderr = sandbox.output.take().stderr;
            let stderr = text::last_chars(stderr.trim(), 500);
            return Err(Problem::new(format!("the sandbox could not read the source. {stderr}")));
        };
        let report = serde_json::from_slice(&payload?).during("the signature cannot be read")?;
        let InspectionReport::WorkflowResult { value } = report;
        let (settings, reaper) = (&self.runner.mounts().settings, &self.runner.sandboxes.reaper);
        Ok(Inspection {
            installed: Packages { settings, platform, reaper }.pins().await?,
            ..value?
        })
    }

    /// Returns the tools that `SERVER/TOOL` names today. The tool may be a glob.
    pub async fn tools_named(&self, path: &str) -> Result<Vec<AllowedTool>> {
        let server_list = self.runner.tools().server_list.borrow().clone();
        // A server's name may have slashes too, so the longest that fits counts.
        let mut splits = path.rmatch_indices('/').map(|(at, _)| (&path[..at], &path[at + 1..]));
        let known = splits.find(|(server, _)| server_list.find(server).is_ok());
        let (server, name) = known.or(path.split_once('/')).ok_or_else(|| {
            Problem::new(format!("{:?} is not SERVER/TOOL", text::shorten(path, 100))).hint(
                "`mcp-bridge tools` lists them; SERVER/* stands for all that a server has today",
            )
        })?;
        let server = server_list.find(server)?;
        if RESOURCE_METHODS.contains(&name) {
            return Ok(vec![self.describe(server.reading(name), true)]);
        }
        let tools = server.connect(self.origin, Purpose::Index).await?.tools;
        let describe = |tool: &Tool| self.describe(server.subject(tool), !tool.is_closed_world);
        match matching(&server, name, tools.all()) {
            matches if matches.is_empty() => Ok(vec![describe(server.find_tool(&tools, name)?)]),
            matches => Ok(matches.into_iter().map(describe).collect()),
        }
    }

    fn describe(&self, subject: Subject<'_>, is_open_world: bool) -> AllowedTool {
        let writes = !self.runner.tools().rules.borrow().is_read_only(subject);
        let (server, tool) = (subject.server.to_owned(), subject.tool.to_owned());
        AllowedTool {
            server,
            tool,
            writes,
            is_destructive: subject.claims_destructive,
            is_open_world,
        }
    }
}

fn matching<'t>(server: &Server, glob: &str, tools: &'t [Tool]) -> Vec<&'t Tool> {
    let Ok(pattern) = Pattern::try_from(format!("*/{glob}")) else { return Vec::new() };
    tools.iter().filter(|tool| pattern.matches(server.subject(tool))).collect()
}
