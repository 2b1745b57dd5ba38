//! A tool's documentation, as models and people read it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::brevity::{LAST_FULL_STEP, LAST_SUMMARY_STEP, STEPS, WHOLE};
use super::shape::Shape;
use super::signature::Signature;
use crate::base::{json, text};
use crate::upstream::tools::Tool;

/// A signature longer than this is shortened, as far as the requested [`Detail`] allows.
const SIGNATURE_CHARS: usize = 1000;
const MOST_OTHER_SERVERS: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Detail {
    Summary,
    Full,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolDocs {
    /// The name of the tool's server, or `None` for a saved tool, which has no server.
    pub server: Option<String>,
    pub server_alias: Option<String>,
    pub tool: String,
    pub tool_alias: String,
    pub description: String,
    pub signature: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_schema: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Value>,
    /// See [`Tool::has_changed_text`].
    #[serde(skip)]
    pub has_changed_text: bool,
}

impl ToolDocs {
    pub fn of_saved_tool(name: &str, signature: &str, description: &str, detail: Detail) -> Self {
        Self {
            tool: name.to_owned(),
            tool_alias: name.to_owned(),
            signature: signature.to_owned(),
            description: describe(description, detail, WHOLE.description_chars),
            ..Self::default()
        }
    }

    /// Returns the length of these docs as Python prints them, which is their JSON with a space
    /// after each of its six keys and values.
    pub fn printed_chars(&self) -> usize {
        json::encode(self).chars().count() + 13
    }
}

/// Everything known about a tool, from which its documentation can be written at any length.
pub struct Entry<'a> {
    pub server: &'a str,
    pub server_alias: &'a str,
    pub tool: &'a Tool,
    pub definition: Value,
    pub learned: Option<Shape>,
    /// The aliases of the other servers that have the same tool.
    pub also_on: Vec<&'a str>,
}

impl Entry<'_> {
    pub fn docs(&self, detail: Detail) -> ToolDocs {
        self.fitting(detail).1
    }

    /// Returns the least shortened docs whose signature fits, and the index of that shortening
    /// step.
    fn fitting(&self, detail: Detail) -> (usize, ToolDocs) {
        let last = if detail == Detail::Full { LAST_FULL_STEP } else { LAST_SUMMARY_STEP };
        let mut steps = (0..last).map(|step| (step, self.written(detail, step)));
        let fitting = steps.find(|(_, docs)| docs.signature.len() <= SIGNATURE_CHARS);
        fitting.unwrap_or_else(|| (last, self.written(detail, last)))
    }

    fn written(&self, detail: Detail, step: usize) -> ToolDocs {
        let Self { server, server_alias, tool, definition, learned, .. } = self;
        let (tool_alias, learned) = (tool.alias.as_str(), learned.as_ref());
        let description = definition["description"].as_str().unwrap_or_default();
        let description = describe(description, detail, STEPS[step].description_chars);
        let schema = |key: &str| (detail == Detail::Full).then(|| definition[key].clone());
        ToolDocs {
            server: Some((*server).to_owned()),
            server_alias: Some((*server_alias).to_owned()),
            tool: tool.name.clone(),
            tool_alias: tool.alias.clone(),
            description: self.with_other_servers(description),
            signature: Signature { server_alias, tool_alias, definition, learned }
                .written(STEPS[step]),
            input_schema: schema("inputSchema"),
            output_schema: schema("outputSchema"),
            has_changed_text: tool.has_changed_text,
        }
    }

    /// Appends the other servers that have this tool to its description. They go there because
    /// models print only a hit's description and signature.
    fn with_other_servers(&self, description: String) -> String {
        if self.also_on.is_empty() {
            return description;
        }
        let named = self.also_on.iter().take(MOST_OTHER_SERVERS).map(|it| format!("mcp_{it}"));
        let rest = self.also_on.len().saturating_sub(MOST_OTHER_SERVERS);
        let servers = Vec::from_iter(named.chain((rest > 0).then(|| format!("{rest} more"))));
        format!("{description} Also on {}.", servers.join(", ")).trim_start().to_owned()
    }
}

/// Returns summaries of search hits, best first, shortened until together they take at most `chars`
/// characters. Better hits are shortened less.
pub fn summaries_within(entries: &[Entry<'_>], chars: usize) -> Vec<ToolDocs> {
    let measured = |(step, docs): (usize, ToolDocs)| (step, docs.printed_chars(), docs);
    let mut hits = Vec::from_iter(entries.iter().map(|it| measured(it.fitting(Detail::Summary))));
    while hits.iter().map(|(_, size, _)| size).sum::<usize>() > chars {
        let shortenable = hits.iter().enumerate().filter(|(_, (step, ..))| step + 1 < STEPS.len());
        let largest = shortenable.max_by_key(|(rank, (_, size, _))| size * (2 + (*rank).min(2)));
        let Some((rank, &(step, ..))) = largest else { break };
        hits[rank] = measured((step + 1, entries[rank].written(Detail::Summary, step + 1)));
    }
    hits.into_iter().map(|(.., docs)| docs).collect()
}

/// Returns a tool's description at the given detail. A summary is one line of at most `chars`
/// characters, cut at the end of a sentence unless that would lose too much.
fn describe(description: &str, detail: Detail, chars: usize) -> String {
    if detail == Detail::Full {
        return description.to_owned();
    }
    let line = Vec::from_iter(description.split_whitespace().take(chars)).join(" ");
    let fitting = text::first_chars(&line, chars);
    match fitting.rfind(". ") {
        Some(end) if fitting.len() < line.len() && end > fitting.len() / 3 => {
            line[..=end].to_owned()
        }
        _ => text::shorten(&line, chars).into_owned(),
    }
}
