//! The bridge as a client: connecting to the user's MCP servers and HTTP APIs, and calling them.

mod callback;
mod codec;
mod connect;
mod connection;
mod exchange;
mod handler;
mod http;
mod listing;
mod local;
mod login;
mod mcp_connection;
pub mod network;
mod oauth;
mod openapi;
mod operations;
#[cfg(any(test, fuzzing))]
pub mod properties;
mod requirements;
pub mod roots;
mod tasks;
mod tls;
pub mod tools;
mod verbatim;

pub use self::connect::{Connector, remarks_on};
pub use self::connection::Connection;
pub use self::handler::{Caller, Era};
pub use self::login::{PendingLogin, log_in};
pub use self::network::client_builder;
pub use self::oauth::TokenFile;
pub use self::operations::ToolResult;
