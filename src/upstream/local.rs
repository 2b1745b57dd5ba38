//! A server that is a child process, speaking on its stdin and stdout.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{ChildStderr, Command};
use tokio::time::timeout;

use super::verbatim::VerbatimTransport;
use crate::discovery::Local;
use crate::problem::{During, Problem, Result};
use crate::process::reaper::Charge;
use crate::process::{self, ProcessGroup, Reaper};
use crate::settings::Environment;
use crate::sync::{self, Lock, Task};
use crate::wire::{LineReader, LineWriter, Pool};
use crate::{files, text};

const KEPT_STDERR_LINES: usize = 10;
const LONGEST_STDERR_LINE: u64 = 4000;
/// A process's exit and the last of its output arrive separately, in either order.
pub const LAST_WORDS: Duration = Duration::from_millis(200);

pub struct LocalServer {
    group: ProcessGroup,
    stdin: Task<io::Result<()>>,
    stderr: Task,
    last_stderr: Arc<Lock<VecDeque<String>>>,
}

impl LocalServer {
    pub fn spawn(
        name: &str,
        local: &Local,
        ours: &Environment,
        reaper: &Reaper,
        pool: Pool,
    ) -> Result<(Self, VerbatimTransport)> {
        let environment = local.environment(ours);
        let directory = ours.working_dir.join(local.cwd.as_deref().unwrap_or(Path::new("")));
        let search_path = environment.get("PATH").copied().unwrap_or(ours.search_path());
        let mut command = Command::new(locate(&local.command, &directory, search_path)?);
        command.args(&local.args).env_clear().envs(environment).current_dir(directory);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut group = ProcessGroup::spawn(&mut command, reaper, Charge::Group)
            .during(format_args!("cannot run {}", local.command))?;
        let child = &mut group.child;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            unreachable!("all three are piped");
        };
        let (writer, stdin) = LineWriter::spawn(stdin);
        let last_stderr = Arc::<Lock<_>>::default();
        let stderr = sync::spawn(log_stderr(format!("mcp:{name}"), stderr, last_stderr.clone()));
        let transport =
            VerbatimTransport::new(name, LineReader::new(Box::new(stdout), pool), writer);
        Ok((Self { group, stdin, stderr, last_stderr }, transport))
    }

    pub async fn exited(&mut self) {
        let _ = self.group.child.wait().await;
    }

    /// Says how the server ended, or `otherwise` if it is still running, with its last words.
    pub async fn explain(&mut self, otherwise: &str) -> String {
        let ended = async { tokio::join!(self.group.child.wait(), &mut self.stderr) };
        let _ = timeout(LAST_WORDS, ended).await;
        let status = self.group.child.try_wait().ok().flatten();
        let mut explanation = status.map_or(otherwise.to_owned(), |status| {
            format!("it {}", process::describe_status(status))
        });
        let last_stderr = self.last_stderr.lock();
        if !last_stderr.is_empty() {
            explanation.push_str("; its stderr ended with:");
            explanation.extend(last_stderr.iter().map(|line| format!("\n  {line}")));
        }
        explanation
    }

    pub async fn stop(self) {
        drop(self.stdin);
        self.group.stop().await;
    }
}

fn locate(command: &str, directory: &Path, search_path: &str) -> Result<PathBuf> {
    if !directory.is_dir() {
        return Err(Problem::new(format!("its cwd, {}, is not a directory", directory.display())));
    }
    if command.contains('/') {
        let path = directory.join(command);
        let missing = || Problem::new(format!("{} is not an executable file", path.display()));
        return files::find_program(&path, "").ok_or_else(missing);
    }
    files::find_program(Path::new(command), search_path).ok_or_else(|| {
        let hint = if command.contains(' ') {
            "put only the program in \"command\", and its arguments in \"args\""
        } else {
            "give the command's full path, or set PATH in the server's \"env\": desktop apps pass a very short one"
        };
        Problem::new(format!("the command `{command}` was not found in PATH={search_path}")).hint(hint)
    })
}

async fn log_stderr(context: String, stderr: ChildStderr, last_lines: Arc<Lock<VecDeque<String>>>) {
    let mut stderr = BufReader::new(stderr);
    let mut bytes = Vec::new();
    while (&mut stderr)
        .take(LONGEST_STDERR_LINE)
        .read_until(b'\n', &mut bytes)
        .await
        .is_ok_and(|read| read > 0)
    {
        let line = String::from_utf8_lossy(bytes.trim_ascii_end());
        if !line.is_empty() {
            tracing::info!(context, "{line}");
            let mut last_lines = last_lines.lock();
            if last_lines.len() == KEPT_STDERR_LINES {
                last_lines.pop_front();
            }
            last_lines.push_back(
                text::shorten(&crate::telemetry::secrets::redact(&line), 300).into_owned(),
            );
        }
        bytes.clear();
        tokio::task::consume_budget().await;
    }
}
