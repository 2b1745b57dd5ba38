//! The property checks for the guard, which `crate::properties` runs.

use super::addresses::{self, RecentResults};
use super::{Arguments, PathsNamed, names, targets, words};
use crate::base::problem::Problem;
use crate::base::settings::Environment;
use crate::config::discovery::Endpoint;

/// Checks that the quick test for addresses misses none in a call, and that no address counts as
/// held by a result that only echoes the call.
pub fn check_call(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    assert!(!words::unescape(&text).contains('\\') || text.contains("u005"), "{text}");
    words::has_phrase(&text, &Vec::from_iter(words::words(&text).take(3)));
    names::says_it_only_reads(&text);
    targets::in_text(&text);
    let Ok(arguments) = Arguments::parse(bytes) else { return };
    targets::of_call(&arguments);
    let server = Endpoint::Unusable(Problem::new("it is not needed"));
    assert!(PathsNamed::by(bytes, &server, &Environment::default()).is_ok(), "{text}");
    let mut results = RecentResults::default();
    results.keep(bytes, bytes);
    for address in addresses::in_call(&arguments) {
        assert!(addresses::may_be_in(bytes), "{address} is missed in {text}");
        assert!(!results.have_held(address), "{address} is only echoed in {text}");
    }
}
