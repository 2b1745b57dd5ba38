//! The cookies that one server has set, such as a load balancer's choice of backend. They are kept
//! in memory, and code never sees them.

use cookie_store::{CookieStore, RawCookie, StoreAction};
use reqwest::Url;
use reqwest::header::{COOKIE, HeaderMap, HeaderValue};

use crate::base::sync::Lock;

/// The most cookies kept for a server, which is the minimum that RFC 6265 asks of a client.
const MOST_COOKIES: usize = 50;
const LONGEST_COOKIE: usize = 4096;

#[derive(Default)]
pub struct Cookies(Lock<CookieStore>);

impl Cookies {
    /// Adds the stored cookies for `url` to a request's headers, without replacing any that it has.
    pub fn add_to(&self, headers: &mut HeaderMap, url: &Url) {
        let given = headers.get(COOKIE).map_or(&b""[..], HeaderValue::as_bytes);
        let is_given = |name: &str| {
            let start = format!("{name}=");
            given
                .split(|byte| *byte == b';')
                .any(|it| it.trim_ascii().starts_with(start.as_bytes()))
        };
        let store = self.0.lock();
        let kept = store.get_request_values(url).filter(|(name, _)| !is_given(name));
        let kept = kept.map(|(name, value)| format!("{name}={value}").into_bytes());
        let all: Vec<_> =
            (!given.is_empty()).then(|| given.to_vec()).into_iter().chain(kept).collect();
        if let Ok(mut value) = HeaderValue::from_bytes(&all.join(&b"; "[..]))
            && !value.is_empty()
        {
            value.set_sensitive(true);
            headers.insert(COOKIE, value);
        }
    }
}

impl reqwest::cookie::CookieStore for Cookies {
    fn set_cookies(&self, headers: &mut dyn Iterator<Item = &HeaderValue>, url: &Url) {
        let headers = headers.filter(|header| header.len() <= LONGEST_COOKIE);
        let mut store = self.0.lock();
        for cookie in headers.filter_map(|header| RawCookie::parse(header.to_str().ok()?).ok()) {
            let action = store.insert_raw(&cookie, url);
            // A full cookie store takes no new cookies, so that the session's cookie is not
            // evicted.
            if matches!(action, Ok(StoreAction::Inserted))
                && store.iter_unexpired().count() > MOST_COOKIES
            {
                let mut expired = cookie;
                expired.make_removal();
                let _ = store.insert_raw(&expired, url);
            }
        }
        // Rebuild the cookie store, since that is the only way to free its expired cookies.
        if store.iter_any().count() >= MOST_COOKIES {
            let unexpired = store.iter_unexpired().cloned().map(Ok::<_, ()>);
            *store = CookieStore::from_cookies(unexpired, false).unwrap_or_default();
        }
    }

    fn cookies(&self, url: &Url) -> Option<HeaderValue> {
        let mut headers = HeaderMap::new();
        self.add_to(&mut headers, url);
        headers.remove(COOKIE)
    }
}
