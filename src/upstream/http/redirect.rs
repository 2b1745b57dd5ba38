//! Says where a redirect that was not followed leads.

use reqwest::Response;
use reqwest::header::LOCATION;

/// The length from which a segment of the configured URL's path is hidden, since many hosted
/// servers put an API key there.
const SHORTEST_KEY: usize = 16;

/// Returns a redirect's target without the parts that may be credentials: the user name, the query,
/// and long segments of the original path.
pub fn destination(response: &Response) -> Option<String> {
    let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
    let url = response.url().join(location?.to_str().ok()?).ok()?;
    let keys = response.url().path().split('/').filter(|step| step.len() >= SHORTEST_KEY);
    let path = keys.fold(url.path().to_owned(), |path, key| path.replace(key, "…"));
    Some(url.origin().ascii_serialization() + &path)
}
