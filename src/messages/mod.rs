//! The messages that actors receive from other modules. Each message about a run carries its
//! [`Origin`].
//!
//! [`Origin`]: crate::base::request::Origin

mod address;
pub mod runtime;
pub mod session;
pub mod session_state;
pub mod sessions;
pub mod upstream;

pub use self::address::Address;

pub type Reply<T> = tokio::sync::oneshot::Sender<crate::base::problem::Result<T>>;
