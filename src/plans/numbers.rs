//! Lists of numbers as people read and type them, such as `3, 7-9`.

use std::collections::BTreeSet;

use crate::base::limits::PLAN_WRITES;
use crate::base::problem::{Problem, Result};
use crate::base::text;

/// Writes numbers as ranges, such as `1-76, 78, 80-99`.
pub fn ranges(mut numbers: Vec<i64>) -> String {
    numbers.sort_unstable();
    numbers.dedup();
    let runs = numbers.chunk_by(|number, next| number + 1 == *next).map(|run| match run {
        [first, .., last] if *first >= 0 => format!("{first}-{last}"),
        [first, .., last] => format!("{first} to {last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(", ")
}

pub fn show<'a>(writes: impl IntoIterator<Item = &'a usize>) -> String {
    ranges(writes.into_iter().map(|number| *number as i64).collect())
}

/// Reads the numbers of writes.
pub fn parse(list: &str) -> Result<BTreeSet<usize>> {
    let mut numbers = BTreeSet::new();
    for item in list.split(',').map(str::trim).filter(|item| !item.is_empty()) {
        let number =
            |text: &str| text.trim().parse().ok().filter(|it| (1..=PLAN_WRITES).contains(it));
        let (first, last) = item.split_once(['-', '–']).unwrap_or((item, item));
        let (first, last) = number(first)
            .zip(number(last))
            .filter(|(first, last)| first <= last)
            .ok_or_else(|| {
            Problem::new(format!(
                "'{}' is not a write's number, or a range of them",
                text::shorten(item, 40)
            ))
            .hint("give a list such as 3,7-9")
        })?;
        numbers.extend(first..=last);
    }
    Ok(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_read_as_it_is_typed_or_shown() {
        assert_eq!(show(&parse(" 9,3, 7 - 8,8,").unwrap()), "3, 7-9");
        for bad in ["0", "x", "9-7", "-3", "1-99999999999", "3 4"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
