//! The commands that make a new version of a workflow: `add`, `allow` and `restore`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use crate::base::problem::{Problem, Result};
use crate::base::request::Origin;
use crate::base::settings::Settings;
use crate::bridge::Lifetime;
use crate::cli::progress::StepDisplay;
use crate::cli::{Format, exec, printer, prompt, with_bridge};
use crate::files::packages::from_the_user;
use crate::os;
use crate::run::workflow::Inspection;
use crate::tenant::{Tenant, diagnosis};
use crate::workflows::{Access, Definition, Proposal, Workflow, check_name, normalize_source};

#[derive(clap::Args)]
pub struct AddArguments {
    name: String,
    /// A Python file, or - for stdin
    file: PathBuf,
    /// The tools that it may call [default: those of its last version]
    #[arg(long = "allow", value_name = "SERVER/TOOL", num_args = 1..)]
    tools: Vec<String>,
    #[command(flatten)]
    options: Options,
    /// Also offer it to MCP clients as a tool of its own
    #[arg(long)]
    publish: bool,
}

#[derive(clap::Args)]
pub struct AllowArguments {
    name: String,
    #[arg(value_name = "SERVER/TOOL")]
    tools: Vec<String>,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct RestoreArguments {
    name: String,
    version: u32,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

#[derive(clap::Args)]
struct Options {
    /// A granted folder that it may read; repeatable
    #[arg(long = "folder", value_name = "PATH")]
    folders: Vec<String>,
    /// A granted folder that it may also change; repeatable
    #[arg(long = "write-folder", value_name = "PATH")]
    write_folders: Vec<String>,
    /// A package to install for it, such as pandas or 'pandas>=2'; repeatable
    #[arg(long = "package", value_name = "PACKAGE")]
    packages: Vec<String>,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

impl Options {
    /// Returns the access that the command line names.
    async fn access(
        &self,
        tools: &[String],
        inspection: &Inspection,
        tenant: &Tenant,
        origin: &Origin,
    ) -> Result<Access> {
        let (mut access, environment) = (Access::default(), &tenant.settings().environment);
        for path in tools {
            access.allow(tenant.drafter(origin).tools_named(path).await?);
        }
        for (paths, write) in [(&self.folders, false), (&self.write_folders, true)] {
            for path in paths.iter().map(|path| environment.absolute(path)) {
                let path = os::paths::real(&path).unwrap_or(path);
                tenant.grants().check_covers(&path, write)?;
                access.folders.insert(path, write);
            }
        }
        for package in &self.packages {
            access.packages.insert(inspection.pinned(&from_the_user(package, environment)?));
        }
        Ok(access)
    }
}

pub async fn add(given: AddArguments, format: &Format, settings: Settings) -> Result<ExitCode> {
    let AddArguments { name, file, tools, options, publish } = given;
    check_name(&name)?;
    let source = normalize_source(&exec::read_code(Some(file.clone()))?)?;
    with_bridge(settings, Lifetime::Listing, async |_, tenant| {
        let (store, display) = (&tenant.storage().workflows, StepDisplay::new());
        let (current, origin) = (store.get(&name)?, display.origin());
        let inspection = tenant.drafter(&origin).inspect(&source).await;
        let inspection = inspection.map_err(|problem| problem.during(file.display()))?;
        let mut access = options.access(&tools, &inspection, &tenant, &origin).await?;
        let earlier = current.as_ref().map(Workflow::access).cloned().unwrap_or_default();
        if access.tools.is_empty() {
            access.tools = earlier.tools;
        }
        if access.folders.is_empty() {
            access.folders = earlier.folders;
        }
        if access.packages.is_empty() {
            access.packages = inspection.requirements(|_| true);
            access.require(earlier.packages);
        }
        let gaps = gaps(&source, &inspection, &access, &tenant, &origin).await;
        drop(display);
        for (what, option) in gaps {
            printer::remark(format!(
                "warning: the code names {what}, which it may not use\n\
                 hint: mcp-bridge workflow allow {name} {option}"
            ));
        }
        let definition =
            Definition { source, signature: inspection.signature, access, shared_by: None };
        let mut workflow = approve(&name, definition, current, options.yes, &tenant).await?;
        if publish {
            workflow = store.set_published(&name, true)?;
        }
        report(&workflow, format, &tenant)
    })
    .await
}

/// Returns each tool and granted folder that the source names and `access` lacks, with the
/// arguments of `workflow allow` that add it.
async fn gaps(
    source: &str,
    inspection: &Inspection,
    access: &Access,
    tenant: &Tenant,
    origin: &Origin,
) -> Vec<(String, String)> {
    let (mut gaps, quoted) =
        (Vec::new(), |text: &str| shlex::try_quote(text).unwrap_or_default().into_owned());
    for path in &inspection.tools {
        let named = tenant.drafter(origin).tools_named(path).await.unwrap_or_default();
        if named.first().is_none_or(|it| access.tool(&it.server, &it.tool).is_none()) {
            gaps.push((path.clone(), quoted(path)));
        }
    }
    for grant in tenant.grants().usable() {
        let path = os::paths::in_sandbox(&grant.path);
        if source.contains(&*path) && !access.folders.keys().any(|it| grant.path.starts_with(it)) {
            gaps.push((
                path.to_string(),
                format!("--folder {}", quoted(&grant.path.to_string_lossy())),
            ));
        }
    }
    gaps
}

pub async fn allow(given: AllowArguments, format: &Format, settings: Settings) -> Result<ExitCode> {
    let AllowArguments { name, tools, options } = given;
    with_bridge(settings, Lifetime::Listing, async |_, tenant| {
        let (current, display) = (tenant.storage().workflows.find(&name)?, StepDisplay::new());
        let (mut definition, origin) = (current.version.definition.clone(), display.origin());
        let inspection = tenant.drafter(&origin).inspect(&definition.source).await?;
        let Access { tools, folders, packages } =
            options.access(&tools, &inspection, &tenant, &origin).await?;
        drop(display);
        definition.access.allow(tools);
        for (path, write) in folders {
            *definition.access.folders.entry(path).or_default() |= write;
        }
        definition.access.require(packages);
        // The command line names all that changes, so it is approval enough where nobody can be asked.
        let is_approved = options.yes || !io::stdin().is_terminal();
        report(
            &approve(&name, definition, Some(current), is_approved, &tenant).await?,
            format,
            &tenant,
        )
    })
    .await
}

pub async fn restore(
    given: RestoreArguments,
    format: &Format,
    settings: Settings,
) -> Result<ExitCode> {
    let RestoreArguments { name, version, yes } = given;
    with_bridge(settings, Lifetime::Listing, async |_, tenant| {
        let store = &tenant.storage().workflows;
        let current = store.find(&name)?;
        let definition = store.version(&current, version)?.definition;
        report(&approve(&name, definition, Some(current), yes, &tenant).await?, format, &tenant)
    })
    .await
}

/// Shows a definition and puts it into force. Without a terminal, the command itself approves a
/// new workflow, but replacing one takes `--yes`.
async fn approve(
    name: &str,
    definition: Definition,
    current: Option<Workflow>,
    is_approved: bool,
    tenant: &Tenant,
) -> Result<Workflow> {
    let proposal = Proposal::new(name, definition, current.as_ref());
    if let Some(current) = current.filter(|workflow| proposal.is_in_force(workflow)) {
        printer::remark("Nothing has changed.");
        return Ok(current);
    }
    printer::remark(format!("{}\n{proposal}", proposal.headline()));
    match (is_approved, io::stdin().is_terminal()) {
        (false, true) if !prompt::agrees("Approve?").await? => {
            Err(Problem::new("nothing was changed"))
        }
        (false, false) if proposal.previous.is_some() => {
            Err(Problem::new("there is no terminal to ask on")
                .hint("add --yes to approve the change"))
        }
        _ => tenant.storage().workflows.accept(&proposal),
    }
}

fn report(workflow: &Workflow, format: &Format, tenant: &Tenant) -> Result<ExitCode> {
    let Workflow { name, version, .. } = workflow;
    let row = workflow.to_json(tenant.storage().workflows.last_run(workflow)?.as_ref());
    format.print(&row, || {
        printer::line(format!("Workflow {name} is at version {}.", version.number))
    });
    for problem in diagnosis::workflows::obstacles(tenant, workflow) {
        printer::remark(format!("warning: {}", problem.for_the_user()));
    }
    Ok(ExitCode::SUCCESS)
}
