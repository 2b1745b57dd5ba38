//! Line-delimited messages on byte streams, in bounded memory.
//!
//! The client, stdio servers and sandboxes all speak in lines, and all draw on one [`Budget`].

mod budget;
mod reader;
pub mod rpc;
mod writer;

pub use budget::{Budget, Pool};
pub use reader::{Line, LineReader};
pub use writer::LineWriter;

pub fn too_large(what: &str) -> String {
    let limit = crate::text::byte_size(crate::limits::MESSAGE_BYTES as u64);
    format!("{what} is over the message limit of {limit}")
}
