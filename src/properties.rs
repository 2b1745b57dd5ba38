//! Seeded property tests of the parsers and formatters that face hostile input, and the checks
//! that the fuzzer shares with them.

use futures::FutureExt;
use tokio::io::AsyncReadExt;

use crate::sandbox::frames::GuestFrame;
use crate::wire::{Line, LineReader, Pool, rpc};

/// However `bytes` are split on the way, the reader finds the same lines, and each parses or is refused.
pub fn check_frames(bytes: &[u8]) {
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

#[cfg(fuzzing)]
pub fn check_config(bytes: &[u8]) {
    crate::discovery::read_in_every_dialect(bytes);
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use crate::catalog::alias::Aliases;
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
            let (text, output) = (unit.repeat(repeats), Output::new(limit));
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
