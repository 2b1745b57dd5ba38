//! What a workflow is: its code and its access, in numbered versions.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::access::{Access, AllowedTool};
use super::schedule::Schedule;
use super::signature::Signature;
use crate::base::problem::{Problem, Result};
use crate::base::text;

/// The longest name that clients accept for a tool, which a published workflow is.
const LONGEST_NAME: usize = 64;
/// A person has to read the source before approving it.
const SOURCE_BYTES: usize = 256 * 1024;

/// All that a person approves of a workflow, apart from its schedule.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub source: String,
    pub signature: Signature,
    pub access: Access,
    /// The admin who shared this definition. It runs only while the workflow is still shared.
    pub shared_by: Option<String>,
}

impl Definition {
    pub(super) fn to_json(&self, name: &str) -> Value {
        let Self { signature, access, shared_by, .. } = self;
        let folders =
            access.folders.iter().map(|(path, write)| json!({"path": path, "write": write}));
        json!({
            "name": name,
            "description": signature.description,
            "signature": signature.as_called_from_code(name),
            "may_write": access.may_write(),
            "tools": Vec::from_iter(access.tools.iter().map(AllowedTool::path)),
            "folders": Vec::from_iter(folders),
            "packages": access.packages,
            "shared_by": shared_by,
        })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub number: u32,
    pub approved_by: String,
    pub approved_at: Timestamp,
    pub definition: Definition,
}

#[derive(Debug, Clone)]
pub struct Workflow {
    pub id: String,
    pub name: String,
    /// The version in force.
    pub version: Version,
    /// While it is paused, only the person can start it.
    pub is_paused: bool,
    pub is_published: bool,
    pub schedule: Option<Schedule>,
    pub due_at: Option<Timestamp>,
}

impl Workflow {
    pub fn signature(&self) -> &Signature {
        &self.version.definition.signature
    }

    pub fn access(&self) -> &Access {
        &self.version.definition.access
    }
}

pub fn check_name(name: &str) -> Result<()> {
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it));
    if is_plain && name.len() <= LONGEST_NAME && !name.eq_ignore_ascii_case("run_python") {
        return Ok(());
    }
    let cause = format!("{:?} cannot be a workflow's name", text::shorten(name, 80));
    Err(Problem::new(cause).hint(format!(
        "use up to {LONGEST_NAME} letters, digits, - and _, as in monthly-report, and not run_python"
    )))
}

/// Returns the source with plain line ends. Python also ends a line at a lone carriage return,
/// after which code would look like part of a comment to the person who reviews it.
pub fn normalize_source(source: &str) -> Result<String> {
    if source.len() > SOURCE_BYTES {
        let limit = text::byte_size(SOURCE_BYTES as u64);
        return Err(Problem::new(format!("the source is over a workflow's limit of {limit}"))
            .hint("keep its data in a granted folder, and its libraries in packages"));
    }
    Ok(source.replace("\r\n", "\n").replace('\r', "\n").trim_end().to_owned() + "\n")
}
