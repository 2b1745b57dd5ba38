//! The addresses that replies give for their next pages. Code gets a token in place of each, so
//! that it can follow a link but cannot choose an address, nor read a key in one.

use indexmap::IndexMap;
use reqwest::header::{HeaderMap, LINK};
use reqwest::{Method, Url};

use crate::base::problem::{Problem, Result};
use crate::base::sync::Lock;

/// How many next-page links are remembered. Past that, the oldest is forgotten.
const MOST_LINKS: usize = 1024;
const LONGEST_LINK: usize = 16 * 1024;

/// The method and URL that a call's arguments give, before any page token is applied.
pub type FirstPage = (Method, Url);

#[derive(Default)]
pub struct NextPages(Lock<IndexMap<String, (FirstPage, Url)>>);

impl NextPages {
    /// Returns the token for the `rel="next"` link in the reply from `current`, if it has one.
    pub fn remember(&self, first: FirstPage, current: &Url, headers: &HeaderMap) -> Option<String> {
        let links = headers.get_all(LINK).iter().filter_map(|value| value.to_str().ok());
        let link = links.filter_map(next_in).find(|link| link.len() <= LONGEST_LINK)?;
        let link = current.join(link).ok()?;
        let (method, url) = &first;
        // Take only the link's query, and its path only for a GET on the same origin. A server
        // behind a proxy often names itself wrongly, and a write must not move to another
        // operation.
        let mut next = url.clone();
        if *method == Method::GET && link.origin() == url.origin() {
            next.set_path(link.path());
        }
        next.set_query(link.query());
        let (token, mut known) = (uuid::Uuid::new_v4().simple().to_string(), self.0.lock());
        if known.len() == MOST_LINKS {
            known.shift_remove_index(0);
        }
        known.insert(token.clone(), (first, next));
        Some(token)
    }

    /// Returns the address of the page that `token` stands for, if it follows `first`. `server` is
    /// the operation's base URL.
    pub fn address_of(&self, token: &str, first: &FirstPage, server: &Url) -> Result<Url> {
        let known = self.0.lock();
        let (_, link) = known.get(token).filter(|(known, _)| known == first).ok_or_else(|| {
            Problem::new("the link to its next page is no longer known")
                .hint("start at the first page again")
        })?;
        let mut next = link.clone();
        // Restore the base URL's query parameters, since servers leave an API key out of their
        // links.
        let is_missing = |name: &str| link.query_pairs().all(|(other, _)| other != name);
        for (name, value) in server.query_pairs().filter(|(name, _)| is_missing(name)) {
            next.query_pairs_mut().append_pair(&name, &value);
        }
        Ok(next)
    }
}

/// The target of `rel="next"` in a `Link` header. A target may hold commas and semicolons.
fn next_in(header: &str) -> Option<&str> {
    header.split('<').skip(1).find_map(|link| {
        let (target, parameters) = link.split_once('>')?;
        let mut parameters = parameters.split([';', ',']).filter_map(|it| it.split_once('='));
        let (_, relations) =
            parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("rel"))?;
        let is_next = relations.split(['"', '\'', ' ']).any(|it| it.eq_ignore_ascii_case("next"));
        is_next.then_some(target.trim())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_link_is_found_however_it_is_written() {
        for (header, next) in [
            (r#"<a>; rel="prev", <b?x=1,2;3>; rel="next",<c>; rel="last""#, Some("b?x=1,2;3")),
            ("<a>;REL=Next", Some("a")),
            (r#"<a>; title="x"; rel="next last""#, Some("a")),
            (r#"<a?rel=next>; rel="prev"; title="next""#, None),
        ] {
            assert_eq!(next_in(header), next, "{header}");
        }
    }
}
