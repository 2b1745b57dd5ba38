//! Carries out an undo's tasks. Everything here blocks.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::disk::{self, Entry, Kind, State};
use super::recording::{Intent, Recording};
use super::survey::{OWNER_ACCESS, Survey};
use super::tasks::{Placing, Task, Tasks};
use super::tree::{Id, Spot};
use crate::base::fault;
use crate::os::Errno;

pub struct Restorer<'a> {
    pub survey: Survey<'a>,
    pub recording: Recording,
    pub failures: Vec<(Id, io::Error)>,
}

impl Restorer<'_> {
    /// Makes one change, recorded so that the undo can itself be undone.
    fn change(
        &mut self,
        intent: Intent<'_>,
        act: impl FnOnce(&Entry) -> io::Result<()>,
    ) -> io::Result<()> {
        let entry = self.survey.run.roots.entry(intent.paths()[0])?;
        self.recording.prepare(intent)?;
        let result = act(&entry);
        fault::exit_point();
        self.recording.conclude(result.is_ok());
        result
    }

    fn path(&self, id: Id) -> io::Result<PathBuf> {
        self.survey.path(self.survey.spot(id).ok_or(Errno::NOENT)?)
    }

    fn depth(&self, id: Id) -> usize {
        self.path(id).map_or(0, |path| path.components().count())
    }

    fn attempt(&mut self, id: Id, work: impl FnOnce(&mut Self) -> io::Result<()>) {
        if let Err(error) = work(self) {
            self.failures.push((id, error));
        }
    }

    /// Gives the owner access to the directories that the run has closed, and surveys what is in
    /// them. Returns the modes that they had, which the survey still shows.
    pub fn open_up_directories(&mut self, may_change: impl Fn(&Path) -> bool) -> BTreeMap<Id, u32> {
        let (run, mut modes) = (self.survey.run, BTreeMap::new());
        loop {
            let known = modes.len();
            for id in 0..run.tree.nodes.len() {
                let Some((_, State { kind: Kind::Directory, mode, .. })) = self.survey.found[id]
                else {
                    continue;
                };
                if mode & OWNER_ACCESS != OWNER_ACCESS
                    && run.tree.file(id).is_touched()
                    && !modes.contains_key(&id)
                    && self.path(id).is_ok_and(|path| may_change(&path))
                    && self.set_mode(id, mode | OWNER_ACCESS).is_ok()
                {
                    modes.insert(id, mode);
                }
            }
            if modes.len() == known {
                return modes;
            }
            self.survey = Survey::of(run);
            for (id, mode) in &modes {
                self.survey.found[*id].iter_mut().for_each(|(_, state)| state.mode = *mode);
            }
        }
    }

    /// Puts every name where it was. Returns the nodes that it has made again.
    fn restore_names(&mut self, tasks: &Tasks) -> Vec<Id> {
        let tree = &self.survey.run.tree;
        let with = |placing| {
            Vec::from_iter(tasks.to_do.keys().copied().filter(|id| tasks.placing(*id) == placing))
        };
        let (mut made, recreated) = (with(Placing::Remove), with(Placing::Recreate));

        // The latest moves are taken back first, which mostly finds each old name free.
        let mut waiting = Vec::new();
        for id in with(Placing::MoveBack).into_iter().rev() {
            let departure = self.survey.spot(id).cloned();
            self.attempt(id, |it| it.move_back_or_aside(id));
            if self.survey.spot(id) == self.survey.aside(id).as_ref() {
                waiting.extend(departure.map(|spot| (id, spot)));
            }
        }

        made.sort_by_cached_key(|id| Reverse(self.depth(*id)));
        made.into_iter().for_each(|id| self.attempt(id, |it| it.remove(id, &tasks.to_do[&id])));

        let mut absent: Vec<_> =
            waiting.iter().map(|(id, _)| id).chain(&recreated).copied().collect();
        absent.sort_by_cached_key(|id| tree.path_before(*id).map(|it| it.components().count()));
        absent.into_iter().for_each(|id| self.attempt(id, |it| it.put_back(id)));

        // What could not go back returns to where it came from, if that name is still free.
        for (id, departure) in waiting {
            if self.survey.spot(id) == self.survey.aside(id).as_ref() && self.is_free(&departure) {
                let _ = self.move_to(id, departure);
            }
        }
        recreated
    }

    /// Carries out `tasks`, and leaves the directories that were opened up with their modes.
    pub fn restore(&mut self, tasks: &Tasks, mut directory_modes: BTreeMap<Id, u32>) {
        let (tree, recreated) = (&self.survey.run.tree, self.restore_names(tasks));
        for (id, task) in &tasks.to_do {
            let before = tree.file(*id).before.as_ref().filter(|_| self.survey.spot(*id).is_some());
            match before.filter(|_| task.placing != Placing::Remove) {
                Some(State { kind: Kind::Directory, mode, .. }) => {
                    let is_reset = task.resets_mode || recreated.binary_search(id).is_ok();
                    directory_modes.extend(is_reset.then_some((*id, *mode)));
                }
                Some(before) => self.attempt(*id, |it| it.reset(*id, task, before)),
                None => {}
            }
        }
        // Directories come last, and the deepest first, since their modes may shut their owner out.
        let mut directories = Vec::from_iter(directory_modes);
        directories.retain(|(id, _)| self.survey.spot(*id).is_some());
        directories.sort_by_cached_key(|(id, _)| Reverse(self.depth(*id)));
        directories.into_iter().for_each(|(id, mode)| self.attempt(id, |it| it.set_mode(id, mode)));
    }

    fn is_free(&self, spot: &Spot) -> bool {
        !self.survey.occupants.contains_key(spot)
    }

    fn origin(&self, id: Id) -> io::Result<Spot> {
        self.survey.run.tree.nodes[id].origin.clone().ok_or(Errno::NOENT.into())
    }

    fn move_back_or_aside(&mut self, id: Id) -> io::Result<()> {
        let (origin, path) = (self.origin(id)?, self.path(id)?);
        let is_outside_itself = self.survey.path(&origin).is_ok_and(|old| !old.starts_with(&path));
        match self.survey.aside(id).ok_or(Errno::NOENT)? {
            _ if is_outside_itself && self.is_free(&origin) => self.move_to(id, origin),
            aside if self.survey.spot(id) == Some(&aside) => Ok(()),
            aside => self.move_to(id, aside),
        }
    }

    fn mark_stand_in(&self, id: Id, found: &State) {
        let run = self.survey.run;
        if !self.survey.is_known_inode(id, found) {
            let _ = run
                .kept
                .stand_in_marker(run.tree.file(id).id, found)
                .and_then(|it| it.create_file());
        }
    }

    fn move_to(&mut self, id: Id, spot: Spot) -> io::Result<()> {
        self.survey.found[id].iter().for_each(|(_, found)| self.mark_stand_in(id, found));
        self.rename(&self.path(id)?, &self.survey.path(&spot)?)?;
        self.survey
            .lift(id)
            .into_iter()
            .for_each(|(_, state)| self.survey.put(id, spot.clone(), state));
        Ok(())
    }

    fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let destination = self.survey.run.roots.entry(to)?;
        self.change(Intent::Move(from, to), |entry| entry.move_to(&destination))
    }

    fn remove(&mut self, id: Id, task: &Task) -> io::Result<()> {
        let file = self.survey.run.tree.file(id);
        // A file that lives on under unknown names can be restored only through this one.
        file.before.iter().try_for_each(|before| self.reset(id, task, before))?;
        let kind = file.kind;
        self.change(Intent::Remove(&self.path(id)?), |entry| entry.remove(kind))?;
        self.survey.lift(id);
        Ok(())
    }

    fn set_mode(&mut self, id: Id, mode: u32) -> io::Result<()> {
        self.change(Intent::Alter(&self.path(id)?), |entry| entry.set_mode(mode))
    }

    /// Gives a node that waits aside, or that the run removed, its old name.
    fn put_back(&mut self, id: Id) -> io::Result<()> {
        let origin = self.origin(id)?;
        let path = self.survey.path(&origin)?;
        match self.survey.occupants.get(&origin).copied() {
            // A forced undo has let this file give way.
            Some((kind, None)) => self.change(Intent::Remove(&path), |entry| entry.remove(kind))?,
            Some((_, Some(_))) => return Err(Errno::EXIST.into()),
            None => {}
        }
        if self.survey.spot(id).is_some() {
            return self.move_to(id, origin);
        }
        let before = self.survey.run.tree.file(id).before.as_ref().ok_or(Errno::NOENT)?;
        let make = |entry: &Entry| {
            before
                .target
                .as_ref()
                .map_or_else(|| entry.create_directory(), |it| entry.create_link(it))?;
            // Only root may give files away, and anybody else was most likely their owner.
            let _ = entry.set_owner(before.owner);
            entry.set_times(before)
        };
        match (before.kind, self.rejoinable_link(id)) {
            (Kind::File, Some((link, state))) => {
                self.change(Intent::Rejoin(&path, &state), |it| link.move_to(it))?
            }
            (Kind::File, None) => self.replace_file(id, &path, before)?,
            (kind, _) => self.change(Intent::Create(&path, kind), make)?,
        }
        let state = self.survey.entry(&origin)?.state()?.ok_or(Errno::NOENT)?;
        self.mark_stand_in(id, &state);
        self.survey.put(id, origin, state);
        Ok(())
    }

    /// Returns the store's link to a removed file, if that file lives on under another name with
    /// the content that the run found or wrote.
    fn rejoinable_link(&self, id: Id) -> Option<(Entry, State)> {
        let link = self.survey.run.kept.hard_link(id).ok()?;
        let found = link.state().ok()?.filter(|found| found.links > 1)?;
        (!self.survey.has_changed_since(id, &link, &found)).then_some((link, found))
    }

    /// Puts a new file with the old content at `path`, in one step.
    fn replace_file(&mut self, id: Id, path: &Path, before: &State) -> io::Result<()> {
        let run = self.survey.run;
        let content = run.kept.version(run.tree.file(id).id)?.read()?;
        let draft = path.with_file_name(format!(".undo-{}-{id}.part", run.id));
        let remove_draft = || run.roots.entry(&draft).and_then(|entry| entry.remove(Kind::File));
        // An undo that was killed may have left the draft.
        let _ = remove_draft();
        let written = self.change(Intent::Create(&draft, Kind::File), |entry| {
            disk::copy(&content, &entry.create_file()?)?;
            let _ = entry.set_owner(before.owner);
            entry.set_times(before).and_then(|()| entry.set_mode(before.mode))
        });
        if let Ok(Some(new)) = run.roots.entry(&draft).and_then(|entry| entry.state()) {
            self.mark_stand_in(id, &new);
        }
        written.and_then(|()| self.rename(&draft, path)).inspect_err(|_| drop(remove_draft()))
    }

    /// Restores the content, times and mode of a file that has its old name again.
    fn reset(&mut self, id: Id, task: &Task, before: &State) -> io::Result<()> {
        let is_recreated = task.placing == Placing::Recreate && before.kind == Kind::File;
        if !(is_recreated || task.rewrites || task.resets_mode || task.resets_times) {
            return Ok(());
        }
        let (run, path) = (self.survey.run, self.path(id)?);
        let entry = run.roots.entry(&path)?;
        let found = entry.state()?.ok_or(Errno::NOENT)?;
        if is_recreated && found.links == 1 {
            return Ok(());
        }
        let has_content_to_restore = is_recreated || task.rewrites;
        if has_content_to_restore && self.survey.needs_old_content(id, &entry, &found) {
            // A new file is safe from a process that still has the changed one open. But a file
            // with several names must be rewritten in place, unless it is somebody else's, and so
            // must one in a directory that takes no new file.
            if found.links == 1 || self.survey.has_changed_since(id, &entry, &found) {
                match self.replace_file(id, &path, before) {
                    Err(error)
                        if error.kind() == ErrorKind::PermissionDenied && found.links == 1 => {}
                    replaced => return replaced,
                }
            }
            let file = run.tree.file(id).id;
            let (content, marker) =
                (run.kept.version(file)?.read()?, run.kept.rewrite_marker(file)?);
            let _ = marker.create_file();
            self.change(Intent::Write(&path), |entry| disk::copy(&content, &entry.overwrite()?))?;
            marker.remove(Kind::File)?;
        }
        self.change(Intent::Alter(&path), |entry| {
            if has_content_to_restore || task.resets_times {
                entry.set_times(before)?;
            }
            entry.set_mode(before.mode)
        })
    }
}
