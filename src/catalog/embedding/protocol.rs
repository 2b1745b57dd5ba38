//! The messages between the bridge and its embedding process. Each request gets one reply.
//!
//! A frame has two lengths, a JSON head, and a binary body for bulk data such as keys and vectors.

use serde::{Deserialize, Serialize};

use super::installation::{Installation, Manifest};
use crate::base::json;
use crate::base::problem::Problem;

/// What the embedding process needs to start. It gets the installation's paths as arguments, and
/// the manifest as its first frame.
pub struct Setup {
    pub installation: Installation,
    pub manifest: Manifest,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Asks for a query's similarity to some texts, whose keys are in the frame's body.
    Compare {
        query: String,
    },
    Embed {
        texts: Vec<String>,
    },
    Status,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The frame's body has one similarity for each key in the request.
    Similarities,
    /// `pending` texts have no vector yet. The process has never seen those at the `unknown`
    /// indices, so the bridge must send them in an `Embed` request.
    NotReady {
        pending: usize,
        unknown: Vec<usize>,
    },
    Status {
        is_busy: bool,
    },
    Unusable(Problem),
}

pub type Lengths = [u8; 8];

pub fn frame(head: &impl Serialize, body: &[u8]) -> Vec<u8> {
    let head = json::encode(head);
    let lengths = (head.len() as u64) << 32 | body.len() as u64;
    [&lengths.to_le_bytes(), head.as_bytes(), body].concat()
}

/// Allocates the buffers for the head and the body of a frame with these `lengths`.
pub fn buffers(lengths: Lengths) -> (Vec<u8>, Vec<u8>) {
    let lengths = u64::from_le_bytes(lengths);
    (vec![0; (lengths >> 32) as usize], vec![0; lengths as u32 as usize])
}
