//! What programs and stored files of each release rely on.
//!
//! A release's folder in `tests/fixtures/released` has a home directory that its binary filled,
//! and lists of named scenarios. Each scenario is a list of [`Step`]s, taken in a copy of that home.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{Client, Daemon, Era, Finished, Home, PYTHON, choose, repository, succeed};

/// In what is expected, it stands for any text, or as a list's last item for any other items.
const MORE: &str = "…";

/// Gives a function's parameters of today, less the optional ones that came after `released`.
const PARAMETERS: &str = "
def parameters(function, released):
    import inspect
    names = inspect.signature(eval(f'lambda {released}: 0')).parameters
    today = list(inspect.signature(function).parameters.values())
    last = max((at for at, p in enumerate(today) if p.name in names and p.kind < p.KEYWORD_ONLY), default=0)
    kept = [p for at, p in enumerate(today) if p.name in names or p.default is p.empty or at < last]
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in kept]))[1:-1]
";

/// Something to do, and mostly a pattern for what it `gives`; see [`fits`].
#[derive(Debug, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
enum Step {
    /// Sets variables for what starts later.
    Env {
        env: BTreeMap<String, String>,
    },
    /// Writes a text, or other JSON.
    Write {
        write: String,
        content: Value,
    },
    Read {
        read: String,
        gives: Value,
    },
    /// Starts a bridge with these arguments, and gives its greeting. Otherwise one starts on need.
    Serve {
        serve: String,
        gives: Value,
    },
    Request {
        request: String,
        params: Value,
        gives: Value,
    },
    /// Calls `run_python` with these arguments.
    Call {
        call: Value,
        gives: Value,
    },
    /// Runs code, gives any question this answer, and gives the reply's text.
    Run {
        run: String,
        answer: Option<String>,
        gives: Value,
    },
    /// Gives the value of a Python expression.
    Value {
        value: String,
        gives: Value,
    },
    Helper {
        helper: String,
        parameters: String,
    },
    /// Gives `exit`, `stdout`, `stderr`, and stdout as `json`.
    Command {
        command: String,
        stdin: Option<String>,
        gives: Value,
    },
    /// A value that it `refuses` shows that the setting is still read.
    Setting {
        setting: String,
        accepts: Vec<String>,
        refuses: String,
    },
}

/// An object may have gained keys. `<number>` is any number, and `<absent>` a key left out.
fn fits(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => expected.iter().all(|(key, wanted)| {
            actual.get(key).map_or(wanted == "<absent>", |member| fits(member, wanted))
        }),
        (Value::Array(actual), Value::Array(expected)) => match expected.split_last() {
            Some((last, some)) if last == MORE => {
                some.iter().all(|wanted| actual.iter().any(|item| fits(item, wanted)))
            }
            _ => {
                actual.len() == expected.len()
                    && actual.iter().zip(expected).all(|(item, wanted)| fits(item, wanted))
            }
        },
        (Value::String(actual), Value::String(expected)) => text_fits(actual, expected),
        (Value::Number(_), Value::String(expected)) => expected == "<number>",
        _ => actual == expected,
    }
}

fn text_fits(actual: &str, expected: &str) -> bool {
    let Some((start, rest)) = expected.split_once(MORE) else { return actual == expected };
    actual.strip_prefix(start).is_some_and(|tail| {
        (0..=tail.len()).filter_map(|at| tail.get(at..)).any(|end| text_fits(end, rest))
    })
}

fn fixtures() -> PathBuf {
    repository().join("tests/fixtures/released")
}

/// Puts the files that `release` stored into `home`. The port is that of the login server.
pub fn restore(home: &Home, release: &Path, port: &str) {
    let mut restoring = home.command(&*PYTHON);
    restoring.arg(fixtures().join("home.py")).arg("restore");
    succeed(restoring.arg(fixtures().join(release)).arg(home.path("")).arg(port));
}

struct Replay {
    client: Option<Client>,
    home: Home,
    variables: BTreeMap<String, String>,
    origin: String,
    _login_server: Daemon,
}

impl Replay {
    fn of(release: &Path) -> Self {
        let home = Home::new();
        let mut serving = home.command(&*PYTHON);
        serving.arg(fixtures().join("login_server.py")).stdout(Stdio::piped());
        let mut server = Daemon(serving.spawn().unwrap());
        let port = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        restore(&home, release, &port);
        // The changelog's upgrade step for programs that write after printing a result.
        let home = home.unguarded();
        // A stored shape holds only for the very definition that the fixture's tool had then.
        if home.path("MCPs/shapes").exists() {
            home.write("stub/open-world", "");
        }
        let origin = format!("http://127.0.0.1:{port}");
        Self { client: None, home, variables: BTreeMap::new(), origin, _login_server: server }
    }

    fn fill_in(&self, step: &Value) -> Step {
        let step = (step.to_string())
            .replace("@HOME@", self.home.path("").to_str().unwrap())
            .replace("@PYTHON@", PYTHON.to_str().unwrap())
            .replace("@ORIGIN@", &self.origin);
        serde_json::from_str(&step).unwrap_or_else(|_| panic!("not a step: {step}"))
    }

    fn bridge(&self, arguments: &str) -> std::process::Command {
        let mut command = self.home.bridge(&[]);
        command.args(shlex::split(arguments).unwrap()).envs(&self.variables);
        command
    }

    fn serve(&mut self, arguments: &str) -> &mut Client {
        self.client.take().into_iter().for_each(Client::finish);
        let command = self.bridge(arguments);
        self.client.insert(Client::start(command, Era::Legacy, json!({"elicitation": {}})))
    }

    fn client(&mut self) -> &mut Client {
        if self.client.is_none() {
            self.serve("");
        }
        self.client.as_mut().unwrap()
    }

    fn value(&mut self, preamble: &str, expression: &str) -> Value {
        let text = self.client().run(&format!("{preamble}print(json.dumps({expression}))")).text;
        serde_json::from_str(&text).unwrap_or_else(|_| json!({"failure": text}))
    }

    fn command(&self, arguments: &str, stdin: Option<&str>) -> Value {
        self.home.write("stdin", stdin.unwrap_or_default());
        let stdin = File::open(self.home.path("stdin")).unwrap();
        let Finished { code, stdout, stderr } = Finished::of(self.bridge(arguments).stdin(stdin));
        let json = serde_json::from_str::<Value>(&stdout).ok();
        json!({"exit": code, "stdout": stdout, "stderr": stderr, "json": json})
    }

    /// Returns what the step gave, and what it should have.
    fn take(&mut self, step: Step) -> Option<(Value, Value)> {
        Some(match step {
            Step::Env { env } => {
                self.variables.extend(env);
                return None;
            }
            Step::Write { write, content } => {
                self.home.write(&write, content.as_str().map_or(content.to_string(), Into::into));
                return None;
            }
            Step::Read { read, gives } => {
                let bytes = fs::read(self.home.path(&read)).ok();
                (json!(bytes.as_deref().map(String::from_utf8_lossy)), gives)
            }
            Step::Serve { serve, gives } => (self.serve(&serve).greeting.clone(), gives),
            Step::Request { request, params, gives } => {
                (self.client().request(&request, params)["result"].take(), gives)
            }
            Step::Call { call, gives } => (self.client().call(call).result, gives),
            Step::Run { run, answer, gives } => {
                let decide =
                    |_: &str| answer.as_deref().map_or(json!({"action": "cancel"}), choose);
                (self.client().converse(&run, decide).text.into(), gives)
            }
            Step::Value { value, gives } => (self.value("", &value), gives),
            Step::Helper { helper, parameters } => {
                let today = format!("parameters({helper}, {parameters:?})");
                (self.value(PARAMETERS, &today), parameters.into())
            }
            Step::Command { command, stdin, mut gives } => {
                gives.as_object_mut().unwrap().entry("exit").or_insert(0.into());
                (self.command(&command, stdin.as_deref()), gives)
            }
            Step::Setting { setting, accepts, refuses } => {
                let listing = |value| Finished::of(self.bridge("servers").env(&setting, value));
                let refused = accepts.iter().chain([&refuses]).filter(|value| {
                    let Finished { code, stderr, .. } = listing(*value);
                    assert!(code == 0 || stderr.contains(&setting), "{stderr}");
                    code != 0
                });
                (json!({"refused": Vec::from_iter(refused)}), json!({"refused": [refuses]}))
            }
        })
    }
}

/// Replays one list of every release, and reports all the promises that are broken.
fn replay(list: &str) {
    let entries = fs::read_dir(fixtures()).unwrap().map(|entry| entry.unwrap().path());
    let (mut checked, mut broken) = (0, Vec::new());
    for release in entries.filter(|path| path.join("home").is_dir()) {
        let file = release.join(list).with_extension("jsonc");
        let scenarios: IndexMap<String, Vec<Value>> = jsonc_parser::parse_to_serde_value(
            &fs::read_to_string(&file).unwrap(),
            &Default::default(),
        )
        .unwrap();
        for (name, steps) in scenarios {
            let mut replay = Replay::of(&release);
            for step in steps {
                let Some((actual, expected)) = replay.take(replay.fill_in(&step)) else { continue };
                checked += 1;
                if !fits(&actual, &expected) {
                    broken.push(format!("{}: {name}\n{step}\ngave {actual}", file.display()));
                }
            }
        }
    }
    assert!(checked > 0, "no release has a list of {list}");
    assert!(broken.is_empty(), "{} of {checked} broke:\n\n{}", broken.len(), broken.join("\n\n"));
}

#[test]
fn what_was_stored_still_opens() {
    replay("stored");
}

#[test]
fn tool_calls_get_the_same_replies() {
    replay("calls");
}

#[test]
fn sandbox_helpers_take_and_return_the_same() {
    replay("helpers");
}

#[test]
fn commands_keep_their_flags_and_json_keys() {
    replay("commands");
}

#[test]
fn settings_keep_their_values_and_effects() {
    replay("settings");
}

#[test]
fn a_pattern_allows_additions_and_nothing_else() {
    let actual = json!({"text": "green tea", "list": [1, 2], "nothing": null});
    for allowed in [
        json!({"text": "g…n t…", "other": "<absent>"}),
        json!({"list": [2, "…"]}),
        json!({"list": ["<number>", 2], "nothing": null}),
    ] {
        assert!(fits(&actual, &allowed), "{allowed}");
    }
    for broken in [
        json!({"text": "green"}),
        json!({"text": "…green"}),
        json!({"text": "<number>"}),
        json!({"text": "<absent>"}),
        json!({"list": [1]}),
        json!({"list": [2, 1]}),
        json!({"list": [3, "…"]}),
        json!({"list": "…"}),
        json!({"other": null}),
    ] {
        assert!(!fits(&actual, &broken), "{broken}");
    }
}
