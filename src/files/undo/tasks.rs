//! Decides what an undo does to each node, and which nodes it leaves alone.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::disk::Kind;
use super::survey::Survey;
use super::tree::{Id, Spot, TOP};

const SET_ID: u32 = 0o6000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Placing {
    Stay,
    MoveBack,
    Remove,
    Recreate,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Task {
    pub placing: Placing,
    pub rewrites: bool,
    pub resets_mode: bool,
    pub resets_times: bool,
}

const NOTHING: Task =
    Task { placing: Placing::Stay, rewrites: false, resets_mode: false, resets_times: false };

#[derive(Debug, Clone, Copy, PartialEq, strum::Display)]
pub enum Obstacle {
    #[strum(serialize = "it has changed since")]
    Changed,
    #[strum(serialize = "it has been moved or deleted since")]
    Gone,
    #[strum(serialize = "something else has its old name")]
    NameTaken,
    #[strum(serialize = "its old directory is gone")]
    NoDirectory,
    #[strum(serialize = "it is not empty")]
    NotEmpty,
    #[strum(serialize = "a socket, FIFO or device cannot be made again")]
    Special,
    #[strum(serialize = "the grants do not let it be changed now")]
    NotGranted,
}

/// How far an undo may go.
pub struct Scope<'a> {
    /// The files and directories to take back, or none for all.
    pub paths: &'a [PathBuf],
    /// Whether what has changed since is taken back too.
    pub is_forced: bool,
    /// Whether a path may be changed, if the undo must stay within the grants.
    pub limit: Option<&'a dyn Fn(&Path) -> bool>,
}

#[derive(Default)]
pub struct Tasks {
    pub to_do: BTreeMap<Id, Task>,
    pub left_alone: BTreeMap<Id, Obstacle>,
}

impl Tasks {
    pub fn of(survey: &Survey<'_>, scope: &Scope<'_>) -> Self {
        let (tree, mut tasks) = (&survey.run.tree, Self::default());
        let is_chosen = |id: &Id| {
            let paths = || [tree.path_before(*id), tree.path_after(*id)].into_iter().flatten();
            scope.paths.is_empty()
                || paths().any(|path| scope.paths.iter().any(|it| path.starts_with(it)))
        };
        // Each is listed with whether a node that goes back needs it as its directory.
        let mut chosen =
            Vec::from_iter((0..tree.nodes.len()).filter(is_chosen).map(|id| (id, false)));
        while let Some((id, is_needed)) = chosen.pop() {
            if tasks.to_do.contains_key(&id) || tasks.left_alone.contains_key(&id) {
                continue;
            }
            match task_for(id, is_needed, survey, scope) {
                Ok(NOTHING) => {}
                Ok(_) if !is_permitted(id, survey, scope) => tasks.leave(id, Obstacle::NotGranted),
                Ok(task) => {
                    // What goes back into a directory that the run removed brings that back too.
                    let parent = tree.nodes[id].origin.as_ref().map_or(TOP, |origin| origin.0);
                    chosen.extend(
                        (parent != TOP && survey.found[parent].is_none()).then_some((parent, true)),
                    );
                    tasks.to_do.insert(id, task);
                }
                Err(obstacle) => tasks.leave(id, obstacle),
            }
        }
        // Leaving one node alone can block others, which need its name or its directory.
        loop {
            let blocked =
                tasks.to_do.keys().filter_map(|id| Some((*id, tasks.blocker(*id, survey, scope)?)));
            match Vec::from_iter(blocked) {
                blocked if blocked.is_empty() => return tasks,
                blocked => blocked.into_iter().for_each(|(id, obstacle)| tasks.leave(id, obstacle)),
            }
        }
    }

    fn leave(&mut self, id: Id, obstacle: Obstacle) {
        self.to_do.remove(&id);
        self.left_alone.insert(id, obstacle);
    }

    pub fn placing(&self, id: Id) -> Placing {
        self.to_do.get(&id).map_or(Placing::Stay, |task| task.placing)
    }

    fn blocker(&self, id: Id, survey: &Survey<'_>, scope: &Scope<'_>) -> Option<Obstacle> {
        let is_vacated =
            |spot: &Spot| survey.node_at(spot).is_some_and(|it| self.placing(it) != Placing::Stay);
        match self.placing(id) {
            Placing::Stay => None,
            Placing::Remove if survey.run.tree.file(id).kind != Kind::Directory => None,
            Placing::Remove => {
                let names = survey.entry(survey.spot(id)?).and_then(|it| it.names()).ok()?;
                (!names.into_iter().all(|name| is_vacated(&Spot(id, name))))
                    .then_some(Obstacle::NotEmpty)
            }
            Placing::MoveBack | Placing::Recreate => {
                let origin @ Spot(parent, _) = survey.run.tree.nodes[id].origin.as_ref()?;
                if survey.found[*parent].is_none() && self.placing(*parent) != Placing::Recreate {
                    return Some(Obstacle::NoDirectory);
                }
                // Force replaces a file that is no part of the run, but never a whole directory.
                let (kind, node) = survey.occupants.get(origin)?;
                let gives_way = scope.is_forced && node.is_none() && *kind != Kind::Directory;
                (!is_vacated(origin) && !gives_way).then_some(Obstacle::NameTaken)
            }
        }
    }
}

fn task_for(
    id: Id,
    is_needed: bool,
    survey: &Survey<'_>,
    scope: &Scope<'_>,
) -> Result<Task, Obstacle> {
    let (node, file) = (&survey.run.tree.nodes[id], survey.run.tree.file(id));
    let is_affected = node.origin != node.place || (node.origin.is_some() && file.is_touched());
    let Some((spot, found)) = &survey.found[id] else {
        let can_be_made = file.is_kept || matches!(file.kind, Kind::Directory | Kind::Link);
        return match (&node.origin, &node.place) {
            (None, Some(place)) if matches!(survey.occupants.get(place), Some((_, None))) => {
                Err(Obstacle::Changed)
            }
            (None, _) => Ok(NOTHING),
            (Some(_), None) if !can_be_made => Err(Obstacle::Special),
            (Some(Spot(parent, _)), place)
                if *parent != TOP
                    && can_be_made
                    && (place.is_none() || (scope.is_forced && (is_affected || is_needed))) =>
            {
                Ok(Task { placing: Placing::Recreate, ..NOTHING })
            }
            (Some(_), _) if is_affected => Err(Obstacle::Gone),
            (Some(_), _) => Ok(NOTHING),
        };
    };
    if !is_affected {
        return Ok(NOTHING);
    }
    let entry = survey.entry(spot).map_err(|_| Obstacle::Gone)?;
    let task = match (&node.origin, &file.before) {
        (Some(origin), Some(before)) => {
            // A node that the run removed is found only because an earlier undo has made it again.
            let is_reset = file.is_touched() || node.place.is_none();
            let may_have_old_content =
                || file.is_kept || survey.has_content_as_left(id, &entry, found);
            let has_new_time = found.kind == Kind::File && found.modified != before.modified;
            Task {
                placing: if spot == origin { Placing::Stay } else { Placing::MoveBack },
                rewrites: file.is_kept && survey.needs_old_content(id, &entry, found),
                resets_mode: is_reset && found.kind != Kind::Link && found.mode != before.mode,
                resets_times: is_reset && has_new_time && may_have_old_content(),
            }
        }
        (None, Some(before)) if survey.run.tree.nodes[file.id].origin.is_none() => Task {
            placing: Placing::Remove,
            rewrites: file.is_kept && !survey.has_old_content(id, &entry, found),
            resets_mode: file.is_touched() && found.mode != before.mode,
            resets_times: file.is_touched() && found.modified != before.modified,
        },
        _ => Task { placing: Placing::Remove, ..NOTHING },
    };
    match task != NOTHING && !scope.is_forced && survey.has_changed_since(id, &entry, found) {
        true => Err(Obstacle::Changed),
        false => Ok(task),
    }
}

/// Within the grants, only what code could change is undone, which a set-ID program is not.
fn is_permitted(id: Id, survey: &Survey<'_>, scope: &Scope<'_>) -> bool {
    let Some(may_change) = scope.limit else { return true };
    let tree = &survey.run.tree;
    let before = tree.file(id).before.as_ref().filter(|it| it.kind == Kind::File);
    let spots = survey.spot(id).into_iter().chain(&tree.nodes[id].origin);
    let mut paths = spots.filter_map(|spot| survey.path(spot).ok()).chain(tree.path_before(id));
    before.is_none_or(|it| it.mode & SET_ID == 0) && paths.all(|path| may_change(&path))
}
