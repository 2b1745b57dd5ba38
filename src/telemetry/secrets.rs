//! Hides configured secrets in whatever the bridge writes: a guard against accidents.
//!
//! The set is process-wide because the console logger is, and it only grows, because a secret
//! that left the configuration can still be sitting in a session.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};
use serde_json::Value;

use crate::base::sync::Lock;

/// Hiding a value such as `1` or `true` would mangle every output and protect nothing.
const SHORTEST_SECRET: usize = 6;
const CHOSEN_BY_A_USER: usize = 16;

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

/// For a value that a user of `serve` chose. It would vanish from everyone's output and from the
/// audit, so only a few of each user's count, and only those that look like a credential.
pub fn register_chosen(user: &str, value: &str) {
    static CHOSEN: Lock<BTreeMap<String, BTreeSet<String>>> = Lock::new(BTreeMap::new());
    let is_one_word =
        value.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.~+/=".contains(&it));
    let digits = value.bytes().filter(u8::is_ascii_digit).count();
    if !(is_one_word && digits > 0 && (12..=512).contains(&value.len())) {
        return;
    }
    let mut chosen = CHOSEN.lock();
    let own = chosen.entry(user.to_owned()).or_default();
    if own.len() < CHOSEN_BY_A_USER && own.insert(value.to_owned()) {
        register([value]);
    }
}

/// As it is, inside JSON with and without Python's `\u` escapes, and inside Python's `repr`.
fn spellings(secret: &str) -> [String; 5] {
    let quoted = crate::base::json::encode(&secret);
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

/// Keeps the tree valid, where redacting its JSON might not.
pub fn redact_tree(tree: &mut Value) {
    match tree {
        Value::Array(items) => items.iter_mut().for_each(redact_tree),
        Value::Object(members) => {
            for (name, mut value) in std::mem::take(members) {
                let mut name = redact(&name).into_owned();
                while members.contains_key(&name) {
                    name.push('*');
                }
                redact_tree(&mut value);
                members.insert(name, value);
            }
        }
        Value::String(text) => *text = redact(text).into_owned(),
        _ => {}
    }
}

/// How much of a text that is still growing can be redacted now: its end may be half of a secret.
///
/// The last word always waits. If it waited only when it began a secret, code could guess one
/// letter by letter.
pub fn settled_length(text: &[u8]) -> usize {
    let words = text.iter().rposition(u8::is_ascii_whitespace).map_or(0, |space| space + 1);
    let start_of_half = |secret: &String| {
        let mut starts = words.saturating_sub(secret.len() - 1)..words;
        starts.find(|start| secret.as_bytes().starts_with(&text[*start..words]))
    };
    let cut = KNOWN.lock().iter().filter_map(start_of_half).min().unwrap_or(words);
    // The half may be the end of a whole one, which must stay in one piece.
    let matcher = MATCHER.lock().clone();
    let mut whole = matcher.iter().flat_map(|matcher| matcher.find_iter(text));
    whole.find(|found| found.range().contains(&cut)).map_or(cut, |found| found.start())
}

/// Whether the name of a variable or a header suggests that its value is a credential.
pub fn looks_secret(name: &str) -> bool {
    const ENDINGS: [&str; 6] = ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "KEY", "CREDENTIALS"];
    const WORDS: [&str; 8] =
        ["PASS", "PASSPHRASE", "PAT", "AUTH", "AUTHORIZATION", "CREDENTIAL", "COOKIE", "DSN"];
    let name = name.to_ascii_uppercase();
    let is_secret_word =
        |word: &str| WORDS.contains(&word) || ENDINGS.iter().any(|ending| word.ends_with(ending));
    !is_descriptive(&name) && words(&name).any(is_secret_word)
}

fn words(name: &str) -> impl DoubleEndedIterator<Item = &str> {
    name.split(['_', '-'])
}

/// `KEY_FILE` and `AUTH_MODE` say something about a credential, and are not one.
fn is_descriptive(uppercase_name: &str) -> bool {
    const LAST_WORDS: [&str; 9] =
        ["FILE", "PATH", "DIR", "SOCK", "URL", "METHOD", "MODE", "TYPE", "VERSION"];
    words(uppercase_name).next_back().is_some_and(|word| LAST_WORDS.contains(&word))
}

/// Hiding a harmless value, such as the date in `Notion-Version`, would garble every reply that
/// has it. So the name or the value must look like a credential.
pub fn is_secret_header(name: &str, value: &str) -> bool {
    const WORDS: [&str; 4] = ["AUTHENTICATION", "JWT", "SESSION", "SIGNATURE"];
    let name = name.to_ascii_uppercase();
    let has_scheme = value.split_once(' ').is_some_and(|(scheme, _)| {
        ["basic", "bearer", "token"].iter().any(|known| scheme.eq_ignore_ascii_case(known))
    });
    // A workspace's ID is random too, and comes back in most replies.
    let is_label = is_descriptive(&name) || words(&name).next_back() == Some("ID");
    looks_secret(&name)
        || words(&name).any(|word| WORDS.contains(&word))
        || has_scheme
        || has_password(value)
        || !is_label && looks_random(value)
}

fn has_password(url: &str) -> bool {
    reqwest::Url::parse(url).is_ok_and(|url| url.password().is_some())
}

fn looks_random(value: &str) -> bool {
    value.split(|character: char| !character.is_ascii_alphanumeric()).any(|run| {
        let digits = run.bytes().filter(u8::is_ascii_digit).count();
        run.len() >= 20 || run.len() >= 12 && digits > 0 || run.len() >= 8 && is_mixed(run, digits)
    })
}

/// Words with a number, such as `postgres16`, have it at the end.
fn is_mixed(run: &str, digits: usize) -> bool {
    let trailing_digits = run.bytes().rev().take_while(u8::is_ascii_digit).count();
    digits > trailing_digits + 1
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
    fn secret_keys_are_hidden_and_no_member_is_lost() {
        register(["key-one-1", "key-two-2"]);
        let mut tree = serde_json::json!({"key-one-1": 1, "key-two-2": 2});
        redact_tree(&mut tree);
        assert_eq!(tree.to_string(), r#"{"[redacted]":1,"[redacted]*":2}"#);
    }

    #[test]
    fn a_user_hides_only_a_few_credentials_and_no_words() {
        let values = ["ConnectionRefusedError", "print('table_2026_archive')"].map(str::to_owned);
        let values: Vec<_> =
            values.into_iter().chain((10..30).map(|it| format!("chosen-key-{it}"))).collect();
        values.iter().for_each(|value| register_chosen("alice", value));
        let hidden = values.iter().filter(|value| redact(value) != **value);
        assert!(hidden.eq(&values[2..2 + CHOSEN_BY_A_USER]));
    }

    #[test]
    fn a_growing_text_is_not_cut_inside_a_secret() {
        register(["qq first zz", "zz second"]);
        let texts = ["1 qq", "1 other", "1 qq fi", "1 qq first zz ", "1 qq first zz! "];
        assert_eq!(texts.map(|it| settled_length(it.as_bytes())), [2, 2, 2, 2, 15]);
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
        for name in
            ["PATH", "KEY_FILE", "SSH_AUTH_SOCK", "GIT_AUTHOR_NAME", "MAX_TOKENS", "AUTH_MODE"]
        {
            assert!(!looks_secret(name), "{name}");
        }
    }

    #[test]
    fn headers_are_secret_by_their_name_or_their_value() {
        let uuid = "3f2b8c1e-7a4d-4e9b-b6c2-9d1e5f7a3c80";
        for (name, value, is_secret) in [
            ("Notion-Version", "2022-06-28", false),
            ("X-Auth-Version", "2022-06-28", false),
            ("anthropic-beta", "context-1m-2025-08-07", false),
            ("X-Region", "eu-west-1", false),
            ("X-Team", "Platform Engineering", false),
            ("X-Toolsets", "issues,pull_requests", false),
            ("X-Workspace-Id", uuid, false),
            ("Accept", "application/json", false),
            ("X-Api-Key", "swordfish", true),
            ("X-Session-Id", uuid, true),
            ("X-Upstream", "Bearer swordfish", true),
            ("X-Subscription", uuid, true),
            ("X-Access", "a8Fk29xQ", true),
            ("X-Database-Url", "postgres://me:swordfish@db/shop", true),
        ] {
            assert_eq!(is_secret_header(name, value), is_secret, "{name}");
        }
    }
}
