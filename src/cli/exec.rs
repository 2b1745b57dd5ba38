//! The `mcp-bridge exec` command.

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::{Map, json};

use super::progress::StepDisplay;
use super::{printer, prompt, with_bridge};
use crate::base::limits::CODE_BYTES;
use crate::base::problem::{During, Problem, Result};
use crate::base::request::image::Image;
use crate::base::request::outcome::{Outcome, Status};
use crate::base::settings::Settings;
use crate::bridge::Lifetime;
use crate::mcp::arguments;
use crate::messages::session::Script;
use crate::tenant::{Requester, RunEvent, RunHandle, Tenant};

/// The exit code after a timeout, which is the one that `timeout(1)` uses.
const EXIT_TIMEOUT: u8 = 124;
const EXIT_USAGE: u8 = 2;

#[derive(clap::Args)]
pub struct Arguments {
    /// A Python file, or - for stdin
    file: Option<PathBuf>,
    /// The code itself
    #[arg(short = 'c', value_name = "CODE", conflicts_with = "file", allow_hyphen_values = true)]
    code: Option<String>,
    /// Start this server first and allow only those named; repeatable
    #[arg(long = "server", value_name = "NAME")]
    servers: Vec<String>,
    /// Seconds before the code is stopped
    #[arg(long, value_name = "N")]
    timeout: Option<String>,
    /// Where to save what the code displays [default: a new temporary directory]
    #[arg(long, value_name = "DIR")]
    images: Option<PathBuf>,
}

pub async fn run(given: Arguments, settings: Settings) -> Result<ExitCode> {
    let code = given.code.map_or_else(|| read_code(given.file), Ok)?;
    let fields = [
        ("code", json!(code)),
        ("servers", json!(given.servers)),
        ("timeout", json!(given.timeout)),
    ];
    let script = arguments::parse(
        Map::from_iter(fields.map(|(name, value)| (name.to_owned(), value))),
        &settings,
    );
    with_bridge(settings, Lifetime::OneRun, async |_, tenant| {
        let outcome = execute(&tenant, script).await;
        report(&outcome, "--timeout sets how long the code may run");
        save_images(&outcome.images, given.images).during("cannot save the images")?;
        Ok(exit_code(&outcome))
    })
    .await
}

pub async fn execute(tenant: &Tenant, script: Result<Script>) -> Outcome {
    let name = "mcp-bridge exec".to_owned();
    let client = Requester { name, is_at_a_terminal: true, ..Requester::default() };
    follow(tenant.submit(script, &client).await).await
}

/// Waits for a run's end, showing its slow steps and asking its questions at the terminal.
pub async fn follow(mut run: RunHandle) -> Outcome {
    let mut display = StepDisplay::new();
    loop {
        match run.next().await {
            RunEvent::Progress(step) => display.show(&step),
            RunEvent::Question(question) => {
                drop(display);
                let _ = crate::base::sync::blocking(|| prompt::ask(question)).await;
                display = StepDisplay::new();
            }
            RunEvent::Finished(outcome) => return outcome,
        }
    }
}

pub fn read_code(file: Option<PathBuf>) -> Result<String> {
    if file.is_none() && io::stdin().is_terminal() {
        return Err(Problem::new("there is no code to run")
            .hint("give a file, - for stdin, or -c 'print(1)'"));
    }
    let (name, source): (_, io::Result<Box<dyn Read>>) = match file.filter(|file| file != "-") {
        Some(path) => {
            (path.display().to_string(), std::fs::File::open(path).map(|file| Box::new(file) as _))
        }
        None => ("stdin".to_owned(), Ok(Box::new(io::stdin()))),
    };
    let mut bytes = Vec::new();
    // Read past the code limit, even in UTF-16, so that too long a file gets the usual error.
    let reading =
        source.and_then(|source| source.take(2 * CODE_BYTES as u64 + 8).read_to_end(&mut bytes));
    reading.during(format_args!("cannot read {name}")).map_err(|problem| {
        problem.hint("give a Python file's path, or the code itself after -c")
    })?;
    crate::base::text::decode(&bytes)
        .ok_or_else(|| Problem::new(format!("{name} is not text")).hint("save it as UTF-8"))
}

pub fn report(outcome: &Outcome, hint_on_timeout: &str) {
    printer::relay(io::stdout(), &outcome.printed.stdout);
    printer::relay(io::stderr(), &outcome.printed.stderr);
    if let Some(problem) = outcome.explanation() {
        let usual_hint = match outcome.status {
            Status::Timeout => Some(hint_on_timeout),
            Status::ValidationError => Some("`mcp-bridge exec --help` lists the arguments"),
            Status::Success | Status::Running | Status::Error => None,
        };
        printer::error(&Problem {
            hint: problem.hint.or(usual_hint.map(str::to_owned)),
            ..problem
        });
    }
    outcome.remarks().iter().for_each(printer::remark);
}

pub fn exit_code(outcome: &Outcome) -> ExitCode {
    match outcome.status {
        Status::Success | Status::Running => ExitCode::SUCCESS,
        Status::Timeout => EXIT_TIMEOUT.into(),
        Status::ValidationError => EXIT_USAGE.into(),
        Status::Error => outcome.exit_code.map_or(1, |code| code as u8).max(1).into(),
    }
}

pub fn save_images(images: &[Image], directory: Option<PathBuf>) -> io::Result<()> {
    if images.is_empty() {
        return Ok(());
    }
    let directory = directory
        .map_or_else(|| crate::base::files::private_temp_dir().map(tempfile::TempDir::keep), Ok)?;
    std::fs::create_dir_all(&directory)?;
    for (number, image) in (1..).zip(images) {
        let path = directory.join(format!("image-{number}.{}", image.format));
        std::fs::write(&path, &image.bytes)?;
        printer::remark(format!("image: {}", path.display()));
    }
    Ok(())
}
