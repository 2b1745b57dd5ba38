//! Groups of verbs that are synonyms in tool names, so that "save a file" finds `write_file`.

pub const EDITING: &[&str] = &["alter", "change", "edit", "modify", "patch", "set", "update"];

const ALIKE: &[&[&str]] = &[
    &["add", "append", "insert", "put"],
    &["add", "create", "generate", "make", "new"],
    EDITING,
    &["cancel", "close", "kill", "quit", "stop", "terminate"],
    &["check", "validate", "verify"],
    &["clear", "delete", "drop", "erase", "forget", "remove"],
    &["clone", "copy", "duplicate"],
    &["combine", "join", "merge"],
    &["compare", "diff"],
    &["convert", "transform", "turn"],
    &["display", "list", "show", "view"],
    &["download", "fetch", "get", "load", "read", "retrieve"],
    &["execute", "launch", "run", "start"],
    &["find", "locate", "lookup", "query", "search"],
    &["go", "navigate", "visit"],
    &["move", "rename"],
    &["open", "reopen"],
    &["post", "send"],
    &["put", "save", "store", "write"],
];

/// Returns the stems of the verbs that are synonyms of `stem`, including `stem` itself.
pub fn alike(stem: &str, stem_of: impl Fn(&str) -> String) -> Vec<String> {
    // Stemming is slow and keeps a word's first letter, so only verbs with that letter are stemmed.
    let is_it = |verb: &&str| stem.starts_with(&verb[..1]) && stem_of(verb) == stem;
    let groups = ALIKE.iter().filter(|group| group.iter().any(is_it));
    groups.flat_map(|group| group.iter().map(|verb| stem_of(verb))).collect()
}
