//! Finds mistakes in the bridge's own configuration files that would otherwise be silently ignored.
//!
//! Entries are often pasted from a client along with that client's own keys, so an unknown key is
//! reported only if it is close to one that the bridge reads.

use serde_json::Value;

use crate::base::problem::Problem;

#[rustfmt::skip]
const ENTRY_KEYS: &[&str] = &[
    "command", "args", "env", "cwd", "envFile", "url", "headers", "type", "headersHelper", "oauth",
    "description", "timeout", "startupTimeout", "concurrency", "roots", "includeTools",
    "disabledTools", "disabled", "enabled", "shared", "perUser", "sandbox", "sandboxEnabled",
    "openapi", "baseUrl", "credentialHosts", "safeGets",
    // The remaining keys are other clients' spellings, which the bridge also reads.
    "auth", "bearer_token_env_var", "disabled_tools", "enabled_tools", "env_http_headers",
    "env_vars", "environment", "excludeTools", "http_headers", "http_headers_helper", "httpUrl",
    "scopes", "serverUrl",
];
#[rustfmt::skip]
const OAUTH_KEYS: &[&str] = &[
    "clientId", "clientSecret", "scope", "scopes", "callbackPort", "redirectUri",
    "client_id", "client_secret", "callback_port", "callback_url", "redirect_uri",
];
/// Other clients' keys that are not reported as typos, although they resemble ours.
const FOREIGN_KEYS: [&str; 1] = ["tools"];
const TOOL_LISTS: [&str; 5] =
    ["includeTools", "disabledTools", "enabled_tools", "disabled_tools", "excludeTools"];

pub fn in_entry(entry: &Value) -> Vec<Problem> {
    let mut slips = misspelt_keys(entry, ENTRY_KEYS);
    slips.extend(misspelt_keys(&entry["oauth"], OAUTH_KEYS));
    let mut expect = |key: &str, is_sound: fn(&Value) -> bool, form: &str| {
        if !entry[key].is_null() && !is_sound(&entry[key]) {
            slips.push(ignored(key).hint(format!("write it as {form}")));
        }
    };
    for key in ["timeout", "startupTimeout"] {
        expect(key, |value| super::document::count(value).is_some(), "milliseconds, such as 30000");
    }
    if !entry["openapi"].is_null() && (!entry["url"].is_null() || !entry["command"].is_null()) {
        let hint = "remove \"url\" and \"command\"; the address of an API is its \"baseUrl\"";
        return vec![ignored("openapi").hint(hint)];
    }
    for key in TOOL_LISTS {
        expect(key, Value::is_array, "a list of names");
    }
    slips
}

pub fn misspelt_keys(object: &Value, known: &[&str]) -> Vec<Problem> {
    let keys = object.as_object().into_iter().flat_map(|object| object.keys());
    keys.filter(|key| !known.contains(&key.as_str()) && !FOREIGN_KEYS.contains(&key.as_str()))
        .filter_map(|key| {
            Some(ignored(key).hint(format!("did you mean \"{}\"?", meant_by(key, known)?)))
        })
        .collect()
}

fn ignored(key: &str) -> Problem {
    Problem::new(format!("\"{key}\" is ignored"))
}

fn meant_by<'a>(key: &str, known: &[&'a str]) -> Option<&'a str> {
    // A key that starts with `_`, `$` or `/` is no typo, since that is how people comment one out.
    if key.starts_with(['_', '$', '/']) {
        return None;
    }
    let plain = |key: &str| key.replace(['_', '-'], "").to_lowercase();
    let key = plain(crate::base::text::first_chars(key, 100));
    let distances = known.iter().map(|it| (strsim::osa_distance(&key, &plain(it)), *it));
    let (distance, nearest) = distances.min_by_key(|(distance, _)| *distance)?;
    (distance <= if nearest.len() > 6 { 2 } else { 1 }).then_some(nearest)
}
