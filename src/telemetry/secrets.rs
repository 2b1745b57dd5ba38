//! Hides configured secrets in whatever the bridge writes: a guard against accidents.
//!
//! The set is process-wide because the console logger is, and it only grows, because a secret
//! that left the configuration can still be sitting in a session.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};

use crate::sync::Lock;

/// Hiding a value such as `1` or `true` would mangle every output and protect nothing.
const SHORTEST_SECRET: usize = 6;

static KNOWN: Lock<BTreeSet<String>> = Lock::new(BTreeSet::new());
static MATCHER: Lock<Option<Arc<AhoCorasick>>> = Lock::new(None);

pub fn register<'a>(secrets: impl IntoIterator<Item = &'a str>) {
    let mut known = KNOWN.lock();
    let known_before = known.len();
    for secret in secrets.into_iter().filter(|secret| secret.len() >= SHORTEST_SECRET) {
        known.extend(spellings(secret));
    }
    if known.len() > known_before {
        let matcher = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&*known);
        *MATCHER.lock() = matcher.ok().map(Arc::new);
    }
}

/// As it is, inside JSON with and without Python's `\u` escapes, and inside Python's `repr`.
fn spellings(secret: &str) -> [String; 5] {
    let quoted = crate::json::encode(&secret);
    let json = &quoted[1..quoted.len() - 1];
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    let repr = json.replace("\\\"", "\"");
    [
        secret.to_owned(),
        json.to_owned(),
        json.encode_utf16().map(escape).collect(),
        repr.replace('\'', "\\'"),
        repr,
    ]
}

pub fn redact(text: &str) -> Cow<'_, str> {
    let matcher = MATCHER.lock().clone();
    let Some(matcher) = matcher.filter(|matcher| matcher.is_match(text)) else {
        return Cow::Borrowed(text);
    };
    let mut redacted = String::with_capacity(text.len());
    matcher.replace_all_with(text, &mut redacted, |_, _, redacted| {
        redacted.push_str("[redacted]");
        true
    });
    Cow::Owned(redacted)
}

/// Whether an environment variable's name suggests that its value is a credential.
pub fn looks_secret(name: &str) -> bool {
    const ENDINGS: [&str; 6] = ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "KEY", "CREDENTIALS"];
    const WORDS: [&str; 8] =
        ["PASS", "PASSPHRASE", "PAT", "AUTH", "AUTHORIZATION", "CREDENTIAL", "COOKIE", "DSN"];
    const LOCATIONS: [&str; 5] = ["_FILE", "_PATH", "_DIR", "_SOCK", "_URL"];
    let name = name.to_ascii_uppercase();
    let is_secret_word =
        |word: &str| WORDS.contains(&word) || ENDINGS.iter().any(|ending| word.ends_with(ending));
    !LOCATIONS.iter().any(|ending| name.ends_with(ending))
        && name.split(['_', '-']).any(is_secret_word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_hidden_plain_and_inside_json() {
        register(["s3\"cret-value", "on"]);
        assert_eq!(
            redact("on s3\"cret-value \"s3\\\"cret-value\""),
            "on [redacted] \"[redacted]\""
        );
    }

    #[test]
    fn secrets_are_hidden_as_python_prints_them() {
        register(["pässword😀", r#"a"b\cdefg"#, r#"it's "x" y"#]);
        for printed in [r"p\u00e4ssword\ud83d\ude00", r#"a"b\\cdefg"#, r#"it\'s "x" y"#] {
            assert_eq!(redact(printed), "[redacted]");
        }
    }

    #[test]
    fn names_of_credentials_are_told_from_names_of_places() {
        for name in ["GITHUB_TOKEN", "apiKey", "DB_PASS", "AWS_SECRET_ACCESS_KEY"] {
            assert!(looks_secret(name), "{name}");
        }
        for name in ["PATH", "KEY_FILE", "SSH_AUTH_SOCK", "GIT_AUTHOR_NAME", "MAX_TOKENS"] {
            assert!(!looks_secret(name), "{name}");
        }
    }
}
