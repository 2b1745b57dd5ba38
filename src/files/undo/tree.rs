//! The part of the granted folders that one run has touched, as the sum of its log's events.
//!
//! A node is a name in a directory. It is placed by its parent's node, not by a path, so that
//! renaming a directory is one step however much it holds.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::disk::{Kind, Name, State};

/// A node's position in [`Tree::nodes`].
pub type Id = usize;

/// The parent of the granted folders themselves, whose names are their whole paths.
pub const TOP: Id = Id::MAX;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Spot(pub Id, pub Name);

/// A change of names. It is logged before it is made, and counts unless [`Event::Failed`] follows.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Create(Spot, Kind),
    /// Gives the node's file another name.
    Link(Id, Spot),
    /// Gives a name back to a file that has lived on under others, which the tree does not have.
    Rejoin(Spot, State),
    Remove(Id),
    /// Moves the node, which removes any other that was there.
    Move(Id, Spot),
    Exchange(Id, Id),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// Adds a node for something that the run found there.
    Found(Spot, State),
    /// Adds a node for another name of a file that has been found.
    FoundAgain(Spot, Id),
    /// The store has the old content of this node's file.
    Kept(Id),
    /// The store no longer has it, because it did not change.
    Dropped(Id),
    /// The content, mode or times of this node's file may change from now on.
    Touched(Id),
    /// The run has left this node's file like this.
    Left(Id, After),
    Step(Step),
    /// The step before was taken. Any event other than `Failed` shows that too.
    Taken,
    Failed,
}

/// What a run has made of a file.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum After {
    Untouched,
    /// It was still being changed when the log ended.
    Unknown,
    /// It was still open for writing when its run ended, so it may have changed since `state`.
    Open {
        state: State,
        is_rewritten: bool,
    },
    Settled {
        state: State,
        is_rewritten: bool,
    },
    /// Somebody else has replaced or removed it.
    Lost,
}

pub struct Node {
    /// Where it was before the run, or `None` if the run made it.
    pub origin: Option<Spot>,
    /// Where the run has put it, or `None` if the run removed it.
    pub place: Option<Spot>,
    /// Its position in [`Tree::files`], which is shared by the names of a file with hard links.
    pub file: usize,
}

/// A file, a directory or a link, under whatever names.
pub struct Inode {
    /// The first of its nodes, after which its kept version is named.
    pub id: Id,
    pub has_other_names: bool,
    pub kind: Kind,
    pub before: Option<State>,
    pub after: After,
    pub is_kept: bool,
}

impl Inode {
    pub fn is_touched(&self) -> bool {
        !matches!(self.after, After::Untouched)
    }

    /// Returns its state as last seen by the run.
    pub fn last_state(&self) -> Option<&State> {
        match &self.after {
            After::Open { state, .. } | After::Settled { state, .. } => Some(state),
            After::Untouched | After::Unknown | After::Lost => self.before.as_ref(),
        }
    }
}

#[derive(Default)]
pub struct Tree {
    pub nodes: Vec<Node>,
    files: Vec<Inode>,
    occupants: HashMap<Spot, Id>,
}

impl Tree {
    pub fn file(&self, id: Id) -> &Inode {
        &self.files[self.nodes[id].file]
    }

    fn file_mut(&mut self, id: Id) -> &mut Inode {
        &mut self.files[self.nodes[id].file]
    }

    pub fn occupant(&self, spot: &Spot) -> Option<Id> {
        self.occupants.get(spot).copied()
    }

    /// Returns a node that still names the file of node `id`, if any does.
    pub fn remaining_name(&self, id: Id) -> Option<Id> {
        let names_it = |it: &Node| it.place.is_some() && it.file == self.nodes[id].file;
        let other = || self.file(id).has_other_names.then(|| self.nodes.iter().position(names_it));
        self.nodes[id].place.as_ref().map(|_| id).or_else(|| other()?)
    }

    /// Returns the path of `spot`, given where each directory above it is.
    pub fn path_by<'a>(
        &self,
        spot: &'a Spot,
        spot_of: impl Fn(Id) -> Option<&'a Spot>,
    ) -> Option<PathBuf> {
        let parent = |spot: &&'a Spot| (spot.0 != TOP).then(|| spot_of(spot.0))?;
        // Changes from outside the run can leave its tree with a cycle.
        let chain = std::iter::successors(Some(spot), parent).take(self.nodes.len() + 1);
        let chain: Vec<_> = chain.collect();
        (chain.last()?.0 == TOP).then(|| chain.iter().rev().map(|spot| &spot.1.0).collect())
    }

    pub fn path_before(&self, id: Id) -> Option<PathBuf> {
        // What somebody else put in a directory of the run's making has a parent with no origin.
        let spot_of = |id: Id| self.nodes[id].origin.as_ref().or(self.nodes[id].place.as_ref());
        self.path_by(self.nodes[id].origin.as_ref()?, spot_of)
    }

    pub fn path_after(&self, id: Id) -> Option<PathBuf> {
        self.path_by(self.nodes[id].place.as_ref()?, |id| self.nodes[id].place.as_ref())
    }

    /// Whether `event` names only nodes that exist, as it may not in a damaged log.
    pub fn accepts(&self, event: &Event) -> bool {
        let is_node = |id: &Id| *id < self.nodes.len();
        let is_spot = |Spot(parent, name): &Spot| {
            // This rules out `..`, and a name with a separator.
            let is_one_name = Path::new(&name.0).file_name() == Some(&name.0);
            *parent == TOP || (is_node(parent) && is_one_name)
        };
        match event {
            Event::Taken | Event::Failed => true,
            Event::Found(spot, _) | Event::Step(Step::Create(spot, _) | Step::Rejoin(spot, _)) => {
                is_spot(spot)
            }
            Event::FoundAgain(spot, id)
            | Event::Step(Step::Link(id, spot) | Step::Move(id, spot)) => {
                is_spot(spot) && is_node(id)
            }
            Event::Step(Step::Exchange(one, other)) => is_node(one) && is_node(other),
            Event::Kept(id)
            | Event::Dropped(id)
            | Event::Touched(id)
            | Event::Left(id, _)
            | Event::Step(Step::Remove(id)) => is_node(id),
        }
    }

    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Found(spot, state) => {
                let file = self.add_file(state.kind, Some(state));
                self.add_node(Some(spot.clone()), spot, file);
            }
            Event::FoundAgain(spot, id) => self.add_name(Some(spot.clone()), spot, id),
            Event::Kept(id) => self.file_mut(id).is_kept = true,
            Event::Dropped(id) => self.file_mut(id).is_kept = false,
            Event::Touched(id) => self.file_mut(id).after = After::Unknown,
            Event::Left(id, after) => self.file_mut(id).after = after,
            Event::Step(step) => self.take(step),
            Event::Taken | Event::Failed => {}
        }
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Create(spot, kind) => {
                let file = self.add_file(kind, None);
                self.add_node(None, spot, file);
            }
            Step::Rejoin(spot, state) => {
                let file = self.add_file(state.kind, Some(state));
                self.add_node(None, spot, file);
            }
            Step::Link(id, spot) => self.add_name(None, spot, id),
            Step::Remove(id) => drop(self.lift(id)),
            Step::Move(id, spot) => {
                self.occupant(&spot).map(|replaced| self.lift(replaced));
                self.lift(id);
                self.put(id, Some(spot));
            }
            Step::Exchange(one, other) => {
                let (first, second) = (self.lift(one), self.lift(other));
                self.put(one, second);
                self.put(other, first);
            }
        }
    }

    fn add_file(&mut self, kind: Kind, before: Option<State>) -> usize {
        let after = if before.is_some() { After::Untouched } else { After::Unknown };
        let (id, has_other_names, is_kept) = (self.nodes.len(), false, false);
        self.files.push(Inode { id, has_other_names, kind, before, after, is_kept });
        self.files.len() - 1
    }

    fn add_name(&mut self, origin: Option<Spot>, place: Spot, of: Id) {
        self.file_mut(of).has_other_names = true;
        self.add_node(origin, place, self.nodes[of].file);
    }

    fn add_node(&mut self, origin: Option<Spot>, place: Spot, file: usize) {
        self.nodes.push(Node { origin, place: None, file });
        self.put(self.nodes.len() - 1, Some(place));
    }

    fn lift(&mut self, id: Id) -> Option<Spot> {
        self.nodes[id].place.take().inspect(|spot| {
            self.occupants.remove(spot);
        })
    }

    fn put(&mut self, id: Id, place: Option<Spot>) {
        self.occupants.extend(place.clone().map(|spot| (spot, id)));
        self.nodes[id].place = place;
    }
}
