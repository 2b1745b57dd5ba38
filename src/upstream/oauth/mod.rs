//! OAuth for remote servers: logging in, and keeping the token fresh.

mod authority;
mod callback;
mod login;
mod refresh;
mod tokens;

pub use self::login::log_in;
pub(super) use self::refresh::Login;
pub use self::tokens::TokenFile;
