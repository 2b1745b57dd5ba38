//! The bridge as an MCP client: connecting to the user's servers and calling them.

mod connect;
mod connection;
mod exchange;
mod handler;
mod http;
mod local;
pub mod oauth;
mod operations;
mod sse;
mod tokens;
mod verbatim;

pub use self::connect::{Connector, Era};
pub use self::connection::Connection;
pub use self::exchange::CallError;
pub use self::handler::Caller;
pub use self::operations::ToolResult;
pub use self::tokens::TokenFile;
