//! The kinds of value that a setting can have, and how each is read.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tracing::Level;

use super::{EngineKind, Environment, OutputMode, RuntimeChoice, User};
use crate::base::problem::{Problem, Result};

pub struct Reader<'a>(pub &'a Environment);

/// A kind of setting value: a description of what is allowed, for errors, and its parser.
pub struct Syntax<T>(pub &'static str, pub fn(&str) -> Option<T>);

impl Reader<'_> {
    pub fn value<T>(&self, name: &str, Syntax(allowed, parse): Syntax<T>) -> Result<Option<T>> {
        let refuse = |value| {
            Problem::new(format!("{name} cannot be {value:?}")).hint(format!("use {allowed}"))
        };
        self.0.get(name).map(|value| parse(value.trim()).ok_or_else(|| refuse(value))).transpose()
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.0.get(name).map(|value| self.0.absolute(value))
    }

    pub fn duration(&self, name: &str, default: u64) -> Result<Duration> {
        Ok(Duration::from_secs(self.value(name, SECONDS)?.unwrap_or(default)))
    }

    pub fn idle_timeout(&self, name: &str, default: u64) -> Result<Option<Duration>> {
        let syntax = Syntax("a number of seconds, or 0 for never", parse_seconds);
        let seconds = self.value(name, syntax)?.unwrap_or(default);
        Ok((seconds > 0).then(|| Duration::from_secs(seconds)))
    }
}

pub const SECONDS: Syntax<u64> =
    Syntax("a whole number of seconds from 1, such as 30 or 30s", |text| {
        parse_seconds(text).filter(|seconds| *seconds > 0)
    });
pub const COUNT: Syntax<usize> = Syntax("a whole number from 1", |text| {
    text.parse::<u32>().ok().filter(|count| *count > 0).map(|count| count as usize)
});
pub const DAYS: Syntax<Duration> = Syntax("a whole number of days from 1, such as 90", |text| {
    COUNT.1(text).map(|days| Duration::from_hours(24 * days as u64))
});
pub const PIDS: Syntax<u64> = Syntax("a whole number from 4", |text| {
    text.parse::<u32>().ok().filter(|count| *count >= 4).map(u64::from)
});
pub const SPARES: Syntax<usize> = Syntax("a whole number from 0 to 1000", |text| {
    text.parse().ok().filter(|count| *count <= 1000)
});
pub const OBJECT_NAME: Syntax<String> =
    Syntax("a Kubernetes name, of lower-case letters, digits, dots and hyphens", |text| {
        let is_allowed = |it| matches!(it, 'a'..='z' | '0'..='9' | '.' | '-');
        (text.starts_with(char::is_alphanumeric) && text.chars().all(is_allowed))
            .then(|| text.into())
    });
pub const CPUS: Syntax<f64> = Syntax("a number of cores, such as 2 or 0.5", |text| {
    text.parse().ok().filter(|cpus| (0.01..=4096.0).contains(cpus))
});
pub const SIZE: Syntax<u64> = Syntax("a size such as 64m or 1g", parse_size);
pub const MEMORY: Syntax<u64> = Syntax("a size of at least 32m, such as 512m or 2g", |text| {
    parse_size(text).filter(|bytes| *bytes >= 32 << 20)
});
pub const USER: Syntax<User> =
    Syntax("numeric UID:GID other than root's, such as 65534:65534", |text| {
        let (uid, gid) = text.split_once(':').unwrap_or((text, text));
        Some(User { uid: uid.parse().ok()?, gid: gid.parse().ok()? }).filter(|user| user.uid != 0)
    });
pub const SWITCH: Syntax<bool> = Syntax("1, true, yes, 0, false or no", |text| {
    let on = one_of(text, &[("1", true), ("true", true), ("yes", true)]);
    on.or(one_of(text, &[("0", false), ("false", false), ("no", false)]))
});
pub const FORCING: Syntax<Option<bool>> = Syntax("auto, always or never", |text| {
    let named = one_of(text, &[("auto", None), ("always", Some(true)), ("never", Some(false))]);
    named.or(SWITCH.1(text).map(Some))
});
pub const MODE: Syntax<OutputMode> = Syntax("compact or toon", |text| {
    one_of(text, &[("compact", OutputMode::Compact), ("toon", OutputMode::Toon)])
});
pub const DISCOVERY: Syntax<bool> =
    Syntax("all or own", |text| one_of(text, &[("all", true), ("own", false)]));
pub const LEVEL: Syntax<Level> = Syntax("DEBUG, INFO, WARN, WARNING or ERROR", |text| {
    let levels = [("debug", Level::DEBUG), ("info", Level::INFO), ("error", Level::ERROR)];
    one_of(text, &levels).or(one_of(text, &[("warn", Level::WARN), ("warning", Level::WARN)]))
});
pub const RUNTIME: Syntax<RuntimeChoice> = Syntax(
    "auto, podman, docker, builtin, kubernetes, or the path of a podman or docker program",
    |text| {
        let engines = [EngineKind::Podman, EngineKind::Docker];
        if text.contains(std::path::is_separator) {
            let file_name = Path::new(text).file_name()?.to_str()?;
            let kind = engines.into_iter().find(|kind| file_name.contains(kind.name()))?;
            return Some(RuntimeChoice::Engine(kind, text.into()));
        }
        match engines.into_iter().find(|kind| text.eq_ignore_ascii_case(kind.name())) {
            Some(kind) => Some(RuntimeChoice::Engine(kind, kind.name().into())),
            None if text.eq_ignore_ascii_case("kubernetes") => Some(RuntimeChoice::Kubernetes),
            None => {
                one_of(text, &[("auto", RuntimeChoice::Auto), ("builtin", RuntimeChoice::Builtin)])
            }
        }
    },
);

fn one_of<T: Clone>(text: &str, choices: &[(&str, T)]) -> Option<T> {
    let choice = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    choice.map(|(_, value)| value.clone())
}

/// Parses a number of seconds as 32 bits, so that no deadline computed from it can overflow.
fn parse_seconds(text: &str) -> Option<u64> {
    text.strip_suffix('s').unwrap_or(text).parse::<u32>().ok().map(u64::from)
}

fn parse_size(text: &str) -> Option<u64> {
    let text = text.to_ascii_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit: u64 = match &text[number.len()..] {
        "" | "b" => 1,
        "k" | "kb" | "kib" => 1 << 10,
        "m" | "mb" | "mib" => 1 << 20,
        "g" | "gb" | "gib" => 1 << 30,
        _ => return None,
    };
    let bytes = number.trim().parse::<f64>().ok()? * unit as f64;
    (1.0..1e15).contains(&bytes).then_some(bytes as u64)
}
