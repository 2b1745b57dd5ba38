//! Builds a search's answer: short documentation of the best of the servers' and the saved tools.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::json;
use serde_json::value::to_raw_value;

use super::Server;
use super::searchable::Found;
use crate::catalog::docs::{Detail, Entry, ToolDocs, summaries_within};
use crate::catalog::search::{Candidate, Index};
use crate::upstream::tools::{Tool, ToolSet};

/// Caps the saved tools that a search ranks, since their list comes from the untrusted sandbox.
const MOST_SAVED_TOOLS: usize = 1000;
/// The budget for summaries, for each hit requested. Five hits then take under 2,500 characters.
const HIT_CHARS: usize = 490;
const DEFAULT_LIMIT: usize = 5;

/// A workflow, or a function in `/projects/user_tools.py`. The guest describes the latter, because
/// the host never reads files that the sandbox can write.
#[derive(Deserialize)]
pub struct SavedTool {
    pub name: String,
    pub signature: String,
    pub description: String,
}

/// The options that select and format a search's hits.
pub struct Selection<'a> {
    pub is_usable: &'a dyn Fn(&Server, &Tool) -> bool,
    pub saved: &'a [SavedTool],
    pub limit: usize,
    pub detail: Detail,
}

impl Selection<'_> {
    /// Returns the documentation of the hits, best first.
    pub fn hits(&self, found: &Found) -> Vec<ToolDocs> {
        let best = self.best(found);
        let ranks = self.rank_saved(&found.query, &best);
        let saved = Vec::from_iter(ranks.into_iter().map(|(rank, tool)| {
            let SavedTool { name, signature, description } = tool;
            (rank, ToolDocs::of_saved_tool(name, signature, description, self.detail))
        }));
        let entries = best.iter().take(self.limit - saved.len()).map(|&(server, tool)| {
            let copies = found.copies_of(tool);
            let others =
                copies.filter(|(it, copy)| it.name != server.name && (self.is_usable)(it, copy));
            Entry {
                also_on: others.map(|(it, _)| it.alias.as_str()).collect(),
                ..server.entry(tool)
            }
        });
        let entries = Vec::from_iter(entries);
        let mut hits = match self.detail {
            Detail::Full => entries.iter().map(|entry| entry.docs(Detail::Full)).collect(),
            Detail::Summary => {
                let room = HIT_CHARS.saturating_mul(self.limit.max(DEFAULT_LIMIT));
                let taken = saved.iter().map(|(_, docs)| docs.printed_chars()).sum();
                summaries_within(&entries, room.saturating_sub(taken))
            }
        };
        for (rank, docs) in saved {
            hits.insert(rank.min(hits.len()), docs);
        }
        hits
    }

    /// Picks the best usable tools. A copy of an earlier hit on another server is included only if
    /// there is room left over, since the earlier hit already names that server.
    fn best<'f>(&self, found: &'f Found) -> Vec<(&'f Server, &'f Tool)> {
        let (mut best, mut repeats, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        let mut usable = found.tools().filter(|(server, tool)| (self.is_usable)(server, tool));
        while best.len() < self.limit
            && let Some((server, tool)) = usable.next()
        {
            let list = if seen.insert(tool.fingerprint) { &mut best } else { &mut repeats };
            list.push((server, tool));
        }
        best.into_iter().chain(repeats).take(self.limit).collect()
    }

    /// Ranks the saved tools against the servers' `best` tools, and returns those that are among
    /// the hits, each with its rank.
    fn rank_saved(&self, query: &str, best: &[(&Server, &Tool)]) -> Vec<(usize, &SavedTool)> {
        if self.saved.is_empty() {
            return Vec::new();
        }
        let definitions = self.saved.iter().take(MOST_SAVED_TOOLS).filter_map(|tool| {
            to_raw_value(&json!({"name": tool.name, "description": tool.description})).ok()
        });
        let as_tools = ToolSet::new(definitions.collect(), |_| true);
        let theirs = best.iter().map(|(server, tool)| (server.name.as_str(), *tool));
        let candidates = as_tools.all().iter().map(|tool| ("saved", tool)).chain(theirs);
        let index = Index::new(candidates.map(|(server, tool)| Candidate {
            server,
            server_description: "",
            tool,
        }));
        let ranked = index.search(query, None).take(self.limit).enumerate();
        let saved = ranked.filter_map(|(rank, number)| {
            let name = &as_tools.all().get(number)?.name;
            Some((rank, self.saved.iter().find(|it| it.name == *name)?))
        });
        saved.collect()
    }
}
