//! What a delivered file may be called.

use std::fmt;

use crate::base::problem::{Problem, Result};
use crate::base::text;
use crate::os::paths::fault_in_name;

/// The longest name for a new file. It leaves room for an added number within the usual limit of
/// 255 bytes.
const LONGEST_BYTES: usize = 240;
const LONGEST_NUMBERED_BYTES: usize = 255;

/// A delivered file's name: a single path component that does not start with a dot.
#[derive(Debug, Clone)]
pub struct Name(String);

impl Name {
    /// Validates the name that code gives to a new file.
    pub fn proposed(given: &str) -> Result<Self> {
        Self::within(given, LONGEST_BYTES)
    }

    /// Validates the name of a file that may already have been delivered, and so may have a number
    /// added.
    pub fn existing(given: &str) -> Option<Self> {
        Self::within(given, LONGEST_NUMBERED_BYTES).ok()
    }

    fn within(given: &str, longest_bytes: usize) -> Result<Self> {
        let fault = if given.trim().is_empty() {
            "it is empty".to_owned()
        } else if given.contains(['/', '\\']) {
            "it has a folder in it".to_owned()
        } else if given.starts_with('.') {
            "it starts with a dot".to_owned()
        } else if text::escape_controls(given) != given {
            "it has a control character".to_owned()
        } else if let Some(fault) = fault_in_name(given) {
            fault.to_owned()
        } else if given.len() > longest_bytes {
            format!("it is over {longest_bytes} bytes long")
        } else {
            return Ok(Self(given.to_owned()));
        };
        let cause = format!("a file cannot be named {:?}: {fault}", text::shorten(given, 100));
        Err(Problem::new(cause).hint("give a plain name, as in name=\"report.csv\""))
    }

    /// Adds a number to a name that is taken: `report.tar.gz` becomes `report-2.tar.gz`. After a
    /// number or a month, `-2` would read as part of a date, so `report 2026-11.xlsx` becomes
    /// `report 2026-11 (2).xlsx`.
    pub(super) fn numbered(&self, number: u32) -> Self {
        if number == 1 {
            return self.clone();
        }
        let end = self.0.rfind(".tar.").or(self.0.rfind('.')).unwrap_or(self.0.len());
        let (stem, extension) = self.0.split_at(end);
        let last_word = stem.rsplit(|it: char| !it.is_alphabetic()).next().unwrap_or_default();
        let is_month =
            ["%b", "%B"].iter().any(|it| jiff::fmt::strtime::parse(it, last_word).is_ok());
        if is_month || stem.contains(char::is_numeric) {
            Self(format!("{stem} ({number}){extension}"))
        } else {
            Self(format!("{stem}-{number}{extension}"))
        }
    }

    pub fn mime_type(&self) -> &'static str {
        mime_guess::from_path(&self.0).first_raw().unwrap_or("application/octet-stream")
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_files_number_does_not_read_as_part_of_a_date() {
        for (first, second) in [
            ("sales.xlsx", "sales-2.xlsx"),
            ("market.tar.gz", "market-2.tar.gz"),
            ("report 2026-11.xlsx", "report 2026-11 (2).xlsx"),
            ("2026.csv", "2026 (2).csv"),
            ("report-nov.xlsx", "report-nov (2).xlsx"),
            ("sales November", "sales November (2)"),
        ] {
            assert_eq!(Name::proposed(first).unwrap().numbered(2).to_string(), second);
        }
    }
}
