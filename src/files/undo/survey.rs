//! Finds where a run's nodes are on the disk now, and whether they have changed since.
//!
//! Each may be where the run put it, back where it was, or set aside by an undo. Since that is read
//! from the disk, an undo keeps no state of its own, and one that was killed can simply start again.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::io;
use std::path::PathBuf;

use super::disk::{Entry, Kind, Name, State};
use super::store::StoredRun;
use super::tree::{After, Id, Spot, TOP};
use crate::os::Errno;

/// How long after its log was last marked as alive a run that was killed may still have written.
const SECONDS_TO_DIE: i64 = 3;
/// The permissions that undo needs in a directory, and gives its owner while it works there.
pub const OWNER_ACCESS: u32 = 0o700;

/// How sure it is that what was found at a spot is a given node, from most sure to least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    SameInodeWhereLeft,
    SameInode,
    AsLeft,
    AsBefore,
    PresumablyAsLeft,
    SameKindWhereLeft,
}

pub struct Survey<'a> {
    pub run: &'a StoredRun,
    /// For each node, where and how it was found.
    pub found: Vec<Option<(Spot, State)>>,
    /// What is at each spot that a node has had, with the node that it is, if any.
    pub occupants: HashMap<Spot, (Kind, Option<Id>)>,
}

impl<'a> Survey<'a> {
    pub fn of(run: &'a StoredRun) -> Self {
        let nodes = &run.tree.nodes;
        let mut survey = Self { run, found: vec![None; nodes.len()], occupants: HashMap::new() };
        let mut candidates = HashMap::<Id, Vec<(Id, Spot)>>::new();
        for (id, node) in nodes.iter().enumerate() {
            let origin = node.origin.clone().filter(|_| node.origin != node.place);
            let aside = origin.as_ref().and(node.place.as_ref()).and_then(|_| survey.aside(id));
            for spot in [node.place.clone(), origin, aside].into_iter().flatten() {
                candidates.entry(spot.0).or_default().push((id, spot));
            }
        }
        // The surest claims are granted first, and a directory that is found brings those on its
        // entries.
        let (mut claims, mut sightings, mut directory) = (BinaryHeap::new(), Vec::new(), Some(TOP));
        loop {
            for (id, spot) in
                directory.take().and_then(|it| candidates.remove(&it)).unwrap_or_default()
            {
                let Ok(entry) = survey.entry(&spot) else { continue };
                let Ok(Some(state)) = entry.state() else { continue };
                survey.occupants.insert(spot.clone(), (state.kind, None));
                if let Some(evidence) = survey.evidence(id, &spot, &entry, &state) {
                    claims.push(Reverse((evidence, sightings.len())));
                    sightings.push((id, spot, state));
                }
            }
            let Some(Reverse((_, sighting))) = claims.pop() else { break };
            let (id, spot, state) = &sightings[sighting];
            if survey.found[*id].is_none() && survey.node_at(spot).is_none() {
                directory = (state.kind == Kind::Directory).then_some(*id);
                survey.put(*id, spot.clone(), state.clone());
            }
        }
        survey.share_out_names(sightings);
        survey
    }

    /// The names of one file cannot be told apart, so a node may have claimed another's. This gives
    /// each node that must end with a name one that is unclaimed, or that would only be removed.
    fn share_out_names(&mut self, sightings: Vec<(Id, Spot, State)>) {
        let tree = &self.run.tree;
        let mut names = HashMap::<_, Vec<_>>::new();
        for (id, spot, state) in sightings {
            let file = tree.file(id);
            if file.has_other_names && self.is_known_inode(id, &state) {
                names.entry(file.id).or_default().push((spot, state));
            }
        }
        for (id, node) in tree.nodes.iter().enumerate() {
            let (Some(origin), None) = (&node.origin, &self.found[id]) else { continue };
            let is_spare = |spot: &Spot| match self.node_at(spot) {
                None => node.place.is_some(),
                Some(other) => {
                    tree.nodes[other].origin.is_none() && (node.place.is_some() || spot == origin)
                }
            };
            let spare =
                names.get(&tree.file(id).id).into_iter().flatten().filter(|it| is_spare(&it.0));
            if let Some((spot, state)) = spare.min_by_key(|(spot, _)| spot != origin) {
                self.node_at(spot).map(|other| self.lift(other));
                self.put(id, spot.clone(), state.clone());
            }
        }
    }

    pub fn put(&mut self, id: Id, spot: Spot, state: State) {
        self.occupants.insert(spot.clone(), (state.kind, Some(id)));
        self.found[id] = Some((spot, state));
    }

    pub fn lift(&mut self, id: Id) -> Option<(Spot, State)> {
        self.found[id].take().inspect(|(spot, _)| {
            self.occupants.remove(spot);
        })
    }

    pub fn node_at(&self, spot: &Spot) -> Option<Id> {
        self.occupants.get(spot)?.1
    }

    pub fn spot(&self, id: Id) -> Option<&Spot> {
        self.found[id].as_ref().map(|(spot, _)| spot)
    }

    /// Returns where a node waits while its old name is taken: at the top of its granted folder.
    pub fn aside(&self, id: Id) -> Option<Spot> {
        let nodes = &self.run.tree.nodes;
        let parent = |id: &Id| Some(nodes[*id].origin.as_ref()?.0).filter(|it| *it != TOP);
        let top = std::iter::successors(Some(id), parent).take(nodes.len()).last()?;
        Some(Spot(top, Name(format!(".undo-{}-{id}", self.run.id).into())))
    }

    pub fn path(&self, spot: &Spot) -> io::Result<PathBuf> {
        self.run.tree.path_by(spot, |id| self.spot(id)).ok_or(Errno::NOENT.into())
    }

    pub fn entry(&self, spot: &Spot) -> io::Result<Entry> {
        self.run.roots.entry(&self.path(spot)?)
    }

    /// Whether `found` is the very file that the run saw as node `id`, or that an undo took for it.
    pub fn is_known_inode(&self, id: Id, found: &State) -> bool {
        let file = self.run.tree.file(id);
        let marker = || self.run.kept.stand_in_marker(file.id, found).and_then(|it| it.state());
        file.last_state().is_some_and(|it| it.identity == found.identity)
            || matches!(marker(), Ok(Some(_)))
    }

    fn evidence(&self, id: Id, spot: &Spot, entry: &Entry, found: &State) -> Option<Evidence> {
        let (node, file) = (&self.run.tree.nodes[id], self.run.tree.file(id));
        let is_old_spot = node.origin.as_ref() == Some(spot);
        let is_new_spot = node.place.as_ref() == Some(spot) || !is_old_spot;
        let is_presumed = matches!(file.after, After::Unknown | After::Open { .. });
        let is_same_inode = self.is_known_inode(id, found);
        let is_as_left = || is_new_spot && self.has_content_as_left(id, entry, found);
        Some(match () {
            () if file.kind != found.kind => return None,
            () if is_same_inode && is_new_spot => Evidence::SameInodeWhereLeft,
            () if is_same_inode => Evidence::SameInode,
            () if (!is_presumed || found.kind == Kind::Directory) && is_as_left() => {
                Evidence::AsLeft
            }
            () if is_old_spot && self.has_old_content(id, entry, found) => Evidence::AsBefore,
            () if is_presumed && is_as_left() => Evidence::PresumablyAsLeft,
            () if is_new_spot => Evidence::SameKindWhereLeft,
            // Somebody has made a new file under the name that the run took away.
            () => return None,
        })
    }

    pub fn has_old_content(&self, id: Id, entry: &Entry, found: &State) -> bool {
        let file = self.run.tree.file(id);
        match file.is_kept {
            true => self.run.kept.version(file.id).is_ok_and(|it| entry.has_the_content_of(&it)),
            false => file.before.as_ref().is_some_and(|before| before.looks_like(found)),
        }
    }

    /// Whether the file must get its old content. One that the run changed and still has open must
    /// even if its bytes are the old ones, or a database's pending commits would reach it later.
    pub fn needs_old_content(&self, id: Id, entry: &Entry, found: &State) -> bool {
        let is_held = matches!(&self.run.tree.file(id).after, After::Open { state, is_rewritten: true }
            if state.identity == found.identity && found.links == 1);
        is_held || !self.has_old_content(id, entry, found)
    }

    pub fn has_content_as_left(&self, id: Id, entry: &Entry, found: &State) -> bool {
        let file = self.run.tree.file(id);
        match (&file.after, file.last_state()) {
            (After::Lost, _) => false,
            (After::Unknown | After::Open { .. }, _) => {
                found.kind != Kind::File || found.modified.0 <= self.run.last_alive + SECONDS_TO_DIE
            }
            (_, Some(left)) if left.digest.is_some() => left.digest == entry.digest(found),
            (_, left) => left.is_some_and(|left| left.looks_like(found)),
        }
    }

    /// Whether the node is neither as the run left it nor as it was before, nor on the way there.
    pub fn has_changed_since(&self, id: Id, entry: &Entry, found: &State) -> bool {
        let file = self.run.tree.file(id);
        let is_known = |state: &State| {
            // An undo makes a directory for its owner alone, and opens up one that is closed.
            let is_on_the_way =
                found.mode & 0o777 == OWNER_ACCESS || found.mode == state.mode | OWNER_ACCESS;
            found.mode == state.mode || (found.kind == Kind::Directory && is_on_the_way)
        };
        let has_known_mode = matches!(file.after, After::Unknown)
            || file.before.iter().chain(file.last_state()).any(is_known);
        let marker = || self.run.kept.rewrite_marker(file.id).and_then(|it| it.state());
        let has_known_content = self.has_content_as_left(id, entry, found)
            || self.has_old_content(id, entry, found)
            || matches!(marker(), Ok(Some(_)));
        !(has_known_mode && has_known_content)
    }
}
