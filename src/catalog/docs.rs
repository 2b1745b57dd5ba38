//! A tool's documentation, as models and people read it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Tool;
use super::signature::signature;
use crate::base::text;

const SUMMARY_CHARS: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Detail {
    Summary,
    Full,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolDocs {
    pub server: String,
    pub server_alias: String,
    pub tool: String,
    pub tool_alias: String,
    pub description: String,
    pub signature: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_schema: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Value>,
}

impl ToolDocs {
    pub fn new(server: &str, server_alias: &str, tool: &Tool, detail: Detail) -> Self {
        let definition = tool.parsed();
        let description = definition["description"].as_str().unwrap_or_default();
        let schema = |key: &str| (detail == Detail::Full).then(|| definition[key].clone());
        Self {
            server: server.to_owned(),
            server_alias: server_alias.to_owned(),
            tool: tool.name.clone(),
            tool_alias: tool.alias.clone(),
            description: if detail == Detail::Full {
                description.to_owned()
            } else {
                summarise(description)
            },
            signature: signature(server_alias, &tool.alias, &definition),
            input_schema: schema("inputSchema"),
            output_schema: schema("outputSchema"),
        }
    }

    /// Puts a learned return type in the place of a declared one that says nothing.
    pub fn returning(mut self, learned: Option<String>) -> Self {
        if let Some((learned, end)) = learned.zip(self.signature.rfind(')')) {
            self.signature.replace_range(end.., &format!(") -> {learned}"));
        }
        self
    }
}

/// One line, cut after a sentence where that keeps most of what fits.
fn summarise(description: &str) -> String {
    let line = description.split_whitespace().collect::<Vec<_>>().join(" ");
    let fitting = text::first_chars(&line, SUMMARY_CHARS);
    match fitting.rfind(". ") {
        Some(end) if fitting.len() < line.len() && end > fitting.len() / 3 => {
            line[..=end].to_owned()
        }
        _ => text::shorten(&line, SUMMARY_CHARS).into_owned(),
    }
}
