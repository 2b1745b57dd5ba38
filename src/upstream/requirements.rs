//! What a tool's definition asks of the way in which it is called.

use serde_json::Value;

use crate::upstream::tools::Tool;

#[derive(Clone, Default)]
pub(super) struct ToolRequirements {
    pub needs_task: bool,
    /// Its input schema, if that has arguments repeated in headers.
    pub mirroring: Option<Value>,
}

impl ToolRequirements {
    /// With the tool's name. Most tools have none, and are not parsed again.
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
