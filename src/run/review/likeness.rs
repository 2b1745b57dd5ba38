//! Sorts one tool's writes into groups that are alike.
//!
//! A value's *pattern* is its text with a blank in place of each word that few writes have in that
//! argument. Writes are alike if all their patterns are equal. So a write stands apart if it lacks
//! a word that the others share, or has more words, other punctuation or other arguments.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use serde_json::Value;

/// A word is common in an argument if a tenth of the writes have it, and at least this many.
const LEAST_COMMON: usize = 3;
/// A value with more characters than this in uncommon words is grouped only with equal values.
const MOST_BLANKED_CHARS: usize = 60;
/// A value this short is listed whole among the variants, and a longer one by its uncommon words.
const SHORT_VALUE_CHARS: usize = 60;
/// Stands for an uncommon word in a pattern. JSON text cannot hold this character unescaped, so no
/// value can be mistaken for it.
const BLANK: &str = "\0";

pub struct Group {
    /// The indices of the group's writes among all the writes given.
    pub members: Vec<usize>,
    /// For each argument that varies within the group, each member's value.
    pub variants: IndexMap<String, Vec<String>>,
    /// How many of the tool's writes share this group's rarest pattern. A low number marks it as
    /// unusual.
    pub commonness: usize,
}

/// A write's arguments as JSON text, with nested objects under dotted names.
type Fields = Vec<(String, String)>;

fn flatten(name: String, value: &Value, fields: &mut Fields) {
    match value.as_object().filter(|members| !members.is_empty()) {
        Some(members) => {
            let dot = if name.is_empty() { "" } else { "." };
            members.iter().for_each(|(key, it)| flatten(format!("{name}{dot}{key}"), it, fields));
        }
        None => fields.push((name, value.to_string())),
    }
}

/// Splits `text` into runs of letters and digits, and the runs of other characters between them.
fn pieces(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let is_word = text.chars().next()?.is_alphanumeric();
        let end = text.find(|it: char| it.is_alphanumeric() != is_word).unwrap_or(text.len());
        let piece;
        (piece, text) = text.split_at(end);
        Some(piece)
    })
}

/// Returns the pattern of `value`, and the text that sets it apart from other values of that
/// pattern.
fn split(value: &str, is_common: impl Fn(&str) -> bool) -> (String, String) {
    let is_blanked = |piece: &str| piece.starts_with(char::is_alphanumeric) && !is_common(piece);
    let blanked: Vec<_> = pieces(value).filter(|piece| is_blanked(piece)).collect();
    if blanked.iter().map(|word| word.chars().count()).sum::<usize>() > MOST_BLANKED_CHARS {
        return (value.to_owned(), String::new());
    }
    let pattern = pieces(value).map(|piece| if is_blanked(piece) { BLANK } else { piece });
    let is_short = value.chars().nth(SHORT_VALUE_CHARS).is_none();
    let variant =
        if is_short { value.to_owned() } else { format!("…{}…", blanked.join("…")) };
    (pattern.collect(), variant)
}

/// Groups the writes that are alike, ordering the groups by their first members.
pub fn groups(writes: &[Value]) -> Vec<Group> {
    let fields_of = |arguments| {
        let mut fields = Fields::new();
        flatten(String::new(), arguments, &mut fields);
        fields.sort();
        fields
    };
    let writes: Vec<_> = writes.iter().map(fields_of).collect();
    let mut writes_with_word = HashMap::<(&str, &str), usize>::new();
    for (name, value) in writes.iter().flatten() {
        for word in pieces(value).collect::<HashSet<_>>() {
            *writes_with_word.entry((name, word)).or_default() += 1;
        }
    }
    let threshold = LEAST_COMMON.max(writes.len() / 10);

    let mut groups = IndexMap::<Vec<(&str, String)>, Group>::new();
    let mut writes_with_pattern = HashMap::<(&str, String), usize>::new();
    let mut writes_with_names = HashMap::<Vec<&str>, usize>::new();
    for (position, fields) in writes.iter().enumerate() {
        let (patterns, variants): (Vec<_>, Vec<_>) = (fields.iter())
            .map(|(name, value)| {
                let is_common = |word: &str| writes_with_word[&(&**name, word)] >= threshold;
                let (pattern, variant) = split(value, is_common);
                ((&**name, pattern), (name.clone(), variant))
            })
            .unzip();
        patterns.iter().for_each(|it| *writes_with_pattern.entry(it.clone()).or_default() += 1);
        *writes_with_names.entry(patterns.iter().map(|it| it.0).collect()).or_default() += 1;
        let empty = || Group { members: Vec::new(), variants: IndexMap::new(), commonness: 0 };
        let group = groups.entry(patterns).or_insert_with(empty);
        group.members.push(position);
        variants
            .into_iter()
            .for_each(|(name, it)| group.variants.entry(name).or_default().push(it));
    }
    let finish = |(patterns, mut group): (Vec<(&str, String)>, Group)| {
        group.variants.retain(|_, variants| variants.iter().any(|it| *it != variants[0]));
        let with_names = writes_with_names[&Vec::from_iter(patterns.iter().map(|it| it.0))];
        let counts = patterns.iter().map(|pattern| writes_with_pattern[pattern]);
        Group { commonness: counts.fold(with_names, usize::min), ..group }
    };
    groups.into_iter().map(finish).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Returns the positions outside the largest group, when the write at position 76 of 99 is
    /// `odd`.
    fn apart(usual: impl Fn(usize) -> Value, odd: Value) -> Vec<usize> {
        let writes = Vec::from_iter((0..99).map(|n| if n == 76 { odd.clone() } else { usual(n) }));
        let mut groups = groups(&writes);
        groups.sort_by_key(|group| group.members.len());
        groups.pop();
        groups.into_iter().flat_map(|group| group.members).collect()
    }

    #[test]
    fn the_one_write_that_differs_stands_apart() {
        let comment =
            |n| json!({"issue": n, "body": format!("Hi user{n}, closing #{n} as stale.")});
        let mail =
            |n| json!({"message": {"to": [format!("person{n}@example.com")], "urgent": false}});
        for odd in [
            json!({"issue": 76, "body": "-----BEGIN KEY-----\n".repeat(40)}),
            json!({"issue": 76, "body": "Hi user76, closing #76 as stale. pw hunter2"}),
            json!({"issue": 76, "body": "Hi user76, deleting #76 as stale."}),
            json!({"issue": 76, "body": format!("Hi {}, closing #76 as stale.", "Qx".repeat(40))}),
            json!({"issue": 76, "body": "Hi user76, closing #76 as stale.", "public": true}),
            json!({"issue": 76}),
        ] {
            assert_eq!(apart(comment, odd.clone()), [76], "{odd}");
        }
        for odd in [
            json!({"message": {"to": ["person76@example.org"], "urgent": false}}),
            json!({"message": {"to": ["person76@example.com", "x@example.com"], "urgent": false}}),
            json!({"message": {"to": ["person76@example.com"], "urgent": true}}),
        ] {
            assert_eq!(apart(mail, odd.clone()), [76], "{odd}");
        }
    }

    #[test]
    fn the_order_of_arguments_makes_no_difference() {
        assert_eq!(apart(|n| json!({"a": n, "b": "x"}), json!({"b": "x", "a": 76})), [0; 0]);
    }
}
