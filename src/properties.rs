//! Seeded property tests of the parsers and formatters that face hostile input, and the checks
//! that the fuzzer shares with them.

use std::path::{Component, Path};

use futures::FutureExt;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::io::{AsyncReadExt, BufReader};

use crate::base::framing::{Bookmark, EventReader, Line, LineReader, Pool, rpc};
use crate::base::secrets::credentials::{Finder, SHORTEST_SECRET};
use crate::catalog::shape::reading::Reader;
use crate::catalog::shape::{Vocabulary, result};
use crate::catalog::signature;
use crate::consent::policy::{Policy, Rules, Subject};
use crate::files::grants::exceptions;
use crate::files::outputs::Name;
use crate::files::packages::Requirement;
use crate::sandbox::frames::GuestFrame;

type Check = fn(&[u8]);

/// The fuzz targets by name. Each has a folder of that name in `fuzz/seeds`.
pub const PARSERS: [(&str, Check); 16] = [
    ("frames", check_frames),
    ("packets", crate::sandbox::properties::check_packets),
    ("answers", check_answers),
    ("config", |bytes| _ = crate::config::discovery::read_in_every_dialect(bytes)),
    ("openapi", crate::upstream::properties::check_description),
    ("shapes", check_shapes),
    ("words", check_words),
    ("stored", check_stored),
    ("calls", crate::consent::guard::properties::check_call),
    ("credentials", check_credentials),
    ("exceptions", check_exceptions),
    ("undo", crate::files::undo::properties::check_log),
    ("schedules", crate::workflows::properties::check_schedule),
    ("arguments", crate::workflows::properties::check_arguments),
    ("screen", crate::sandbox::properties::check_screen),
    ("replies", crate::upstream::properties::check_reply),
];

/// Checks that the line reader finds the same lines however `bytes` are split, and that each line
/// is parsed as a frame or refused.
fn check_frames(bytes: &[u8]) {
    let (first, second) =
        bytes.split_at(bytes.first().map_or(0, |byte| usize::from(*byte) % bytes.len()));
    let mut reader = LineReader::new(first.chain(second), Pool::default());
    for expected in bytes.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty())
    {
        let line = reader.next().now_or_never().flatten().expect("a line is lost");
        assert_eq!(line, Line::Whole(expected.to_vec().into()));
        if let GuestFrame::Request { payload, .. } = GuestFrame::parse(line) {
            assert!(payload.is_ok_and(|payload| expected.ends_with(&payload)));
        }
        rpc::salvage_id::<u64>(expected, expected);
        crate::base::json::is_too_deep(expected);
    }
    assert_eq!(reader.next().now_or_never(), Some(None));
}

/// Checks the parsing of a server's messages, both plain and as server-sent events. The events must
/// be the same however the bytes are split.
fn check_answers(bytes: &[u8]) {
    let [whole, bytewise] = [bytes.len().max(1), 1].map(|capacity| {
        let source = BufReader::with_capacity(capacity, bytes);
        let mut reader = EventReader::new(source, Pool::default(), Bookmark::default());
        Vec::from_iter(std::iter::from_fn(|| reader.next().now_or_never()?.ok()?))
    });
    assert_eq!(whole, bytewise);
    crate::upstream::properties::check_message(bytes);
}

/// Checks that a tool's learned or declared type is always written as one line of bounded length.
fn check_shapes(bytes: &[u8]) {
    let vocabulary = Vocabulary::new(None);
    let learned = result::shape_of_data(bytes, &Reader::of_results(&vocabulary, bytes));
    let outline = serde_json::from_slice::<&RawValue>(bytes).ok();
    let outlined = outline.map(|outline| Reader::of_outlines(&vocabulary).read(&[outline]));
    for written in learned.iter().chain(&outlined).map(|shape| shape.written(200)) {
        assert!(written.chars().count() <= 200 && !written.contains('\n'), "{written}");
    }
    if let Ok(definition) = serde_json::from_slice::<Value>(bytes) {
        assert!(!signature::signature("s", "t", &definition).contains('\n'));
        signature::parameters(&definition);
    }
}

/// Checks the handling of text that code may send as a search query, a file name or a package.
fn check_words(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    crate::catalog::embedding::properties::check_tokens(&text);
    if let Ok(name) = Name::proposed(&text).map(|name| name.to_string()) {
        assert!(!name.contains(['/', '\0', '\n']) && name != ".." && name.len() <= 255, "{name}");
        assert!(Name::existing(&name).is_some(), "{name}");
    }
    if let Ok(requirement) = Requirement::parse(&text).map(|it| it.to_string()) {
        assert!(requirement.starts_with(char::is_alphanumeric), "{requirement}");
        assert!(!requirement.contains(['/', '@', ';', '\n']), "{requirement}");
    }
}

/// Checks that no value which is too short to be a secret is taken for one.
fn check_credentials(bytes: &[u8]) {
    let (text, mut finder) = (String::from_utf8_lossy(bytes), Finder::default());
    finder.command_line("mysql", &Vec::from_iter(text.lines().map(str::to_owned)));
    finder.private_url(&text);
    if let Some((name, value)) = text.split_once(['=', ':']) {
        finder.variable(name, value);
        finder.header(name, value);
    }
    for secret in finder.finish() {
        assert!(secret.len() >= SHORTEST_SECRET, "{secret}");
    }
}

/// Checks that what a pattern leaves out of a folder is also left out of a granted folder inside
/// it. The lines are the pattern, and a path in the inner folder.
fn check_exceptions(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let Some((pattern, path)) = text.trim_end().split_once('\n') else { return };
    let (patterns, path) = (&[pattern.to_owned()], Path::new(path));
    let is_plain = path.components().all(|part| matches!(part, Component::Normal(_)));
    if exceptions::check(patterns).is_err() || !is_plain {
        return;
    }
    assert_eq!(exceptions::expressions(patterns).len(), 1, "{pattern}");
    let inherited = exceptions::inherited(patterns, "/outer".as_ref(), "/outer/app".as_ref());
    if exceptions::matcher(patterns)(&Path::new("app").join(path)) {
        assert!(exceptions::matcher(&inherited)(path), "{pattern} became {inherited:?}");
    }
}

/// Checks the parsing of a plan's journal and of the policy file, and the policy's rules on a call's
/// arguments.
fn check_stored(bytes: &[u8]) {
    crate::plans::properties::check_journal(bytes);
    let Ok(policy) = Policy::parse(&String::from_utf8_lossy(bytes)) else { return };
    let subject = Subject {
        server: "a-b",
        tool: "get/it",
        server_alias: "a_b",
        tool_alias: "get_it",
        claims_read_only: true,
        claims_destructive: false,
        client_asks: false,
    };
    for (_, pattern) in policy.rules() {
        assert!(!pattern.matches(subject) || pattern.matches_any_spelling(subject), "{pattern}");
    }
    let rules = Rules { file: Some(Ok(policy)), ..Rules::default() };
    rules.decide_call(subject, br#"{"path": "/a/../b", "to": ["me@example.com", 7]}"#);
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use crate::base::alias::Aliases;
    use crate::catalog::signature::signature;
    use crate::sandbox::output::{Output, Stream};

    fn any_schema() -> impl Strategy<Value = Value> {
        const KEYS: &str = r"type|properties|items|anyOf|allOf|enum|required|default|additionalProperties|\$ref|a|b-c";
        let leaf = r"object|array|string|a|#|#/properties/a|#/anyOf/0|#/items|\PC{0,3}|\n"
            .prop_map(Value::from);
        leaf.prop_recursive(5, 60, 5, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec((KEYS, inner), 0..5).prop_map(Value::from_iter)
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, failure_persistence: None, ..Default::default() })]

        #[test]
        fn frames_survive_any_split(text in r#"(call |done |cancel |ready |7 |\n|\r|\{|\}|"id"|:|\\|\[|é| ){0,40}"#) {
            super::check_frames(text.as_bytes());
        }

        #[test]
        fn damaged_seeds_break_no_parser(parser in 0..super::PARSERS.len(), choice: Index, edits: [(Index, Index); 2]) {
            let (name, check) = super::PARSERS[parser];
            let folder = std::fs::read_dir(format!("{}/fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
            let mut seeds = Vec::from_iter(folder.map(|seed| seed.unwrap().path()));
            seeds.sort();
            let mut bytes = std::fs::read(choice.get(&seeds)).unwrap();
            let length = bytes.len();
            edits.iter().for_each(|(one, other)| bytes.swap(one.index(length), other.index(length)));
            check(&bytes);
        }

        #[test]
        fn aliases_are_distinct_identifiers(names in prop::collection::hash_set(r"(a|A|_|-|2|天|if|\PC){0,4}", 0..20)) {
            let mut aliases = Aliases::default();
            aliases.assign(names.iter().map(String::as_str));
            let given: HashSet<_> = names.iter().filter_map(|name| aliases.get(name)).collect();
            prop_assert_eq!(given.len(), names.len());
            for alias in given {
                prop_assert!(alias.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')));
                prop_assert!(alias != "if" && alias.starts_with(|first: char| !first.is_ascii_digit()));
            }
        }

        #[test]
        fn truncation_keeps_both_ends_and_accounts_for_every_character(
            unit in "[aé天😀]{1,9}", repeats in 0..1500_usize, chunk in 1..5000_usize, limit in 1..200_usize,
        ) {
            let (text, output) = (unit.repeat(repeats), Output::new(limit, crate::base::secrets::Secrets::configured()));
            text.as_bytes().chunks(chunk).for_each(|bytes| output.push(Stream::Stdout, bytes));
            let (shown, total) = (output.take().stdout, text.chars().count());
            match shown.split('\n').collect::<Vec<_>>()[..] {
                [head, notice, tail] => {
                    prop_assert!(text.starts_with(head) && text.ends_with(tail));
                    prop_assert_eq!(head.chars().count() + tail.chars().count(), limit);
                    prop_assert_eq!(notice.split(' ').nth(1), Some(&*(total - limit).to_string()));
                }
                _ => prop_assert!(shown == text && total <= limit),
            }
        }

        #[test]
        fn a_signature_is_one_bounded_line(schema in any_schema()) {
            let line = signature("s", "t", &json!({"inputSchema": {"properties": {"a": schema}, "items": schema}, "outputSchema": schema}));
            prop_assert!(line.starts_with("await mcp_s.t(a: ") && !line.contains('\n') && line.len() < 5000, "{line}");
        }
    }
}
