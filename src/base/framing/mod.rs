//! Reads and writes messages on byte streams, in bounded memory.
//!
//! The client, stdio servers and sandboxes send lines, and remote servers send events and HTTP
//! bodies. All of them draw on one [`Budget`].

mod budget;
mod draft;
mod events;
mod reader;
pub mod rpc;
mod spool;
mod writer;

pub use budget::{Budget, Pool};
pub use draft::{Line, SMALL_LINE, read_body, read_exact_body};
pub use events::{Bookmark, Event, EventReader};
pub use reader::LineReader;
pub use writer::LineWriter;

pub fn too_large(what: &str) -> String {
    let limit = crate::base::text::byte_size(crate::base::limits::MESSAGE_BYTES as u64);
    format!("{what} is over the message limit of {limit}")
}
