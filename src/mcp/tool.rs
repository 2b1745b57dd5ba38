//! The tool definition and instructions that every model reads before its first call. Each word in
//! them costs every user tokens.

use rmcp::model::{Tool, ToolAnnotations};
use serde_json::json;

use crate::base::settings::Settings;
use crate::files::grants::{Grant, Grants};
use crate::os::paths::in_sandbox;

pub const NAME: &str = "run_python";
const INSTRUCTIONS_BYTES: usize = 600;

const DESCRIPTION: &str = "Run Python in a persistent sandbox that can call the user's MCP tools. \
Find tools: `await runtime.search_tool_docs(\"query\")`. \
Call: `r = await mcp_<server>.<tool>(arg=...)`, then use `r.data` or `r.text`. \
Chain calls, filter results, and print only what you need. \
Variables persist; no network. Manual: `print(runtime.capability_summary())`.";

pub fn definition(settings: &Settings) -> Tool {
    let longest = settings.max_timeout_seconds;
    let default = settings.timeout_seconds.min(longest);
    let timeout = format!("Seconds (default {default}, max {longest})");
    let schema = json!({
        "type": "object",
        "properties": {
            "code": {"type": "string", "description": "Python; await works"},
            "servers": {"type": "array", "items": {"type": "string"}, "description": "Only these (default all)"},
            "timeout": {"type": "integer", "description": timeout},
            "session": {"type": "string", "description": "Separate state"},
            "background": {"type": "boolean"},
            "job": {"type": "string", "description": "ID to wait for"},
        },
    });
    let tool = Tool::new(NAME, DESCRIPTION, rmcp::model::object(schema));
    if settings.read_only {
        tool.with_annotations(ToolAnnotations::new().read_only(true))
    } else {
        tool
    }
}

/// Builds the MCP instructions, naming as many servers and folders as fit so that the model knows
/// that they exist.
pub fn instructions<'a>(
    servers: impl ExactSizeIterator<Item = &'a str>,
    grants: &Grants,
) -> String {
    let folders = name_folders(grants);
    name_servers(servers, INSTRUCTIONS_BYTES - folders.len()) + &folders
}

fn name_folders(grants: &Grants) -> String {
    let (mut room, mut names, mut unnamed) = (INSTRUCTIONS_BYTES / 3, Vec::new(), 0);
    for Grant { path, write, .. } in grants.usable() {
        let name = format!("{}{}", in_sandbox(path), if *write { "" } else { " (read-only)" });
        match room.checked_sub(name.len() + ", ".len()) {
            Some(left) => {
                room = left;
                names.push(name);
            }
            None => unnamed += 1,
        }
    }
    names.extend((unnamed > 0).then(|| format!("{unnamed} more in runtime.folders()")));
    match names.join(", ") {
        names if names.is_empty() => names,
        names => format!(" Its code can use these folders of the user's: {names}."),
    }
}

fn name_servers<'a>(servers: impl ExactSizeIterator<Item = &'a str>, bytes: usize) -> String {
    const ROOM_FOR_THE_REST: usize = 64;
    let total = servers.len();
    if total == 0 {
        return "run_python runs Python in a sandbox. No other MCP servers are configured yet."
            .to_owned();
    }
    let mut text = "Use run_python to reach these MCP servers: ".to_owned();
    let mut named = 0;
    for name in servers.map(crate::base::text::escape_controls) {
        if text.len() + name.len() + ROOM_FOR_THE_REST <= bytes {
            text += if named == 0 { "" } else { ", " };
            text += &name;
            named += 1;
        }
    }
    match total - named {
        0 => text + ".",
        rest => format!("{text} and {rest} more; runtime.discovered_servers() has them all."),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::grants::Listed;

    #[test]
    fn instructions_fit_however_many_servers_there_are() {
        assert_eq!(
            instructions(["a", "b\n"].into_iter(), &Grants::default()),
            "Use run_python to reach these MCP servers: a, b\\n."
        );
        let names: Vec<_> = (0..5000).map(|number| format!("天気-{number}")).collect();
        let grant = |name| Grant::new(format!("/{name}"), false);
        let listed = names.iter().map(|name| Listed { grant: grant(name), problem: None });
        let grants = Grants { listed: listed.collect(), problem: None };
        let text = instructions(names.iter().map(String::as_str), &grants);
        assert!(
            text.len() <= INSTRUCTIONS_BYTES
                && text.contains("more; runtime.discovered_servers() has them all.")
                && text.ends_with("more in runtime.folders()."),
            "{text}"
        );
    }
}
