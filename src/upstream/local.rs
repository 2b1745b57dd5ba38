//! A server that is a child process, speaking on its stdin and stdout.

mod cmd;
mod confined;
mod own_folders;
mod private_paths;
mod stderr_tail;

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{ChildStderr, Command};
use tokio::time::timeout;

use self::confined::Instance;
use self::own_folders::OwnFolders;
pub use self::own_folders::with_home;
use self::stderr_tail::{StderrTail, quoted};
use super::verbatim::VerbatimTransport;
use crate::base::files;
use crate::base::framing::{LineReader, LineWriter, Pool};
use crate::base::problem::{During, Problem, Result};
use crate::base::process::reaper::{CleanUpGuard, CleanUpTarget};
use crate::base::process::{self, ProcessGroup, Reaper};
use crate::base::secrets::Secrets;
use crate::base::settings::Settings;
use crate::base::sync::{self, Lock, Task};
use crate::config::discovery::{Confinement, Definition, Local};
use crate::os::{SYSTEM, System};

/// The shortest word of a server's command or environment that is hidden in quoted stderr. Hiding a
/// word such as `run` or `-y` would garble the error and protect nothing.
const SHORTEST_PRIVATE_WORD: usize = 6;
const LONGEST_STDERR_LINE: u64 = 4000;
/// How long to wait for a server's final output after it ends. A process's exit and the last of its
/// output arrive separately, in either order.
pub const FINAL_OUTPUT_WAIT: Duration = Duration::from_millis(200);

pub struct LocalServer {
    group: ProcessGroup,
    stdin: Task<io::Result<()>>,
    stderr: Task,
    last_stderr: Arc<Lock<StderrTail>>,
    /// The parts of the server's command and environment to hide when quoting its stderr, longest
    /// first.
    private_words: Vec<String>,
    /// Whether several users share the server. Its stderr may then be about any of them, so it is
    /// not quoted to code.
    is_shared: bool,
    /// What to tell of the server's confinement when it fails.
    confinement: Option<String>,
    temporary_folder: Option<(TempDir, CleanUpGuard)>,
}

/// A server that is ready to be started.
struct Prepared {
    command: Command,
    private_words: Vec<String>,
    temporary_folder: Option<TempDir>,
}

impl LocalServer {
    pub async fn spawn(
        Definition { name, launch, .. }: &Definition,
        local: &Local,
        settings: &Arc<Settings>,
        reaper: &Reaper,
        pool: Pool,
    ) -> Result<(Self, VerbatimTransport)> {
        let (server, entry, own_settings) = (name.clone(), local.clone(), settings.clone());
        let Prepared { mut command, private_words, temporary_folder } =
            sync::blocking(move || prepare(&server, entry, &own_settings)).await??;
        let temporary_folder = temporary_folder.map(|folder| {
            let clean_up = reaper.guard(CleanUpTarget::Directory(folder.path().into()));
            (folder, clean_up)
        });
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut group =
            ProcessGroup::spawn(&mut command, reaper, CleanUpTarget::Group).map_err(|error| {
                Problem::new(format!("its command cannot be run: {error}"))
                    .privately(format!("cannot run {}: {error}", local.command))
            })?;
        let child = &mut group.child;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            unreachable!("all three are piped");
        };
        let (writer, stdin) = LineWriter::spawn(stdin);
        let last_stderr = Arc::<Lock<_>>::default();
        let stderr = sync::spawn(log_stderr(
            format!("mcp:{name}"),
            stderr,
            last_stderr.clone(),
            Secrets::of(settings),
        ));
        let transport =
            VerbatimTransport::new(name, LineReader::new(Box::new(stdout), pool), writer);
        Ok((
            Self {
                group,
                stdin,
                stderr,
                last_stderr,
                private_words,
                is_shared: launch.sharing.is_shared,
                confinement: local.confinement.as_ref().map(Confinement::explanation),
                temporary_folder,
            },
            transport,
        ))
    }

    pub async fn exited(&mut self) {
        let _ = self.group.child.wait().await;
    }

    /// Builds an error that says how the server ended and quotes the end of its stderr. If the
    /// server is still running, `otherwise` is given as the cause.
    pub async fn explain(&mut self, otherwise: &str) -> Problem {
        let ended = async { tokio::join!(self.group.child.wait(), &mut self.stderr) };
        let _ = timeout(FINAL_OUTPUT_WAIT, ended).await;
        let status = self.group.child.try_wait().ok().flatten();
        let end = status.map_or(otherwise.to_owned(), |status| {
            format!("it {}", process::describe_status(status))
        });
        let last_stderr = self.last_stderr.lock();
        let gist = last_stderr.gist();
        let hide = |line: &&str| {
            self.private_words
                .iter()
                .fold(line.to_string(), |line, word| line.replace(word, "[hidden]"))
        };
        let hint = last_stderr.broken_npx_folder().map(|folder| {
            format!("if its download was cut short, the user can delete {folder} and try again")
        });
        let hint =
            hint.into_iter().chain(self.confinement.clone()).reduce(|it, more| it + "; " + &more);
        let public = gist.iter().filter(|_| !self.is_shared).map(hide);
        let problem = Problem::new(end.clone() + &quoted(public));
        Problem { hint, ..problem.privately(end + &quoted(gist.iter())) }
    }

    pub async fn stop(self) {
        drop(self.stdin);
        self.group.stop().await;
        if let Some(folder) = self.temporary_folder {
            let _ = sync::blocking(move || drop(folder)).await;
        }
    }
}

/// Finds a server's program and builds its command, with blocking file operations.
fn prepare(name: &str, mut local: Local, settings: &Settings) -> Result<Prepared> {
    let ours = &settings.environment;
    if SYSTEM == System::Windows {
        cmd::leave_out(&mut local, ours);
    }
    let mut confined = None;
    if let Some(rules) = local.confinement.take() {
        let own = OwnFolders::create(name, settings)?;
        own.adapt(&mut local, &rules, ours);
        confined = Some((rules, own));
    }
    let (environment, directory) = (local.environment(ours), local.directory(ours));
    let will_be_created =
        confined.as_ref().is_some_and(|(_, own)| directory.starts_with(&own.home));
    if !will_be_created && !directory.is_dir() {
        return Err(Problem::new(format!("its cwd, {}, is not a directory", directory.display())));
    }
    let search_path = environment.get("PATH").copied().unwrap_or(ours.search_path());
    let program = locate(&local.command, &directory, search_path)?;
    let private_words = private_words(&local, &program, search_path);
    let Some((rules, own)) = confined else {
        let mut command = Command::new(program);
        command.args(&local.args).env_clear().envs(environment).current_dir(directory);
        return Ok(Prepared { command, private_words, temporary_folder: None });
    };
    let instance = Instance { local: &local, rules: &rules, own: &own, settings };
    let command = instance.program(program)?.command().during("cannot confine it")?;
    Ok(Prepared { command, private_words, temporary_folder: Some(own.temporary) })
}

fn private_words(local: &Local, program: &Path, search_path: &str) -> Vec<String> {
    let values = local.args.iter().filter_map(|argument| Some(argument.split_once('=')?.1));
    let words = local.args.iter().chain(local.env.values().flatten()).map(String::as_str);
    let words = words.chain(values).chain([&*local.command, search_path]).chain(program.to_str());
    let mut words: Vec<_> =
        words.filter(|word| word.len() >= SHORTEST_PRIVATE_WORD).map(str::to_owned).collect();
    words.sort_by_key(|word| std::cmp::Reverse(word.len()));
    words
}

fn locate(command: &str, directory: &Path, search_path: &str) -> Result<PathBuf> {
    let is_path = command.contains(std::path::is_separator);
    let path = if is_path { directory.join(command) } else { command.into() };
    files::find_program(&path, search_path).ok_or_else(|| {
        let hint = if command.contains(' ') {
            "put only the program in \"command\", and its arguments in \"args\""
        } else {
            "give the command's full path, or set PATH in the server's \"env\": desktop apps pass a very short one"
        };
        let cause = if is_path {
            format!("{} is not an executable file", path.display())
        } else {
            format!("the command `{command}` was not found in PATH={search_path}")
        };
        Problem::new("its command was not found").privately(cause).hint(hint)
    })
}

async fn log_stderr(
    context: String,
    stderr: ChildStderr,
    stderr_tail: Arc<Lock<StderrTail>>,
    secrets: Secrets,
) {
    let mut stderr = BufReader::new(stderr);
    let mut bytes = Vec::new();
    loop {
        let mut limited = (&mut stderr).take(LONGEST_STDERR_LINE);
        let Ok(1..) = limited.read_until(b'\n', &mut bytes).await else { return };
        let line = String::from_utf8_lossy(bytes.trim_ascii_end());
        if !line.is_empty() {
            tracing::info!(context, "{line}");
            stderr_tail.lock().push(&secrets.redact(&line));
        }
        bytes.clear();
        tokio::task::consume_budget().await;
    }
}
