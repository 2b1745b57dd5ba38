//! A change to a file, as the audit trail records it.

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Created,
    Modified,
    Deleted,
}

impl ChangeKind {
    pub fn operation(self) -> &'static str {
        match self {
            Self::Created => "create",
            Self::Modified => "modify",
            Self::Deleted => "delete",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, serde::Deserialize)]
pub struct Change {
    /// The file's path as the sandbox sees it.
    pub path: String,
    pub kind: ChangeKind,
    pub size: u64,
    /// Whether another run may have made the change. That happens when runs overlap, because the
    /// kernel does not say which process changed a file.
    #[serde(skip)]
    pub is_uncertain: bool,
}
