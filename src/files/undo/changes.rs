//! What a run has changed in the end, however many steps it took, as people are told of it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::disk::{Entry, Kind};
use super::store::StoredRun;
use super::tree::{After, Id, Spot, TOP, Tree};
use crate::base::text;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum ChangeKind {
    Renamed,
    Overwritten,
    Emptied,
    Deleted,
    Created,
    #[strum(serialize = "with a new mode")]
    NewMode,
    #[strum(serialize = "with a new time")]
    NewTime,
    /// A file that has not changed so far.
    #[strum(serialize = "still open for writing")]
    StillOpen,
}

pub struct FileChange {
    /// Names the file to [`StoredRun::versions`].
    pub id: usize,
    pub kind: ChangeKind,
    pub path: PathBuf,
    /// The path that a renamed file had.
    pub from: Option<PathBuf>,
}

/// The start of a file's content before a run, and now.
pub struct Versions {
    pub path: PathBuf,
    pub old: Vec<u8>,
    pub new: Vec<u8>,
}

/// Lists each changed node with its changes, of which a renamed file can have two.
pub(super) fn of(tree: &Tree) -> impl Iterator<Item = (Id, ChangeKind)> {
    let is_file = |id: &Id| tree.file(*id).kind == Kind::File;
    let successor = move |id| tree.occupant(tree.nodes[id as Id].origin.as_ref()?).filter(is_file);
    let removed = (0..tree.nodes.len()).filter(|id| tree.nodes[*id].place.is_none());
    // A new file that has taken a removed one's name, as when editors save, is one change with it.
    let successors: BTreeSet<_> = removed.filter(is_file).filter_map(successor).collect();
    tree.nodes.iter().enumerate().flat_map(move |(id, node)| {
        let kinds = match (&node.origin, &node.place) {
            (None, None) => [None, None],
            (None, Some(_)) => [(!successors.contains(&id)).then_some(ChangeKind::Created), None],
            (Some(_), None) => {
                let new = successor(id).filter(|_| is_file(&id));
                [Some(new.map_or(ChangeKind::Deleted, |new| overwriting(tree, id, new))), None]
            }
            (Some(origin), Some(place)) => {
                [(origin != place).then_some(ChangeKind::Renamed), in_place(tree, id)]
            }
        };
        kinds.into_iter().flatten().map(move |kind| (id, kind))
    })
}

fn overwriting(tree: &Tree, old: Id, new: Id) -> ChangeKind {
    let had_content = tree.file(old).before.as_ref().is_some_and(|it| it.size > 0);
    let is_empty = tree.file(new).last_state().is_some_and(|it| it.size == 0);
    if had_content && is_empty { ChangeKind::Emptied } else { ChangeKind::Overwritten }
}

fn in_place(tree: &Tree, id: Id) -> Option<ChangeKind> {
    let file = tree.file(id);
    let before = file.before.as_ref()?;
    match &file.after {
        After::Untouched => None,
        After::Unknown | After::Lost if file.is_kept => Some(ChangeKind::Overwritten),
        After::Unknown | After::Lost => Some(ChangeKind::NewMode),
        After::Open { state, is_rewritten } | After::Settled { state, is_rewritten } => {
            let is_open = matches!(file.after, After::Open { .. });
            let has_new_time = file.kind == Kind::File && state.modified != before.modified;
            (is_rewritten.then(|| overwriting(tree, id, id)))
                .or((state.mode != before.mode).then_some(ChangeKind::NewMode))
                .or(has_new_time.then_some(ChangeKind::NewTime))
                .or(is_open.then_some(ChangeKind::StillOpen))
        }
    }
}

/// Counts the changes, as in `1,802 renamed, 230 emptied in ~/inbox`, if there are any.
pub(super) fn summary(tree: &Tree, home: &Path) -> Option<String> {
    let mut counts = BTreeMap::<_, usize>::new();
    of(tree).for_each(|(_, kind)| *counts.entry(kind).or_default() += 1);
    let counts = counts.iter().map(|(kind, count)| format!("{} {kind}", with_commas(*count)));
    let folders = tree.nodes.iter().filter_map(|node| match &node.origin {
        Some(Spot(TOP, path)) => Some(match Path::new(&path.0).strip_prefix(home) {
            Ok(rest) if home.parent().is_some() => format!("~/{}", rest.display()),
            _ => path.0.display().to_string(),
        }),
        _ => None,
    });
    let (counts, folders) = (Vec::from_iter(counts), Vec::from_iter(folders).join(", "));
    (!counts.is_empty())
        .then(|| format!("{} in {}", counts.join(", "), text::escape_controls(&folders)))
}

fn with_commas(number: usize) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", with_commas(thousands), number % 1000),
    }
}

impl StoredRun {
    pub fn summary(&self) -> Option<String> {
        let in_doubt = || self.is_cut_short.then(|| "1 change that may have been made".to_owned());
        summary(&self.tree, &self.home).or_else(in_doubt)
    }

    pub fn changes(&self) -> impl Iterator<Item = FileChange> {
        of(&self.tree).filter_map(|(id, kind)| {
            let (before, after) = (self.tree.path_before(id), self.tree.path_after(id));
            let from = before.clone().filter(|_| kind == ChangeKind::Renamed);
            Some(FileChange { id, kind, path: after.or(before)?, from })
        })
    }

    /// Whether [`StoredRun::versions`] has anything to compare.
    pub fn has_versions(&self, id: usize) -> bool {
        let file = (id < self.tree.nodes.len()).then(|| self.tree.file(id));
        file.is_some_and(|it| it.kind == Kind::File && (it.is_kept || it.before.is_none()))
    }

    /// Reads up to `limit` bytes of each version of a changed file. A missing one counts as empty.
    pub fn versions(&self, id: usize, limit: u64) -> Option<Versions> {
        let file = self.has_versions(id).then(|| self.tree.file(id))?;
        let path = self.tree.path_after(id).or_else(|| self.tree.path_before(id))?;
        let read = |entry: std::io::Result<Entry>| entry?.start(limit);
        let old = if file.is_kept { read(self.kept.version(file.id)).ok()? } else { Vec::new() };
        Some(Versions { old, new: read(self.roots.entry(&path)).unwrap_or_default(), path })
    }
}
