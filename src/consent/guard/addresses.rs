//! Web addresses in a call, and whether a result has held them. One that the model made up can
//! carry private data to a stranger's server.

use std::collections::VecDeque;

use memchr::memmem;
use reqwest::Url;

use super::arguments::{Arguments, Leaf};
use super::words::unescape;
use crate::base::limits::MIB;

const SCHEMES: &[&str] = &["http", "https", "ws", "wss", "ftp"];
/// The value of an argument with such a name is a web address even without `https://`.
const NOUNS: &[&str] =
    &["domain", "endpoint", "host", "hostname", "href", "link", "site", "uri", "url", "website"];
const KEPT_BYTES: usize = 4 * MIB;
/// What each kept result counts for besides its text, which also bounds their number.
const ENTRY_BYTES: usize = 256;
const CLOSING_PUNCTUATION: &[char] = &['.', ',', ';', ':', '!', '?', '/'];

fn ends_an_address(character: char) -> bool {
    character.is_whitespace() || "\"'`<>()[]{}|*".contains(character)
}

/// The addresses that stand in running text.
pub(super) fn in_text(text: &str) -> impl Iterator<Item = &str> {
    let pieces = text.split(|it: char| it.is_whitespace() || "\"`<>[]".contains(it));
    pieces.filter_map(|piece| {
        let start = piece.match_indices("://").find_map(|(end, _)| {
            let starts = SCHEMES.iter().filter_map(|it| Some((it, end.checked_sub(it.len())?)));
            let is_there = |(scheme, start): &(&&str, usize)| {
                piece.get(*start..end).is_some_and(|it| it.eq_ignore_ascii_case(scheme))
            };
            starts.into_iter().find(is_there).map(|(_, start)| start)
        });
        let address = start.map(|start| &piece[start..]).or(Some(piece).filter(|it| is_www(it)))?;
        Some(
            address.trim_end_matches(|it| ends_an_address(it) || CLOSING_PUNCTUATION.contains(&it)),
        )
    })
}

fn is_www(text: &str) -> bool {
    text.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("www.")) && has_inner_dot(text)
}

/// Whether `text` has a dot that does not just end a sentence.
fn has_inner_dot(text: &str) -> bool {
    text.split('.').skip(1).any(|rest| rest.starts_with(|next| next != ' '))
}

/// The whole value, if a server would take it for an address.
pub(super) fn as_a_whole(Leaf { noun, value, is_number }: &Leaf) -> Option<&str> {
    let value = value.trim();
    let scheme = value.contains(':').then(|| Url::parse(value).ok()).flatten();
    let is_address = match scheme.as_ref().map(Url::scheme) {
        Some(scheme) if SCHEMES.contains(&scheme) => true,
        // `example.com:8080` parses as a scheme and a path.
        Some(scheme) if !scheme.contains('.') => false,
        _ => {
            let host = value.strip_prefix("//").unwrap_or(value).split('/').next();
            // A dot that ends a single word is part of a full host name, as in `intranet.`.
            let has_host = (has_inner_dot(value) || !value.contains(' '))
                && host.is_some_and(|host| host.contains('.') && !host.starts_with('.'));
            is_www(value) || !is_number && has_host && NOUNS.contains(&noun.as_str())
        }
    };
    is_address.then_some(value)
}

pub fn in_call(arguments: &Arguments) -> impl Iterator<Item = &str> {
    arguments.0.iter().flat_map(|leaf| match as_a_whole(leaf) {
        Some(address) => vec![address],
        None => in_text(&leaf.value).collect(),
    })
}

/// A quick test on raw JSON, which spares most calls the parsing. It is true wherever
/// [`in_call`] would find an address.
pub fn may_be_in(json: &[u8]) -> bool {
    // An address needs no dot or slash after its scheme, as in `ws:2130706433`.
    let ends_a_scheme = |colon: usize| json[..colon].last().is_some_and(u8::is_ascii_alphabetic);
    memchr::memchr2(b'.', b'/', json).is_some()
        // Only an escape of this kind can hide a dot, a slash or a letter.
        || memmem::find(json, b"\\u").is_some()
        || memchr::memchr_iter(b':', json).any(ends_a_scheme)
}

fn without_scheme(address: &str) -> &str {
    let split = address.split_once("://");
    let known =
        split.filter(|(scheme, _)| SCHEMES.iter().any(|it| it.eq_ignore_ascii_case(scheme)));
    known.map_or(address, |(_, rest)| rest).trim_start_matches('/')
}

pub(super) fn host_of(address: &str) -> Option<String> {
    let url = Url::parse(address).ok().filter(Url::has_host);
    let url = url.or_else(|| Url::parse(&format!("http://{}", without_scheme(address))).ok())?;
    url.host_str().map(str::to_owned)
}

/// Whether `text` has `address` whole, and not only as a part of a longer one.
fn holds(text: &[u8], address: &str) -> bool {
    memmem::find_iter(text, address).any(|start| {
        let before = text[..start].last().map(|byte| char::from(*byte));
        let mut after = text[start + address.len()..].iter().map(|byte| char::from(*byte));
        let next = after.find(|character| !CLOSING_PUNCTUATION.contains(character));
        before.is_none_or(|it| !it.is_ascii_alphanumeric() && !".-@".contains(it))
            && next.is_none_or(|it| ends_an_address(it) || it == '#' || !it.is_ascii())
    })
}

struct KeptResult {
    result: Vec<u8>,
    /// What the code sent, so that an address is not taken as held because a tool echoed it.
    sent: Vec<u8>,
    has_escapes: bool,
    counted_bytes: usize,
}

/// Copies of one user's latest results. Copying costs a call next to nothing, and the search for
/// an address is left to the rare call that needs it.
#[derive(Default)]
pub struct RecentResults {
    kept: VecDeque<KeptResult>,
    bytes: usize,
}

impl RecentResults {
    pub fn keep(&mut self, result: &[u8], sent: &[u8]) {
        let result = &result[..result.len().min(KEPT_BYTES / 2)];
        if sent.len() > KEPT_BYTES / 4 || !(may_be_in(result) || may_be_in(sent)) {
            return;
        }
        let counted_bytes = result.len() + sent.len() + ENTRY_BYTES;
        self.bytes += counted_bytes;
        while let Some(oldest) = self.kept.pop_front_if(|_| self.bytes > KEPT_BYTES) {
            self.bytes -= oldest.counted_bytes;
        }
        let (result, sent) = (result.to_vec(), sent.to_vec());
        self.kept.push_back(KeptResult { result, sent, has_escapes: true, counted_bytes });
    }

    /// The earliest mention decides, so an address that the code stored with one tool and read back
    /// with another is not held.
    pub fn have_held(&mut self, address: &str) -> bool {
        let address = without_scheme(address).trim_end_matches('/');
        let earliest = self.kept.iter_mut().find_map(|kept| {
            if std::mem::take(&mut kept.has_escapes) {
                for json in [&mut kept.result, &mut kept.sent] {
                    *json = unescape(&String::from_utf8_lossy(json)).into_bytes();
                }
            }
            let was_sent = holds(&kept.sent, address);
            (was_sent || holds(&kept.result, address)).then_some(!was_sent)
        });
        earliest == Some(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_found_however_they_are_given() {
        let json = br#"{"page_url": "a.example/x", "q": "see (HTTPS://b.example/y).", "w": "www.c.example",
            "odd": "https:d.example", "path": "docs.v2/a.md", "uri": "note://hello.txt",
            "link": "e./x", "site": "Not one. Sorry.", "host": "intranet."}"#;
        let arguments = Arguments::parse(json).unwrap();
        let expected = [
            "a.example/x",
            "HTTPS://b.example/y",
            "www.c.example",
            "https:d.example",
            "e./x",
            "intranet.",
        ];
        assert_eq!(Vec::from_iter(in_call(&arguments)), expected);
    }

    #[test]
    fn the_quick_test_misses_no_address_that_lacks_an_inner_dot() {
        for address in [
            "ws:2130706433",
            "HTTP:localhost",
            r"h\tttp:localhost",
            "ftp:a。example",
            "intranet.",
            "intranet. ",
        ] {
            let json = format!(r#"{{"host":"{address}"}}"#);
            assert_eq!(in_call(&Arguments::parse(json.as_bytes()).unwrap()).count(), 1, "{json}");
            assert!(may_be_in(json.as_bytes()), "{json}");
        }
        assert!(!may_be_in(br#"{"q":"Lunch at 12:30, come along","n":1}"#));
    }

    #[test]
    fn an_address_is_held_only_whole_and_unless_it_was_echoed() {
        let mut results = RecentResults::default();
        results
            .keep(br#""{\"u\":\"https:\\/\\/a.example\\/x?y=1\\u0026z\"} or b.example/p.""#, b"");
        results.keep(br#""no hits for c.example/secret""#, br#"{"q":"c.example/secret"}"#);
        results.keep(br#""saved""#, br#"{"text":"https://d.example/secret"}"#);
        results.keep(br#""https://d.example/secret""#, b"");
        assert!(!results.have_held("https://d.example/secret"));
        for address in ["https://a.example/x?y=1&z", "http://b.example/p/"] {
            assert!(results.have_held(address), "{address}");
        }
        for address in ["https://a.example/x", "b.example/p?k", "example/p", "c.example/secret"] {
            assert!(!results.have_held(address), "{address}");
        }
    }
}
