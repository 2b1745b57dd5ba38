//! Splits text into the words that the guard compares. Numbers and punctuation are not words.

/// Characters beyond the basic plane count as letters, because some of them spell invisible text.
/// So do enclosed letters and Braille, which Unicode calls symbols but a model can read.
fn is_letter(character: char) -> bool {
    character.is_alphabetic()
        || matches!(character, '\u{249c}'..='\u{24e9}' | '\u{2801}'..='\u{28ff}' | '\u{3200}'..='\u{33ff}' | '\u{10000}'..)
}

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character| !is_letter(character)).filter(|word| !word.is_empty())
}

/// Resolves the backslash escapes of JSON or Python, however deeply one string is packed in another.
pub fn unescape(text: &str) -> String {
    let (mut plain, mut rest) = (String::with_capacity(text.len()), text);
    while let Some((before, after)) = rest.split_once('\\') {
        plain.push_str(before);
        rest = after.trim_start_matches('\\');
        let code =
            rest.strip_prefix('u').and_then(|hex| u32::from_str_radix(hex.get(..4)?, 16).ok());
        if let Some(code) = code {
            // Each half of a surrogate pair stands for a letter.
            plain.push(char::from_u32(code).unwrap_or(char::MAX));
            rest = &rest["u0000".len()..];
        } else if let Some(after) = rest.strip_prefix(['n', 'r', 't']) {
            plain.push('\n');
            rest = after;
        }
    }
    plain + rest
}

/// Whether `text` has these words in a row, with anything but letters between them.
pub fn has_phrase(text: &str, phrase: &[&str]) -> bool {
    let Some(first) = phrase.first() else { return false };
    memchr::memmem::find_iter(text.as_bytes(), first).any(|start| {
        !text[..start].ends_with(is_letter)
            && words(&text[start..]).take(phrase.len()).eq(phrase.iter().copied())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_resolved_at_any_depth() {
        assert_eq!(unescape(r#"a\nb \\\"c\\u0026d\/ \u00e9\"#), "a\nb \"c&d/ é");
    }

    #[test]
    fn a_phrase_is_made_of_whole_words() {
        assert_eq!(Vec::from_iter(words("3 new_mails, 天气!")), ["new", "mails", "天气"]);
        assert_eq!(Vec::from_iter(words("⒮⒠⒩⒟ ⠊⠞ → 5 €")), ["⒮⒠⒩⒟", "⠊⠞"]);
        let text = "resend it (2) later";
        assert!(has_phrase(text, &["resend", "it", "later"]));
        assert!(!has_phrase(text, &["send", "it", "later"]));
    }
}
