//! The special ways in which a tool's definition requires it to be called.

use serde_json::Value;

use crate::upstream::tools::Tool;

#[derive(Clone, Default)]
pub(super) struct ToolRequirements {
    pub needs_task: bool,
    /// The tool's input schema, if it marks arguments to be repeated in HTTP headers.
    pub mirroring: Option<Value>,
}

impl ToolRequirements {
    /// Returns a tool's name and requirements, or `None` if it has none. A text search comes first,
    /// so that most definitions need not be parsed again.
    pub fn of(tool: &Tool) -> Option<(String, Self)> {
        let mentions = |key| tool.definition.get().contains(key);
        let mirrors = mentions("x-mcp-header");
        let definition = (mirrors || mentions("taskSupport")).then(|| tool.parsed())?;
        let requirements = Self {
            needs_task: definition["execution"]["taskSupport"] == "required",
            mirroring: mirrors.then(|| definition["inputSchema"].clone()),
        };
        Some((tool.name.clone(), requirements))
    }
}
