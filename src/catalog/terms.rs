//! Splits names, descriptions and queries into the words that search compares.

use crate::base::alias::camel_case_parts;

#[rustfmt::skip]
const STOP_WORDS: &[&str] = &[
    "a", "about", "all", "also", "an", "and", "any", "are", "as", "at", "be", "been", "by", "can",
    "could", "do", "does", "each", "for", "from", "has", "have", "how", "i", "if", "in", "into", "is",
    "it", "its", "may", "me", "my", "not", "of", "on", "or", "our", "should", "so", "such", "than",
    "that", "the", "their", "them", "then", "there", "these", "they", "this", "those", "to", "was",
    "we", "were", "what", "when", "where", "which", "who", "will", "with", "would", "you", "your",
];

/// Splits `text` into lower-case words. `getUser` gives `get`, `user` and `getuser`. A script that
/// is written without spaces gives each character and each adjacent pair.
pub fn words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    let characters: Vec<char> = text.chars().collect();
    let class = |character: &char| (is_unspaced(*character), character.is_alphanumeric());
    for run in characters.chunk_by(|a, b| class(a) == class(b)) {
        match class(&run[0]) {
            (true, _) => words.extend(run.windows(1).chain(run.windows(2)).map(String::from_iter)),
            (false, true) => {
                let parts = camel_case_parts(run);
                let whole = (parts.len() > 1).then_some(run);
                let parts = parts.into_iter().chain(whole);
                words.extend(parts.map(|part| String::from_iter(part).to_lowercase()));
            }
            (false, false) => {}
        }
    }
    words.retain(|word| STOP_WORDS.binary_search(&word.as_str()).is_err());
    words
}

/// Writes a name as separate words: `getUser_info` gives `get User info`.
pub fn spelled_out(name: &str) -> String {
    let characters: Vec<char> = name.chars().collect();
    let runs = characters.split(|character| !character.is_alphanumeric());
    let parts = runs.filter(|run| !run.is_empty()).flat_map(camel_case_parts);
    Vec::from_iter(parts.map(String::from_iter)).join(" ")
}

/// Whether `character` is Chinese, Japanese or Korean, where spaces do not reliably separate words.
fn is_unspaced(character: char) -> bool {
    matches!(character, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_come_from_every_naming_style() {
        assert!(STOP_WORDS.is_sorted());
        let expected = ["list", "urls", "http", "server", "httpserver", "天", "气", "天气"];
        assert_eq!(words("list_the URLs of HTTPServer天气"), expected);
        assert_eq!(spelled_out("__getUser-of_HTTPServer"), "get User of HTTP Server");
    }
}
