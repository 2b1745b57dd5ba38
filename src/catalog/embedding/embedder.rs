//! The bridge's client for the embedding process, which starts with a search and ends when idle.
//! The search model and its vectors stay in that process.

use std::process::Stdio;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::bert::from_bytes;
use super::installation::{Installation, Manifest};
use super::protocol::{self, Lengths, Reply, Request, Setup};
use super::vectors::{Key, MOST_VECTORS};
use super::worker;
use crate::base::backoff::Backoff;
use crate::base::problem::{During, Problem, Result};
use crate::base::settings::Settings;
use crate::base::sync::{self, Lock, Task};
use crate::base::text;
use crate::os::process::helper_command;

/// How long a search waits for the model before it ranks by keywords alone. It is enough to start
/// the process and load the model.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long a command waits, in all, for missing vectors. Unlike a bridge, a command has no later
/// search that could use them.
const COMMAND_PATIENCE: Duration = Duration::from_secs(5);
const COMMAND_POLL: Duration = Duration::from_millis(50);
/// An embedding process that does not answer for this long is replaced.
const HUNG_AFTER: Duration = Duration::from_secs(30);
const RETRY_UNUSABLE_AFTER: Duration = Duration::from_secs(60);
const MOST_WAITING: usize = 64;
const TEXTS_AT_ONCE: usize = 500;

/// The texts that queries are compared with. Both methods may be slow, so they run on the blocking
/// pool.
pub trait Corpus: Send + Sync {
    fn keys(&self) -> &[Key];
    fn text(&self, place: usize) -> String;
}

pub struct Embedder {
    installation: Installation,
    idle_timeout: Option<Duration>,
    /// For a command, the time at which it stops waiting for vectors. It is `None` in a bridge.
    command_deadline: Option<OnceLock<Instant>>,
    model_task: Lock<Option<ModelTask>>,
}

/// A handle to the task that manages one model's process. Dropping it ends the task and the
/// process.
struct ModelTask {
    manifest: Manifest,
    questions: mpsc::Sender<Question>,
    _task: Task,
}

struct Question {
    query: String,
    corpus: Arc<dyn Corpus>,
    reply: oneshot::Sender<Result<Answer>>,
}

enum Answer {
    Similarities(Vec<f32>),
    Pending(usize),
}

impl Embedder {
    /// Creates the embedder. No process starts and no file is read until the first search.
    pub fn new(settings: &Settings, is_long_lived: bool) -> Self {
        Self {
            installation: Installation::new(&settings.paths),
            idle_timeout: settings.search_model_idle_timeout,
            command_deadline: (!is_long_lived).then(OnceLock::new),
            model_task: Lock::default(),
        }
    }

    /// Returns the similarity of `query` to each text, from -1 to 1, or `None` if no search model
    /// is installed. An error says why the model cannot answer now.
    pub async fn compare(&self, query: &str, corpus: Arc<dyn Corpus>) -> Result<Option<Vec<f32>>> {
        let Some(questions) = self.model_task().await? else { return Ok(None) };
        let now = Instant::now();
        let wait_for_vectors_until = self
            .command_deadline
            .as_ref()
            .map_or(now, |it| *it.get_or_init(|| now + COMMAND_PATIENCE));
        loop {
            let (reply, answer) = oneshot::channel();
            let question = Question { query: query.to_owned(), corpus: corpus.clone(), reply };
            // If the queue is full, the question is dropped, which ends the wait for its answer.
            drop(questions.try_send(question));
            let deadline = wait_for_vectors_until.max(Instant::now() + PATIENCE);
            let answer = timeout_at(deadline, answer).await.ok().and_then(Result::ok);
            match answer
                .ok_or_else(|| Problem::new("the search model did not answer in time"))??
            {
                Answer::Similarities(similarities) => return Ok(Some(similarities)),
                Answer::Pending(_) if Instant::now() < wait_for_vectors_until => {
                    sleep(COMMAND_POLL).await;
                }
                Answer::Pending(count) => {
                    let tools = text::counted(count, "tool");
                    let problem = Problem::new(format!("the search model has yet to read {tools}"));
                    return Err(problem.hint("search again: it goes on where it stopped"));
                }
            }
        }
    }

    /// Returns the queue of the task for the installed model, starting the task if needed. It
    /// rereads the manifest each time, so `search-model add` and `remove` take effect at once.
    async fn model_task(&self) -> Result<Option<mpsc::Sender<Question>>> {
        let installation = self.installation.clone();
        let manifest = sync::blocking(move || installation.manifest()).await?;
        let mut model_task = self.model_task.lock();
        let current = manifest.as_ref().ok().and_then(Option::as_ref);
        model_task.take_if(|model_task| {
            Some(&model_task.manifest) != current || model_task.questions.is_closed()
        });
        let Some(manifest) = manifest? else { return Ok(None) };
        let model_task = model_task.get_or_insert_with(|| {
            let (questions, asked) = mpsc::channel(MOST_WAITING);
            let setup =
                Setup { installation: self.installation.clone(), manifest: manifest.clone() };
            ModelTask {
                manifest,
                questions,
                _task: sync::spawn(answer_questions(setup, asked, self.idle_timeout)),
            }
        });
        Ok(Some(model_task.questions.clone()))
    }
}

/// Answers questions, starting an embedding process whenever none is running. For a while after a
/// failure, it answers with that failure instead.
async fn answer_questions(
    setup: Setup,
    mut asked: mpsc::Receiver<Question>,
    idle_timeout: Option<Duration>,
) {
    let mut backoff = Backoff::default();
    let mut failure: Option<(Problem, Instant)> = None;
    while let Some(question) = asked.recv().await {
        if let Some((problem, _)) = failure.as_ref().filter(|(_, until)| Instant::now() < *until) {
            let _ = question.reply.send(Err(problem.clone()));
            continue;
        }
        let (began, mut current) = (Instant::now(), Some(question));
        let (problem, pause) = match serve(&setup, &mut current, &mut asked, idle_timeout).await {
            Ok(()) => continue,
            Err(Failure::Model(problem)) => (problem, RETRY_UNUSABLE_AFTER),
            Err(Failure::Process(problem)) => {
                (problem.during("the search model's process failed"), backoff.fail(began.elapsed()))
            }
        };
        if failure.as_ref().is_none_or(|(earlier, _)| *earlier != problem) {
            tracing::warn!("Searching by words alone: {problem}");
        }
        if let Some(question) = current {
            let _ = question.reply.send(Err(problem.clone()));
        }
        failure = Some((problem, Instant::now() + pause));
    }
}

/// Starts one embedding process and passes it questions until it is idle. On a failure, the
/// unanswered question is left in `current`.
async fn serve(
    setup: &Setup,
    current: &mut Option<Question>,
    asked: &mut mpsc::Receiver<Question>,
    idle_timeout: Option<Duration>,
) -> Result<(), Failure> {
    let mut process = Process::start(setup).await?;
    loop {
        if let Some(Question { query, corpus, .. }) = current {
            let corpus = corpus.clone();
            let (answer, unknown) = process.compare(query, &corpus).await?;
            current.take().map(|question| question.reply.send(answer));
            process.embed(&corpus, &unknown).await?;
        }
        match timeout(idle_timeout.unwrap_or(Duration::MAX), asked.recv()).await {
            Ok(Some(question)) => *current = Some(question).filter(|it| !it.reply.is_closed()),
            Err(_) if process.is_busy().await? => {}
            Ok(None) | Err(_) => break,
        }
    }
    let _ = process.child.kill().await;
    Ok(())
}

enum Failure {
    Model(Problem),
    Process(Problem),
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::Process(problem)
    }
}

struct Process {
    child: Child,
    stdin: ChildStdin,
    stdout: ChildStdout,
}

impl Process {
    async fn start(setup: &Setup) -> Result<Self> {
        let spawned = helper_command(worker::ROLE).and_then(|mut command| {
            command.args([&setup.installation.folder, &setup.installation.vectors_dir]);
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()
        });
        let mut child = spawned.during("cannot start it")?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (mut stdin, stdout) = pipes.ok_or_else(|| Problem::new("it has no pipes"))?;
        stdin.write_all(&protocol::frame(&setup.manifest, &[])).await.during("it ended")?;
        Ok(Self { child, stdin, stdout })
    }

    /// Asks the process to compare `query` with the corpus. Returns its answer, and the indices of
    /// the texts that the process still needs to be sent.
    async fn compare(
        &mut self,
        query: &str,
        corpus: &Arc<dyn Corpus>,
    ) -> Result<(Result<Answer>, Vec<usize>), Failure> {
        let shared = corpus.clone();
        let count = sync::blocking(move || shared.keys().len()).await?;
        if count > MOST_VECTORS {
            let cause = format!("the search model takes at most {MOST_VECTORS} tools");
            return Ok((Err(Problem::new(cause)), Vec::new()));
        }
        let keys = Vec::from_iter(corpus.keys().iter().map(|key| key.0));
        let request = Request::Compare { query: query.to_owned() };
        Ok(match self.exchange(&request, keys.as_flattened()).await? {
            (Reply::NotReady { pending, unknown }, _) => (Ok(Answer::Pending(pending)), unknown),
            (_, body) => (Ok(Answer::Similarities(from_bytes(&body))), Vec::new()),
        })
    }

    async fn embed(&mut self, corpus: &Arc<dyn Corpus>, places: &[usize]) -> Result<(), Failure> {
        for places in places.chunks(TEXTS_AT_ONCE) {
            let (places, corpus) = (places.to_vec(), corpus.clone());
            let texts = move || places.into_iter().map(|place| corpus.text(place)).collect();
            self.exchange(&Request::Embed { texts: sync::blocking(texts).await? }, &[]).await?;
        }
        Ok(())
    }

    async fn is_busy(&mut self) -> Result<bool, Failure> {
        let (reply, _) = self.exchange(&Request::Status, &[]).await?;
        Ok(matches!(reply, Reply::Status { is_busy: true }))
    }

    async fn exchange(
        &mut self,
        request: &Request,
        body: &[u8],
    ) -> Result<(Reply, Vec<u8>), Failure> {
        let exchange = async {
            self.stdin.write_all(&protocol::frame(request, body)).await?;
            let mut lengths = Lengths::default();
            self.stdout.read_exact(&mut lengths).await?;
            let (mut head, mut body) = protocol::buffers(lengths);
            self.stdout.read_exact(&mut head).await?;
            self.stdout.read_exact(&mut body).await?;
            std::io::Result::Ok((serde_json::from_slice(&head)?, body))
        };
        match timeout(HUNG_AFTER, exchange).await.during("it hangs")?.during("it ended")? {
            (Reply::Unusable(problem), _) => Err(Failure::Model(problem)),
            replied => Ok(replied),
        }
    }
}
