//! What the routes share.

use std::sync::Arc;

use axum::extract::State;
use tokio::sync::watch;

use super::authenticator::Authenticator;
use super::members::Members;
use super::site::Site;

pub type Shared = State<Arc<Team>>;

pub struct Team {
    pub site: Arc<Site>,
    pub authenticator: Authenticator,
    pub members: Members,
    /// Whether a sandbox has started. `None` until the first try has ended.
    pub is_ready: watch::Receiver<Option<bool>>,
}
