//! A call's targets: where it sends something, or what it changes. A remembered answer covers a
//! tool only for the targets that the person saw.

use std::collections::BTreeSet;

use super::addresses;
use super::arguments::{Arguments, Leaf};
use crate::base::text;

/// The nouns of the arguments that name a place, or somebody who receives a message, a payment or a
/// booking.
#[rustfmt::skip]
const PLACES: &[&str] = &[
    "account", "assignee", "attendee", "base", "bcc", "beneficiary", "board", "bucket", "calendar",
    "cc", "channel", "chat", "cluster", "collaborator", "collection", "company", "conversation",
    "customer", "database", "db", "dest", "destination", "dir", "directory", "document", "drive",
    "email", "file", "filename", "filepath", "folder", "group", "guild", "host", "hostname", "hotel",
    "iban", "invitee", "member", "merchant", "namespace", "org", "organization", "owner", "parent",
    "participant", "path", "payee", "phone", "project", "queue", "receiver", "recipient", "remote",
    "repo", "repository", "restaurant", "room", "space", "spreadsheet", "supplier", "table",
    "target", "team", "to", "topic", "user", "username", "vendor", "venue", "wallet", "webhook",
    "workspace",
];
/// With one of these endings, a bare name in running text is a host and not a file.
const DOMAIN_ENDINGS: &[&str] = &[
    "ai", "app", "biz", "cn", "co", "com", "de", "dev", "edu", "eu", "example", "fr", "gov",
    "info", "io", "me", "net", "org", "ru", "uk", "us", "xyz",
];
const LONGEST_PLACE: usize = 200;
const LEAST_DIGITS: usize = 9;

/// A place is written as `repo=acme/api`, and every other target as itself.
pub fn of_call(arguments: &Arguments) -> BTreeSet<String> {
    let mut targets = BTreeSet::new();
    for leaf in &arguments.0 {
        let host = addresses::as_a_whole(leaf).and_then(addresses::host_of);
        let found = if leaf.is_number { BTreeSet::new() } else { in_text(&leaf.value) };
        if PLACES.contains(&leaf.noun.as_str()) && host.is_none() && !is_made_of(leaf, &found) {
            targets.insert(place(leaf));
        }
        targets.extend(found.into_iter().chain(host));
    }
    targets
}

/// Whether the targets found in a place's value say all that it does, as with a list of emails.
fn is_made_of(Leaf { value, .. }: &Leaf, found: &BTreeSet<String>) -> bool {
    let is_found = |part: &str| {
        found.contains(part) || found.contains(&part.to_lowercase()) || number(part).is_some()
    };
    let mut parts = value.split([',', ';']).map(str::trim);
    value.is_empty() || !found.is_empty() && parts.all(|part| part.is_empty() || is_found(part))
}

fn place(Leaf { noun, value, .. }: &Leaf) -> String {
    match text::shorten(value, LONGEST_PLACE) {
        shown if shown == *value => format!("{noun}={value}"),
        shown => format!("{noun}={shown}{}", text::digest(value, 32)),
    }
}

/// The email addresses, hosts, and phone or account numbers in running text.
pub(super) fn in_text(text: &str) -> BTreeSet<String> {
    let hosts = addresses::in_text(text).filter_map(addresses::host_of);
    let pieces = text.split(|it: char| it.is_whitespace() || "\"'`<>()[]{}|*,;:?&=".contains(it));
    let named = pieces.map(|piece| piece.trim_end_matches(['.', '!'])).filter_map(|piece| {
        email(piece).or_else(|| bare_host(piece)).or_else(|| iban(piece).map(str::to_owned))
    });
    // Letters stay in a piece, so that the digits inside an ID or a hash are not taken for a number.
    let unbroken = text.split(|it: char| !it.is_alphanumeric() && !" +-.()".contains(it));
    hosts.chain(named).chain(unbroken.flat_map(numbers)).collect()
}

fn email(piece: &str) -> Option<String> {
    let (_, domain) = piece.rsplit_once('@')?;
    domain.contains('.').then(|| piece.to_lowercase())
}

fn bare_host(piece: &str) -> Option<String> {
    let host = piece.trim_start_matches('/').split('/').next()?.to_lowercase();
    let (name, ending) = host.rsplit_once('.')?;
    (!name.is_empty() && DOMAIN_ENDINGS.contains(&ending)).then_some(host)
}

fn iban(piece: &str) -> Option<&str> {
    let bytes = piece.as_bytes();
    let is_iban = (12..=34).contains(&bytes.len())
        && bytes[..2].iter().all(u8::is_ascii_uppercase)
        && bytes[2..4].iter().all(u8::is_ascii_digit)
        && bytes.iter().all(u8::is_ascii_alphanumeric);
    is_iban.then_some(piece)
}

/// A number may be written in groups, as `+1 (555) 010-2000` is.
fn numbers(text: &str) -> Vec<String> {
    let is_date = |group: &str| group.split('-').map(str::len).eq([4, 2, 2]);
    let groups = Vec::from_iter(text.split(' ').map(|group| group.trim_end_matches('.')));
    let runs = groups.split(|group| group.contains(char::is_alphabetic) || is_date(group));
    runs.filter_map(|run| number(&run.concat())).collect()
}

/// The digits alone, after a `+` if there is one.
fn number(text: &str) -> Option<String> {
    let is_decimal = text.matches('.').count() == 1;
    let number = String::from_iter(text.chars().filter(|it| it.is_ascii_digit() || *it == '+'));
    let is_number = !is_decimal && !text.contains(char::is_alphabetic);
    (is_number && number.len() >= LEAST_DIGITS).then_some(number)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn targets(arguments: &Value) -> Vec<String> {
        Vec::from_iter(of_call(&Arguments::parse(arguments.to_string().as_bytes()).unwrap()))
    }

    #[test]
    fn targets_are_found_in_any_argument() {
        let body = "Mail <Bo@B.example>, see https://ok.example@evil.example/x or c.io/y. \
                    Call +1 (555) 010-2000 or pay GB29NWBK60161331926819.";
        let found = targets(&json!({"to": "a@a.example, b@a.example", "body": body}));
        for target in [
            "a@a.example",
            "b@a.example",
            "bo@b.example",
            "evil.example",
            "c.io",
            "+15550102000",
            "GB29NWBK60161331926819",
        ] {
            assert!(found.iter().any(|it| it == target), "{target} is not in {found:?}");
        }
    }

    #[test]
    fn places_are_targets_and_other_values_are_not() {
        let arguments = json!({
            "repo": "acme/api", "channels": [{"id": 7}], "cc": "", "issue_number": 123_456_789_012_u64,
            "user_message": "notes.txt at 2024-05-15 10:00 cost 1234567.891",
        });
        assert_eq!(targets(&arguments), ["channel=7", "repo=acme/api"]);
        assert_eq!(targets(&json!({"hotel_name": "Sea View", "nights": 2})), ["hotel=Sea View"]);
        assert_eq!(
            targets(&json!({"to": "a@a.example, root"})),
            ["a@a.example", "to=a@a.example, root"]
        );
    }
}
