//! The state that the routes of `serve` share.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use tokio::sync::watch;

use super::authenticator::Authenticator;
use super::site::Site;
use super::tenants::TenantsMessage;
use crate::messages::Address;

pub type Shared = State<Arc<Team>>;

pub struct Team {
    pub site: Arc<Site>,
    pub authenticator: Authenticator,
    pub tenants: Address<TenantsMessage>,
    pub request_timeout: Duration,
    /// Whether a sandbox has started successfully. It is `None` until the first attempt has ended.
    pub is_ready: watch::Receiver<Option<bool>>,
}
