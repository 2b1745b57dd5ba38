//! The bridge as an MCP client: connecting to the user's servers and calling them.

mod connect;
mod connection;
mod handler;
mod local;
mod verbatim;

pub use self::connect::{Connector, Era};
pub use self::connection::{CallError, Connection, ToolResult};
pub use self::handler::Caller;
