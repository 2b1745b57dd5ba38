//! Verbs that tool names use for one another, so that "save a file" finds `write_file`.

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

/// The verbs that can stand for the word with this `stem`, itself included.
pub fn alike(stem: &str, stem_of: impl Fn(&str) -> String) -> Vec<String> {
    // Stemming keeps a word's first letter, and is too slow to spend on the others.
    let is_it = |verb: &&str| stem.starts_with(&verb[..1]) && stem_of(verb) == stem;
    let groups = ALIKE.iter().filter(|group| group.iter().any(is_it));
    groups.flat_map(|group| group.iter().map(|verb| stem_of(verb))).collect()
}
