//! What the name of a tool or an argument says about it.

use crate::base::alias::camel_case_parts;

#[rustfmt::skip]
const READING: &[&str] = &[
    "browse", "check", "count", "describe", "fetch", "find", "get", "inspect", "list", "lookup",
    "ls", "query", "read", "retrieve", "search", "show", "view",
];

const READING_OR_NOUNS: &[&str] = &["check", "count", "list", "query", "search", "view"];

#[rustfmt::skip]
const DELETING: &[&str] = &[
    "clear", "del", "delete", "destroy", "drop", "erase", "prune", "purge", "remove", "rm", "trash",
    "truncate", "unlink", "wipe",
];

/// These mean a change wherever they stand in a name, as in `todo_list_add`.
#[rustfmt::skip]
const CHANGING: &[&str] = &[
    "accept", "activate", "add", "append", "apply", "approve", "assign", "ban", "buy", "cancel",
    "close", "create", "deactivate", "disable", "edit", "enable", "exec", "execute", "grant",
    "insert", "join", "kick", "kill", "leave", "logout", "modify", "move", "pay", "publish", "put",
    "reboot", "register", "reject", "rename", "reopen", "replace", "reschedule", "reserve", "reset",
    "restart", "restore", "revoke", "rotate", "save", "send", "set", "submit", "subscribe",
    "terminate", "toggle", "uninstall", "unsubscribe", "update", "upload", "upsert", "write",
];

/// These are nouns too, so after a reading verb they name what is read, as in `get_order`.
#[rustfmt::skip]
const CHANGING_OR_NOUNS: &[&str] = &[
    "archive", "block", "book", "change", "comment", "commit", "complete", "confirm", "copy", "deploy", "empty",
    "follow", "fork", "forward", "import", "install", "invite", "lock", "login", "mark", "merge",
    "order", "patch", "post", "push", "refund", "reply",
    "rerun", "resolve", "retry", "run", "schedule", "share", "star", "start",
    "stop", "store", "sync", "transfer", "trigger",
];

/// In lower case: `listPull-requests` gives `list`, `pull` and `requests`.
pub(super) fn words_of(name: &str) -> Vec<String> {
    let characters = Vec::from_iter(name.chars());
    let runs = characters.split(|it| !it.is_alphabetic()).filter(|run| !run.is_empty());
    runs.flat_map(camel_case_parts).map(|part| String::from_iter(part).to_lowercase()).collect()
}

fn is_in(list: &[&str], word: &str) -> bool {
    list.contains(&word)
}

fn changes(words: &[String]) -> bool {
    let before_a_read = words.iter().take_while(|word| !is_in(READING, word));
    let has_second_action = words.windows(2).any(|pair| match (&*pair[0], &*pair[1]) {
        ("check", "in" | "out") => true,
        ("and" | "or" | "then", next) => is_in(CHANGING_OR_NOUNS, next),
        _ => false,
    });
    // In `mailing_list_invite` the list is what is changed, and the last word is the verb.
    let ends_in_its_verb = matches!(words, [_, .., noun, last]
        if is_in(READING_OR_NOUNS, noun) && is_in(CHANGING_OR_NOUNS, last));
    has_second_action
        || ends_in_its_verb
        || words.iter().any(|word| is_in(CHANGING, word) || is_in(DELETING, word))
        || before_a_read.into_iter().any(|word| is_in(CHANGING_OR_NOUNS, word))
}

pub fn says_it_changes(tool: &str) -> bool {
    changes(&words_of(tool))
}

pub fn says_it_only_reads(tool: &str) -> bool {
    let words = words_of(tool);
    words.iter().any(|word| is_in(READING, word)) && !changes(&words)
}

pub fn says_it_deletes(tool: &str) -> bool {
    words_of(tool).iter().any(|word| is_in(DELETING, word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_reads_only_if_it_names_no_change() {
        for name in ["fetch", "get_order", "slack_list_channels", "issues.listComments", "query"] {
            assert!(says_it_only_reads(name), "{name}");
        }
        let writes = ["get_or_create", "todo_list_add", "mark_as_read", "run_query", "check_out"];
        for name in writes.into_iter().chain(["find_and_book", "forget", "listen", "budget"]) {
            assert!(!says_it_only_reads(name), "{name}");
        }
        for name in ["mailing_list_invite", "complete_list_item", "rerun_check"] {
            assert!(!says_it_only_reads(name), "{name}");
        }
        assert!(says_it_changes("chat_postMessage") && !says_it_changes("userCurrent"));
        assert!(says_it_deletes("bulkDeleteRows") && !says_it_deletes("undelete"));
    }
}
