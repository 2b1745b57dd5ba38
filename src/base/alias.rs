//! Turns arbitrary names into Python identifiers, and suggests corrections for unknown names.

use std::collections::{HashMap, HashSet};

#[rustfmt::skip]
const KEYWORDS: &[&str] = &[
    "False", "None", "True", "and", "as", "assert", "async", "await", "break", "class", "continue",
    "def", "del", "elif", "else", "except", "finally", "for", "from", "global", "if", "import", "in",
    "is", "lambda", "nonlocal", "not", "or", "pass", "raise", "return", "try", "while", "with", "yield",
];

/// The words for operators in API parameter names, such as `DateSent<`. Each operator is listed
/// before the shorter ones that it contains.
#[rustfmt::skip]
const OPERATORS: [(&str, &str); 9] = [
    ("<=", "lte"), (">=", "gte"), ("!=", "ne"), ("<>", "ne"), ("<", "lt"), (">", "gt"), ("=", "eq"),
    ("!", "not"), ("~", "like"),
];

/// Turns a name into a lower-case Python identifier: `GitHub` gives `github`.
pub fn alias_of(name: &str) -> String {
    identifier_of(&name.to_lowercase(), |character| character.is_ascii_alphanumeric())
}

/// Like [`alias_of`], with the words kept apart: `getUser` gives `get_user`.
pub fn snake_case(name: &str) -> String {
    let characters = Vec::from_iter(name.chars());
    let runs = characters.chunk_by(|a, b| a.is_alphanumeric() && b.is_alphanumeric());
    let separated = runs.map(|run| camel_case_parts(run).join(&'_'));
    alias_of(&String::from_iter(separated.flatten()))
}

/// Returns a name in lower case and without punctuation, or `None` if nothing is left of it.
pub fn folded(name: &str) -> Option<String> {
    let letters = name.chars().filter(|it| it.is_alphanumeric()).flat_map(char::to_lowercase);
    Some(String::from_iter(letters)).filter(|folded| !folded.is_empty())
}

/// Returns the Python name of an argument. It keeps case and letters of any script, and turns
/// operators such as `<` into words.
pub fn identifier(name: &str) -> String {
    let is_kept = |character: char| character.is_alphabetic() || character.is_ascii_digit();
    if !name.contains(['<', '>', '=', '!', '~']) {
        return identifier_of(name, is_kept);
    }
    let spelled = OPERATORS.iter().fold(name.to_owned(), |name, (operator, word)| {
        name.replace(operator, &format!(" {word} "))
    });
    identifier_of(spelled.trim_matches([' ', '[', ']']), is_kept)
}

fn identifier_of(name: &str, is_kept: impl Fn(char) -> bool) -> String {
    let mut identifier = String::with_capacity(name.len() + 1);
    let mut in_run_of_others = false;
    for character in name.chars() {
        let is_kept = is_kept(character) || character == '_';
        if is_kept || !in_run_of_others {
            identifier.push(if is_kept { character } else { '_' });
        }
        in_run_of_others = !is_kept;
    }
    if identifier.is_empty() || identifier.starts_with(|first: char| first.is_ascii_digit()) {
        identifier.insert(0, '_');
    }
    if KEYWORDS.contains(&identifier.as_str()) {
        identifier.push('_');
    }
    identifier
}

/// Assigns unique aliases to names. An alias is never reassigned, so code that uses an old one
/// cannot reach the wrong server.
#[derive(Debug, Clone, Default)]
pub struct Aliases {
    by_name: HashMap<String, String>,
    taken: HashSet<String>,
    /// The last numeric suffix given for each base alias. It avoids counting up from 2 each time,
    /// since thousands of names in a non-Latin script can share one base.
    last_suffixes: HashMap<String, u32>,
}

impl Aliases {
    pub fn for_servers() -> Self {
        // No server may get the alias `servers`, because `mcp_servers` is a helper in the sandbox.
        Self { taken: HashSet::from(["servers".to_owned()]), ..Self::default() }
    }

    /// Gives each new name an alias. Names that are already valid aliases go first, so that
    /// `my_tool` never comes to mean `my-tool`.
    pub fn assign<'a>(&mut self, names: impl Iterator<Item = &'a str>) {
        let new = names.filter(|name| !self.by_name.contains_key(*name));
        let mut new: Vec<_> = new.map(|name| (name, alias_of(name))).collect();
        new.sort_by_key(|(name, base)| name != base);
        for (name, base) in new {
            let mut alias = base.clone();
            while !self.taken.insert(alias.clone()) {
                let suffix = self.last_suffixes.entry(base.clone()).or_insert(1);
                *suffix += 1;
                alias = format!("{base}_{suffix}");
            }
            self.by_name.insert(name.to_owned(), alias);
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.by_name.get(name).map(String::as_str)
    }
}

/// Returns a hint for an unknown name: the nearest names in `known` or, if none is near and there
/// are few, all of them.
pub fn suggest<'a>(wanted: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    let wanted = snake_case(crate::base::text::first_chars(wanted, 100));
    let similarity = |name: &str| {
        let alias = snake_case(name);
        let contained = alias.contains(&wanted) || wanted.contains(&alias);
        strsim::normalized_damerau_levenshtein(&wanted, &alias) + if contained { 0.4 } else { 0.0 }
    };
    let mut ranked: Vec<_> = known.map(|name| (similarity(name), name)).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let list =
        |names: &[(f64, &str)]| names.iter().map(|(_, name)| *name).collect::<Vec<_>>().join(", ");
    match ranked.iter().take(3).filter(|(similarity, _)| *similarity >= 0.45).count() {
        0 => (1..=12).contains(&ranked.len()).then(|| format!("there are: {}", list(&ranked))),
        near => Some(format!("did you mean {}?", list(&ranked[..near]))),
    }
}

pub fn camel_case_parts(word: &[char]) -> Vec<&[char]> {
    let is_lower =
        |position: usize| word.get(position).is_some_and(|character| character.is_lowercase());
    // `HTTPServer` splits before its `S`, and `URLs` does not split.
    let starts_part = |position: &usize| {
        word[*position].is_uppercase()
            && (is_lower(position - 1) || is_lower(position + 1) && is_lower(position + 2))
    };
    let bounds: Vec<_> =
        [0].into_iter().chain((1..word.len()).filter(starts_part)).chain([word.len()]).collect();
    bounds.windows(2).map(|pair| &word[pair[0]..pair[1]]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aliases_follow_the_rules() {
        let aliases = ["My-Server", "get-user.Info", "from", "2fa", "a - b", "天気"].map(alias_of);
        assert_eq!(aliases, ["my_server", "get_user_info", "from_", "_2fa", "a_b", "_"]);
    }

    #[test]
    fn snake_case_keeps_words_apart() {
        let names = ["issueCreateComment", "get-user.Info", "getHTTPServer", "listURLs", "Get_Me"];
        assert_eq!(
            names.map(snake_case),
            ["issue_create_comment", "get_user_info", "get_http_server", "list_urls", "get_me"]
        );
    }

    #[test]
    fn an_argument_keeps_the_meaning_of_its_name() {
        let names = ["DateSent<", "n>=", "price[<=]", "a!=", "!tag", "größe", "page[size]", "in"];
        assert_eq!(
            names.map(identifier),
            ["DateSent_lt", "n_gte", "price_lte", "a_ne", "not_tag", "größe", "page_size_", "in_"]
        );
    }

    #[test]
    fn collisions_are_numbered_and_an_alias_never_moves() {
        let mut aliases = Aliases::for_servers();
        aliases.assign(["my-tool", "my_tool", "servers"].into_iter());
        aliases.assign(["My.Tool"].into_iter());
        let given =
            ["my_tool", "my-tool", "My.Tool", "servers"].map(|name| aliases.get(name).unwrap());
        assert_eq!(given, ["my_tool", "my_tool_2", "my_tool_3", "servers_2"]);
    }

    #[test]
    fn suggestions_are_near_misses_or_a_short_list() {
        let suggestion = |wanted| suggest(wanted, ["github", "slack"].into_iter());
        assert_eq!(suggestion("gihtub").unwrap(), "did you mean github?");
        assert_eq!(suggestion("zzz").unwrap(), "there are: github, slack");
    }
}
