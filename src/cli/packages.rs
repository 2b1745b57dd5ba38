//! The `mcp-bridge packages` command.

use std::process::ExitCode;

use super::progress::StepDisplay;
use super::{Format, printer, with_bridge};
use crate::base::problem::Result;
use crate::base::process::Reaper;
use crate::base::request::random_id;
use crate::base::settings::Settings;
use crate::bridge::Lifetime;
use crate::files::packages::{Attempt, Package, Packages, project_name};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Install wheels, such as pandas or 'numpy>=2'
    Add {
        #[arg(required = true, value_name = "PACKAGE")]
        requirements: Vec<String>,
    },
    /// List what is installed
    List(Format),
    /// Remove packages that were added, and whatever only they needed
    Remove {
        #[arg(required = true, value_name = "PACKAGE")]
        names: Vec<String>,
    },
}

pub async fn run(action: Action, settings: Settings) -> Result<ExitCode> {
    with_bridge(settings, Lifetime::Listing, async |_, tenant| {
        // Start a sandbox, since only it can say which Python and platform the wheels must fit.
        let display = StepDisplay::new();
        let sandbox = tenant.sandbox(&display.origin()).await?;
        let (platform, copies) = (sandbox.greeting.platform.clone(), sandbox.copies.clone());
        drop((sandbox, display));
        let reaper = &Reaper::default();
        let packages = Packages { settings: tenant.settings(), platform: &platform, reaper };
        let listener = &|line: &str| printer::remark(line);
        match &action {
            Action::Add { requirements } => {
                let (id, names) = (random_id(), requirements.iter().map(|it| project_name(it)));
                let attempt = Attempt::new(tenant.audit(), &id, names);
                packages.add(requirements, listener).await?;
                attempt.succeeded(&packages.list());
            }
            Action::Remove { names } => packages.remove(names, listener).await?,
            Action::List(format) => {
                let installed = packages.list();
                format.print(&installed, || print(&installed));
                return Ok(ExitCode::SUCCESS);
            }
        }
        tenant.compile_packages(&packages, &copies, &StepDisplay::new().origin()).await;
        packages.tidy().await;
        print(&packages.list());
        Ok(ExitCode::SUCCESS)
    })
    .await
}

fn print(installed: &[Package]) {
    if installed.is_empty() {
        printer::line("No packages are installed. To add some: mcp-bridge packages add pandas");
    }
    let why = |package: &Package| if package.requested { "added" } else { "dependency" }.to_owned();
    printer::table(
        ["PACKAGE", "VERSION", "WHY"],
        installed
            .iter()
            .map(|package| [package.name.clone(), package.version.clone(), why(package)]),
    );
}
