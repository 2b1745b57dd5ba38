//! How each known client treats replies. No code outside `mcp/` depends on which client is calling.

use std::time::Duration;

use rmcp::model::ContentBlock;

use crate::base::settings::Settings;

/// How much earlier than a client's timeout a reply is sent, since its clock started before ours.
const MARGIN: Duration = Duration::from_secs(5);

/// What a client shows the model when a reply has both text and `structuredContent`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Shows {
    Text,
    /// The model sees the JSON in place of the text.
    Structured,
    /// The model sees both the text and the JSON, and so gets the output twice.
    Both,
}

/// A kind of reply content, other than text, that a client may or may not accept.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Content {
    Image,
    ResourceLink,
}

#[derive(Debug)]
pub struct Profile {
    /// The prefix of `clientInfo.name` by which the client is recognised.
    name: &'static str,
    pub shows: Shows,
    accepts: &'static [Content],
    /// How long the client waits for a tool call by default.
    patience: Option<Duration>,
    /// Whether the client is offered MCP tasks. It is not if it would make a task of every call,
    /// and would not cancel the task when the user stops it.
    pub is_offered_tasks: bool,
    /// Whether the client keeps one MCP session open. If it opens a new one for each turn or call,
    /// its MCP session cannot identify a conversation.
    pub keeps_its_session: bool,
    /// True if a person sits at it, so that their browser can ask them where it cannot.
    pub is_a_desktop_app: bool,
}

const ALL: &[Content] = &[Content::Image, Content::ResourceLink];
const IMAGES: &[Content] = &[Content::Image];

const fn seconds(count: u64) -> Option<Duration> {
    Some(Duration::from_secs(count))
}

const UNKNOWN: Profile = Profile {
    name: "",
    shows: Shows::Text,
    accepts: ALL,
    patience: None,
    is_offered_tasks: true,
    keeps_its_session: true,
    is_a_desktop_app: false,
};
const VS_CODE: Profile = Profile { name: "Visual Studio Code", is_offered_tasks: false, ..UNKNOWN };
const DESKTOP_APP: Profile =
    Profile { accepts: IMAGES, patience: seconds(60), is_a_desktop_app: true, ..UNKNOWN };
const WEB_CHAT: Profile =
    Profile { accepts: IMAGES, patience: seconds(60), keeps_its_session: false, ..UNKNOWN };

#[rustfmt::skip]
const KNOWN: [Profile; 11] = [
    Profile { name: "claude-code", shows: Shows::Structured, ..UNKNOWN },
    Profile { name: "codex", shows: Shows::Structured, accepts: IMAGES, patience: seconds(300), ..UNKNOWN },
    Profile { name: "opencode", accepts: IMAGES, patience: seconds(60), ..UNKNOWN },
    Profile { name: "gemini-cli", shows: Shows::Both, patience: seconds(600), ..UNKNOWN },
    // This is the name that Claude Desktop sends.
    Profile { name: "claude-ai", ..DESKTOP_APP },
    Profile { name: "Anthropic/ClaudeAI", ..WEB_CHAT },
    // This is the name that ChatGPT sends.
    Profile { name: "openai-mcp", ..WEB_CHAT },
    Profile { name: "Zed", ..DESKTOP_APP },
    VS_CODE,
    // These names are sent by other builds of VS Code.
    Profile { name: "Code - OSS", ..VS_CODE },
    Profile { name: "VSCodium", ..VS_CODE },
];

impl Profile {
    pub fn of(client_name: &str) -> &'static Self {
        KNOWN.iter().find(|known| client_name.starts_with(known.name)).unwrap_or(&UNKNOWN)
    }

    /// How long a request may take before it is answered with a job.
    pub fn reply_within(&self, settings: &Settings) -> Option<Duration> {
        settings.reply_within.or(self.patience.map(|patience| patience - MARGIN))
    }

    pub fn accepts(&self, block: &ContentBlock) -> bool {
        match block {
            ContentBlock::Image(_) => self.accepts.contains(&Content::Image),
            ContentBlock::ResourceLink(_) => self.accepts.contains(&Content::ResourceLink),
            _ => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_that_wait_a_minute_are_answered_before_it_ends() {
        let settings = Settings::read(Default::default()).unwrap();
        for name in ["Zed", "Anthropic/ClaudeAI", "openai-mcp", "claude-ai"] {
            assert_eq!(Profile::of(name).reply_within(&settings), seconds(55), "{name}");
        }
    }
}
