//! Limits for each user of `serve`: requests per second, open requests, and the bytes that they
//! hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::StreamExt;

use crate::base::limits::{BYTES_IN_FLIGHT, REQUESTS_IN_FLIGHT};
use crate::base::sync::Lock;
use crate::base::text;

/// A user who has been idle may make this many seconds' worth of requests at once.
const BURST_SECONDS: f64 = 10.0;
const BEFORE_A_REFUSAL: Duration = Duration::from_millis(50);

pub struct Allowance {
    per_second: f64,
    /// A token bucket: how many requests were still allowed after the last one, and when that was.
    credit: Lock<(f64, Instant)>,
    requests: Gauge,
    bytes: Gauge,
}

#[derive(Clone, Default)]
struct Gauge(Arc<AtomicUsize>);

/// An amount that counts towards a gauge until this value is dropped.
pub struct Share(Gauge, usize);

impl Gauge {
    fn level(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    fn add(&self, amount: usize) -> Share {
        self.0.fetch_add(amount, Ordering::Relaxed);
        Share(self.clone(), amount)
    }

    /// Adds `amount` unless that would exceed `limit`. Checking and adding are one atomic step,
    /// since a user's requests arrive on several threads.
    fn add_within(&self, amount: usize, limit: usize) -> Option<Share> {
        let add = |level: usize| Some(level + amount).filter(|sum| *sum <= limit);
        self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).ok()?;
        Some(Share(self.clone(), amount))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

/// A refusal for exceeding a limit, with the limit's description.
pub struct Overrun(String);

impl Overrun {
    /// Builds the 429 response after a short delay, so that a client that ignores `Retry-After`
    /// cannot keep a core busy.
    pub async fn refusal(self) -> Response {
        tokio::time::sleep(BEFORE_A_REFUSAL).await;
        self.into_response()
    }
}

impl IntoResponse for Overrun {
    fn into_response(self) -> Response {
        let words = format!(
            "You are over the limit of {}. Nothing was done; try again in a second.\n",
            self.0
        );
        (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, "1")], words).into_response()
    }
}

/// A chunk of a response, which counts against the user's bytes until the client has read it.
struct Unread(Bytes, #[expect(dead_code, reason = "it counts until it is dropped")] Share);

impl AsRef<[u8]> for Unread {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Allowance {
    pub fn new(per_second: usize) -> Self {
        let (per_second, (requests, bytes)) = (per_second as f64, Default::default());
        Self {
            per_second,
            credit: Lock::new((per_second * BURST_SECONDS, Instant::now())),
            requests,
            bytes,
        }
    }

    pub fn is_in_use(&self) -> bool {
        self.requests.level() > 0
    }

    pub fn admit(&self, count: usize) -> Result<Share, Overrun> {
        let share = self.requests.add_within(count, REQUESTS_IN_FLIGHT);
        let share = share.ok_or_else(|| Overrun(format!("{REQUESTS_IN_FLIGHT} open requests")))?;
        let mut credit = self.credit.lock();
        let earned = credit.0 + credit.1.elapsed().as_secs_f64() * self.per_second;
        let left = earned.min(self.per_second * BURST_SECONDS) - count as f64;
        if left < 0.0 {
            return Err(Overrun(format!(
                "{} requests a second (MCP_BRIDGE_MAX_RATE)",
                self.per_second
            )));
        }
        *credit = (left, Instant::now());
        Ok(share)
    }

    pub fn reserve(&self, bytes: usize) -> Result<Share, Overrun> {
        self.bytes.add_within(bytes, BYTES_IN_FLIGHT).ok_or_else(|| {
            let limit = text::byte_size(BYTES_IN_FLIGHT as u64);
            Overrun(format!("{limit} in open requests and unread replies"))
        })
    }

    /// Counts the response's unread bytes against the user, and holds the request's `shares` until
    /// the response has ended.
    pub fn meter(&self, response: Response, shares: Vec<Share>) -> Response {
        let bytes = self.bytes.clone();
        let count = move |part: Result<Bytes, axum::Error>| {
            let (part, _kept) = (part?, &shares);
            // Cut the response off if far too much is unread. That can happen because requests that
            // were admitted together can each produce a large reply.
            if bytes.level() > 2 * BYTES_IN_FLIGHT {
                return Err(axum::Error::new("too many replies are unread"));
            }
            let share = bytes.add(part.len());
            Ok(Bytes::from_owner(Unread(part, share)))
        };
        response.map(|body| Body::from_stream(body.into_data_stream().map(count)))
    }
}
