//! What a delivered file may be called.

use std::fmt;

use crate::base::problem::{Problem, Result};
use crate::base::text;

/// The usual limit is 255, and a number may be added.
const LONGEST_BYTES: usize = 240;
const LONGEST_NUMBERED_BYTES: usize = 255;

/// One visible path component.
#[derive(Debug, Clone)]
pub struct Name(String);

impl Name {
    /// For a new file.
    pub fn proposed(given: &str) -> Result<Self> {
        Self::within(given, LONGEST_BYTES)
    }

    /// For a file that may have been delivered.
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
        } else if given.len() > longest_bytes {
            format!("it is over {longest_bytes} bytes long")
        } else {
            return Ok(Self(given.to_owned()));
        };
        let cause = format!("a file cannot be named {:?}: {fault}", text::shorten(given, 100));
        Err(Problem::new(cause).hint("give a plain name, as in name=\"report.csv\""))
    }

    /// `report.tar.gz`, then `report-2.tar.gz`.
    pub(super) fn numbered(&self, number: u32) -> Self {
        if number == 1 {
            return self.clone();
        }
        let end = self.0.rfind(".tar.").or(self.0.rfind('.')).unwrap_or(self.0.len());
        let (stem, extension) = self.0.split_at(end);
        Self(format!("{stem}-{number}{extension}"))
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
