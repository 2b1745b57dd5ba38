//! Says where a redirect that was not followed leads.

use reqwest::Response;
use reqwest::header::LOCATION;

/// A step of the configured path that is this long may be a key, as in many hosted servers' URLs.
const SHORTEST_KEY: usize = 16;

/// The address without what may be a credential: its user, its query and long steps of our path.
pub fn destination(response: &Response) -> Option<String> {
    let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
    let url = response.url().join(location?.to_str().ok()?).ok()?;
    let keys = response.url().path().split('/').filter(|step| step.len() >= SHORTEST_KEY);
    let path = keys.fold(url.path().to_owned(), |path, key| path.replace(key, "…"));
    Some(url.origin().ascii_serialization() + &path)
}
