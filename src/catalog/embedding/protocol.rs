//! What the bridge and its embedding process say. Each request gets one reply.
//!
//! A frame is two lengths, a JSON head, and a body of bytes for what is long and regular.

use serde::{Deserialize, Serialize};

use super::installation::{Installation, Manifest};
use crate::base::json;
use crate::base::problem::Problem;

/// The process gets the installation's paths as arguments, and the manifest as its first frame.
pub struct Setup {
    pub installation: Installation,
    pub manifest: Manifest,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The body has the keys of the texts to compare the query with.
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
    /// The body has one for each key.
    Similarities,
    /// `pending` texts have no vector yet. Those at the `unknown` places need an `Embed`.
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

/// Room for the head and the body that follow.
pub fn buffers(lengths: Lengths) -> (Vec<u8>, Vec<u8>) {
    let lengths = u64::from_le_bytes(lengths);
    (vec![0; (lengths >> 32) as usize], vec![0; lengths as u32 as usize])
}
