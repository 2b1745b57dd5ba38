//! What a workflow may touch: tools, folders and packages.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::files::packages::project_name;

/// A tool by its real names, with what it was known to do when the person approved it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AllowedTool {
    pub server: String,
    /// The tool's name, or the method of a request about resources.
    pub tool: String,
    /// If not, the workflow may call the tool only for as long as it is read-only.
    pub writes: bool,
    pub is_destructive: bool,
    pub is_open_world: bool,
}

impl AllowedTool {
    pub fn path(&self) -> String {
        format!("{}/{}", self.server, self.tool)
    }
}

impl fmt::Display for AllowedTool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", self.path(), if self.writes { "writes" } else { "reads" })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Access {
    pub tools: BTreeSet<AllowedTool>,
    /// Granted folders, each with whether the workflow may write there. The user's grants still
    /// bound these.
    pub folders: BTreeMap<PathBuf, bool>,
    /// Requirements, which are installed for this workflow alone.
    pub packages: BTreeSet<String>,
}

impl Access {
    pub fn tool(&self, server: &str, tool: &str) -> Option<&AllowedTool> {
        self.tools.iter().find(|allowed| allowed.server == server && allowed.tool == tool)
    }

    /// Adds tools, in place of any earlier entries for them.
    pub fn allow(&mut self, tools: impl IntoIterator<Item = AllowedTool>) {
        for tool in tools {
            self.tools.retain(|old| (&old.server, &old.tool) != (&tool.server, &tool.tool));
            self.tools.insert(tool);
        }
    }

    /// Adds requirements, in place of any earlier ones for the same packages.
    pub fn require(&mut self, requirements: impl IntoIterator<Item = String>) {
        for requirement in requirements {
            self.packages.retain(|old| project_name(old) != project_name(&requirement));
            self.packages.insert(requirement);
        }
    }

    fn writes_files(&self) -> bool {
        self.folders.values().any(|write| *write)
    }

    pub fn may_write(&self) -> bool {
        self.writes_files() || self.tools.iter().any(|tool| tool.writes)
    }

    pub fn may_destroy(&self) -> bool {
        self.writes_files() || self.tools.iter().any(|tool| tool.writes && tool.is_destructive)
    }

    pub fn is_open_world(&self) -> bool {
        self.tools.iter().any(|tool| tool.is_open_world)
    }

    /// Returns each kind of access with its entries, as the person reads them.
    pub fn lists(&self) -> [(&'static str, Vec<String>); 3] {
        let folder = |(path, write): (&PathBuf, &bool)| {
            format!("{} ({})", path.display(), if *write { "reads and writes" } else { "reads" })
        };
        [
            ("Tools", self.tools.iter().map(AllowedTool::to_string).collect()),
            ("Folders", self.folders.iter().map(folder).collect()),
            ("Packages", self.packages.iter().cloned().collect()),
        ]
    }
}
