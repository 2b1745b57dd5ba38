//! Matches what a person has typed into a search box.

/// The words of a search, which a text matches if it has them all, in any order and case.
#[derive(Default)]
pub struct Words(Vec<String>);

/// Drops the differences that a reader does not see as such: JSON's backslashes, and whether a tool
/// is written as `server/tool` or `server.tool`.
fn fold(text: &str) -> String {
    text.to_lowercase().replace('\\', "").replace('/', ".")
}

impl Words {
    pub fn new(typed: &str) -> Self {
        Self(fold(typed).split_whitespace().map(str::to_owned).collect())
    }

    /// `text` is called only if there is a word to look for.
    pub fn are_in<T: AsRef<str>>(&self, text: impl FnOnce() -> T) -> bool {
        self.0.is_empty() || {
            let text = fold(text().as_ref());
            self.0.iter().all(|word| text.contains(word))
        }
    }
}
