//! The `mcp-bridge search-model` command, and the offer to download a model during `install`.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use super::progress::StepDisplay;
use super::{printer, prompt};
use crate::base::problem::Result;
use crate::base::settings::Settings;
use crate::catalog::embedding::{DEFAULT_MODEL, DEFAULT_MODEL_SIZE, Installation};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Download a model from Hugging Face, or copy one from a folder
    Add {
        #[arg(value_name = "REPO|FOLDER", default_value = DEFAULT_MODEL)]
        source: String,
    },
    /// Remove the model and its vectors, so that search goes by words alone
    Remove,
}

pub async fn run(action: Action, settings: &Settings) -> Result<ExitCode> {
    match action {
        Action::Add { source } => add(&source, settings).await?,
        Action::Remove if Installation::new(&settings.paths).remove()? => {
            printer::line("Removed the search model. Search now goes by words alone.");
        }
        Action::Remove => printer::line("There is no search model to remove."),
    }
    Ok(ExitCode::SUCCESS)
}

async fn add(source: &str, settings: &Settings) -> Result<()> {
    let (installation, display) = (Installation::new(&settings.paths), StepDisplay::new());
    let added = installation.add(source, &settings.environment, |step| display.show(step)).await?;
    drop(display);
    printer::line(format!(
        "Added {}. The next search has it read your tools; after that, search goes by meaning too.",
        added.source
    ));
    Ok(())
}

/// Offers to download the search model, if there is a terminal to ask on. A failed download does
/// not fail the command that made the offer.
pub async fn offer(settings: &Settings) {
    let has_terminal = io::stdin().is_terminal() && io::stderr().is_terminal();
    if !has_terminal || Installation::new(&settings.paths).manifest() != Ok(None) {
        return;
    }
    printer::remark("With a small model on this machine, search also finds tools by meaning.");
    let question = format!("Download {DEFAULT_MODEL} ({DEFAULT_MODEL_SIZE}) from Hugging Face?");
    let is_wanted = prompt::agrees(&question).await.unwrap_or(false);
    if !is_wanted || add(DEFAULT_MODEL, settings).await.inspect_err(printer::error).is_err() {
        printer::remark("To add it later: mcp-bridge search-model add");
    }
}
