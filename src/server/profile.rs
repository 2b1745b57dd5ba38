//! What each known client does with a reply. Nothing outside `server/` knows who is calling.

use std::time::Duration;

use rmcp::model::ContentBlock;

use crate::settings::Settings;

/// For the reply to reach a client whose clock started before ours.
const MARGIN: Duration = Duration::from_secs(5);

/// What the model gets of a reply that has both text and `structuredContent`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Shows {
    Text,
    /// The JSON in place of the text.
    Structured,
    /// The output twice.
    Both,
}

/// A kind of content besides text.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Content {
    Image,
    ResourceLink,
}

#[derive(Debug)]
pub struct Profile {
    /// How `clientInfo.name` starts.
    name: &'static str,
    pub shows: Shows,
    accepts: &'static [Content],
    /// How long it waits for a call, unless the user sets otherwise.
    patience: Option<Duration>,
}

const ALL: &[Content] = &[Content::Image, Content::ResourceLink];
const IMAGES: &[Content] = &[Content::Image];

const fn seconds(count: u64) -> Option<Duration> {
    Some(Duration::from_secs(count))
}

#[rustfmt::skip]
const KNOWN: [Profile; 5] = [
    Profile { name: "claude-code", shows: Shows::Structured, accepts: ALL, patience: None },
    Profile { name: "codex", shows: Shows::Structured, accepts: IMAGES, patience: seconds(300) },
    Profile { name: "opencode", shows: Shows::Text, accepts: IMAGES, patience: seconds(60) },
    Profile { name: "gemini-cli", shows: Shows::Both, accepts: ALL, patience: seconds(600) },
    // Claude Desktop and claude.ai.
    Profile { name: "claude-ai", shows: Shows::Text, accepts: IMAGES, patience: seconds(60) },
];
const UNKNOWN: Profile = Profile { name: "", shows: Shows::Text, accepts: ALL, patience: None };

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
