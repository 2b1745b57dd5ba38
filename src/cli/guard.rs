//! `mcp-bridge guard`.

use std::process::ExitCode;

use super::printer;
use crate::base::problem::Result;
use crate::base::settings::Settings;
use crate::base::text;
use crate::consent::guard::{Holder, LabelStore};
use crate::run::Storage;

#[derive(clap::Args)]
pub struct Arguments {
    /// Trust all that is in /projects now, with its memories and saved tools
    #[arg(long)]
    clear: bool,
}

pub fn run(arguments: &Arguments, settings: &Settings) -> Result<ExitCode> {
    let store = LabelStore(Storage::new(settings).database);
    if arguments.clear {
        store.clear(&Holder::Projects)?;
    }
    let label = store.read(&Holder::Projects)?;
    if label.is_nothing() {
        printer::line("/projects counts as your own.");
    } else {
        printer::line(format!("/projects may hold {}.", text::escape_controls(&label.to_string())));
        printer::remark(format!(
            "Once you have checked {}, `mcp-bridge guard --clear` makes it count as your own.",
            settings.paths.projects_dir().display()
        ));
    }
    Ok(ExitCode::SUCCESS)
}
