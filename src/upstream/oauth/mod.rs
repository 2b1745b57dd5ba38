//! OAuth for remote servers: where tokens come from, and keeping them fresh.

pub mod authority;
mod refresh;
pub mod tokens;

pub(super) use self::refresh::Login;
pub use self::tokens::TokenFile;
