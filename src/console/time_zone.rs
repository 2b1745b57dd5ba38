//! The reader's time zone, in which the page's script shows every time. Days are counted in it too.

use std::convert::Infallible;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use jiff::tz::{Offset, TimeZone};

use super::cookie;
use crate::sandbox::time_zone;

/// The cookie that `console.js` sets, as `NAME|SECONDS EAST OF UTC`.
const COOKIE: &str = "mcp-bridge-zone";

pub struct ReadersZone(Option<String>);

impl<State: Sync> FromRequestParts<State> for ReadersZone {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, _: &State) -> Result<Self, Infallible> {
        Ok(Self(cookie(&request.headers, COOKIE)))
    }
}

impl ReadersZone {
    /// Reads the zone's rules, which blocks. On a machine without them, today's offset stands in.
    pub fn load(&self) -> TimeZone {
        let (name, seconds) =
            self.0.as_deref().and_then(|it| it.split_once('|')).unwrap_or_default();
        let offset = seconds.parse().ok().and_then(|it| Offset::from_seconds(it).ok());
        time_zone::from_the_database(name).or(offset.map(TimeZone::fixed)).unwrap_or(TimeZone::UTC)
    }
}
