//! A small dictionary of the words that records and their fields are commonly named with.

use std::collections::HashSet;
use std::sync::LazyLock;

/// Common words of field names, in lower case. Words that are also common first names, such as
/// `mark` and `bill`, are left out.
pub static FIELD_WORDS: LazyLock<HashSet<&str>> =
    LazyLock::new(|| include_str!("field_words.txt").split_whitespace().collect());
