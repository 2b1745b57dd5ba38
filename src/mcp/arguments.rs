//! Parses `run_python`'s arguments, accepting small mistakes whose intent is clear.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};

use crate::base::limits::{CODE_BYTES, SESSION_NAME_CHARS};
use crate::base::problem::{Problem, Result};
use crate::base::settings::Settings;
use crate::base::text;
use crate::messages::session::{DEFAULT_SESSION, Script};
use crate::workflows::{self, SESSION_PREFIX};

/// A background run that ends within this time gets an ordinary reply instead of a job ID.
const BACKGROUND_WAIT: Duration = Duration::from_secs(1);

pub enum Invocation {
    Run(Result<Script>),
    /// A call of a published workflow.
    Workflow(Arc<workflows::Invocation>),
    WaitForJob {
        job: String,
        wait: Duration,
    },
}

impl Invocation {
    /// How long the request waits before it replies with the ID of a job that is still running.
    /// `None` means that it waits for the run to end.
    pub fn longest_wait(&self, settings: &Settings) -> Option<Duration> {
        match self {
            Self::Run(Ok(script)) if script.is_background => Some(BACKGROUND_WAIT),
            Self::Run(Ok(script)) if script.timeout_seconds > settings.max_timeout_seconds => {
                Some(Duration::from_secs(settings.max_timeout_seconds))
            }
            Self::Run(_) => None,
            Self::Workflow(_) => Some(Duration::from_secs(settings.max_timeout_seconds)),
            Self::WaitForJob { wait, .. } => Some(*wait),
        }
    }
}

pub fn parse_call(mut arguments: Map<String, Value>, settings: &Settings) -> Invocation {
    let mut take = |name| arguments.remove(name).unwrap_or_default();
    // Some models fill in every argument, and pass an empty string for those that they do not use.
    let is_blank =
        |value: &Value| value.is_null() || value.as_str().is_some_and(|it| it.trim().is_empty());
    let job = take("job");
    if is_blank(&job) {
        return Invocation::Run(parse(arguments, settings));
    }
    let job = job.as_str().map_or_else(|| job.to_string(), |id| id.trim().to_owned());
    let refuse = |cause| Invocation::Run(Err(Problem::new(cause)));
    match timeout(&take("timeout")) {
        _ if !is_blank(&take("code")) => {
            refuse("give 'code' to run it, or 'job' to wait for one, but not both")
        }
        Ok(seconds) => {
            let seconds = seconds.unwrap_or(settings.timeout_seconds).min(settings.max_job_seconds);
            Invocation::WaitForJob { job, wait: Duration::from_secs(seconds) }
        }
        Err(problem) => Invocation::Run(Err(problem)),
    }
}

pub fn parse(mut arguments: Map<String, Value>, settings: &Settings) -> Result<Script> {
    let mut take = |name| arguments.remove(name).unwrap_or_default();
    let is_background = background(&take("background"))?;
    let (longest, _) = settings.time_limit(is_background);
    let usual = if is_background { longest } else { settings.timeout_seconds };
    let (code, servers, asked) =
        (code(take("code"))?, servers(take("servers"))?, timeout(&take("timeout"))?);
    Ok(Script {
        code,
        servers,
        timeout_seconds: asked.unwrap_or(usual).clamp(1, longest),
        is_timeout_clamped: asked.is_some_and(|asked| asked > longest),
        session: session(take("session"))?,
        is_background,
    })
}

fn background(value: &Value) -> Result<bool> {
    let word = value.as_str().map_or_else(|| value.to_string(), |it| it.trim().to_lowercase());
    match word.as_str() {
        "true" | "1" => Ok(true),
        "false" | "0" | "null" | "" => Ok(false),
        _ => Err(Problem::new("'background' must be true or false")),
    }
}

fn code(value: Value) -> Result<String> {
    match value {
        Value::String(code) if code.len() > CODE_BYTES => {
            let cause =
                format!("'code' is over the code limit of {}", text::byte_size(CODE_BYTES as u64));
            Err(Problem::new(cause).hint("split it into several runs; variables persist"))
        }
        Value::String(code) if !code.trim().is_empty() => Ok(code),
        Value::String(_) | Value::Null => Err(Problem::new("Missing 'code' argument")),
        _ => Err(Problem::new("'code' must be a string of Python source")),
    }
}

fn servers(value: Value) -> Result<Vec<String>> {
    let names = match value {
        Value::Null => Ok(Vec::new()),
        Value::String(list) if list.trim_start().starts_with('[') => serde_json::from_str(&list),
        Value::String(name) => Ok(Vec::from_iter((!name.trim().is_empty()).then_some(name))),
        list => serde_json::from_value(list),
    };
    names.map_err(|_| Problem::new("'servers' must be a list of server names"))
}

fn timeout(value: &Value) -> Result<Option<u64>> {
    let seconds = match value {
        Value::Null => return Ok(None),
        Value::String(text) if text.trim().is_empty() => return Ok(None),
        Value::String(text) => text.trim().trim_end_matches('s').parse().ok(),
        other => other.as_f64(),
    };
    let seconds = seconds.filter(|seconds: &f64| !seconds.is_nan());
    seconds
        .map(|seconds| Some(seconds.ceil() as u64))
        .ok_or_else(|| Problem::new("'timeout' must be a number of seconds"))
}

fn session(value: Value) -> Result<String> {
    match value {
        Value::Null => Ok(DEFAULT_SESSION.to_owned()),
        Value::String(name) if name.trim().is_empty() => Ok(DEFAULT_SESSION.to_owned()),
        Value::String(name) if name.starts_with(SESSION_PREFIX) => {
            Err(Problem::new(format!("'session' cannot start with {SESSION_PREFIX:?}")))
        }
        Value::String(name) if name.chars().count() <= SESSION_NAME_CHARS => Ok(name),
        Value::Number(number) if number.is_i64() => Ok(number.to_string()),
        _ => Err(Problem::new(format!(
            "'session' must be a name of at most {SESSION_NAME_CHARS} characters"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parsed(arguments: Value) -> Result<Script> {
        parse(rmcp::model::object(arguments), &Settings::read(Default::default()).unwrap())
    }

    #[test]
    fn plain_slips_are_accepted_and_timeouts_clamped() {
        for (given, seconds) in [
            (json!("45"), 45),
            (json!(45.0), 45),
            (json!(null), 30),
            (json!(-3), 1),
            (json!(300), 300),
            (json!(1e30), 3600),
        ] {
            assert_eq!(
                parsed(json!({"code": "1", "timeout": given})).unwrap().timeout_seconds,
                seconds
            );
        }
        for given in [json!("github"), json!(["github"]), json!("[\"github\"]")] {
            assert_eq!(parsed(json!({"code": "1", "servers": given})).unwrap().servers, ["github"]);
        }
    }

    #[test]
    fn a_run_that_may_outlast_the_foreground_becomes_a_job_at_its_limit() {
        let settings = Settings::read(Default::default()).unwrap();
        let wait = |timeout: u64| {
            let arguments = rmcp::model::object(json!({"code": "1", "timeout": timeout}));
            parse_call(arguments, &settings).longest_wait(&settings)
        };
        assert_eq!([wait(120), wait(300)], [None, Some(Duration::from_secs(120))]);
    }

    #[test]
    fn anything_else_names_the_argument() {
        let cause = |arguments| parsed(arguments).unwrap_err().cause;
        assert_eq!(cause(json!({"code": " "})), "Missing 'code' argument");
        assert_eq!(
            cause(json!({"code": "1", "timeout": "soon"})),
            "'timeout' must be a number of seconds"
        );
        assert_eq!(
            cause(json!({"code": "1", "servers": [1]})),
            "'servers' must be a list of server names"
        );
    }
}
