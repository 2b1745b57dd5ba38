//! Reads `run_python`'s arguments, accepting the slips whose meaning is plain.

use std::time::Duration;

use serde_json::{Map, Value};

use crate::base::limits::{CODE_BYTES, SESSION_NAME_CHARS};
use crate::base::problem::{Problem, Result};
use crate::base::text;
use crate::messages::session::{DEFAULT_SESSION, Script};
use crate::settings::Settings;

pub enum Wish {
    Run(Result<Script>),
    Look { job: String, wait: Duration },
}

pub fn parse_call(mut arguments: Map<String, Value>, settings: &Settings) -> Wish {
    let mut take = |name| arguments.remove(name).unwrap_or_default();
    // Some models fill in every argument, with an empty string for those that they do not mean.
    let is_blank =
        |value: &Value| value.is_null() || value.as_str().is_some_and(|it| it.trim().is_empty());
    let job = take("job");
    if is_blank(&job) {
        return Wish::Run(parse(arguments, settings));
    }
    let job = job.as_str().map_or_else(|| job.to_string(), |id| id.trim().to_owned());
    let refuse = |cause| Wish::Run(Err(Problem::new(cause)));
    match timeout(&take("timeout")) {
        _ if !is_blank(&take("code")) => {
            refuse("give 'code' to run it, or 'job' to wait for one, but not both")
        }
        Ok(seconds) => {
            let seconds = seconds.unwrap_or(settings.timeout_seconds).min(settings.max_job_seconds);
            Wish::Look { job, wait: Duration::from_secs(seconds) }
        }
        Err(problem) => Wish::Run(Err(problem)),
    }
}

pub fn parse(mut arguments: Map<String, Value>, settings: &Settings) -> Result<Script> {
    let mut take = |name| arguments.remove(name).unwrap_or_default();
    let is_background = background(&take("background"))?;
    let (usual, longest) = if is_background {
        (settings.max_job_seconds, settings.max_job_seconds)
    } else {
        (settings.timeout_seconds, settings.max_timeout_seconds)
    };
    Ok(Script {
        code: code(take("code"))?,
        servers: servers(take("servers"))?,
        timeout_seconds: timeout(&take("timeout"))?.unwrap_or(usual).clamp(1, longest),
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
            (json!(1e30), 120),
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
