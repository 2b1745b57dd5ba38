//! Python packages for the sandbox, which the host installs.
//!
//! Each kind of interpreter has a link in `<state>/packages` to a complete installation. A change
//! builds a new one and moves the link, so a failure changes nothing and a removal leaves nothing.

mod attempt;
mod installations;
mod installer;
mod pins;
mod platform;
mod requirement;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use serde::Serialize;

pub use self::attempt::Attempt;
pub use self::installations::Leases;
use self::installer::{Installer, Listener};
pub use self::pins::Pin;
pub use self::platform::Platform;
pub use self::requirement::{PackageName, Requirement, from_the_user, project_name};
use crate::base::file_lock::FileLock;
use crate::base::problem::{During, Problem, Result};
use crate::base::process::Reaper;
use crate::base::settings::Settings;
use crate::base::sync::{block_in_place, blocking, spawn_blocking};

const LOCK_INTERVAL: Duration = Duration::from_millis(100);
/// The file in an installation that lists what the user asked for, one requirement per line.
const REQUESTED: &str = "requested.txt";

#[derive(Debug, PartialEq, Serialize)]
pub struct Package {
    pub name: String,
    pub version: String,
    /// Whether the user asked for this package, as opposed to its being a dependency.
    pub requested: bool,
}

/// The packages installed for one kind of interpreter. Cancelling a change stops the installer and
/// leaves the packages as they were.
pub struct Packages<'a> {
    pub settings: &'a Settings,
    pub platform: &'a Platform,
    pub reaper: &'a Reaper,
}

/// The requested requirements, keyed by normalised project name.
type Requested = BTreeMap<String, String>;

impl Packages<'_> {
    fn link(&self) -> PathBuf {
        self.settings.paths.packages_dir().join(&self.platform.tag)
    }

    /// Returns the folder of the installation in force. Without one, nothing is there.
    pub async fn current(&self) -> Result<PathBuf> {
        let link = self.link();
        blocking(move || installations::current(&link)).await
    }

    async fn requested(&self) -> Result<Requested> {
        let link = self.link();
        blocking(move || requested_in(&installations::current(&link))).await
    }

    /// Lists the installed packages by name. This does blocking file I/O.
    pub fn list(&self) -> Vec<Package> {
        installed_in(&self.link())
    }

    pub async fn installed(&self) -> Result<Vec<Package>> {
        let link = self.link();
        blocking(move || installed_in(&link)).await
    }

    /// Protects the current installation from removal, in the background so that no run waits.
    pub fn lease(&self, leases: &Arc<Leases>) {
        let (leases, link) = (leases.clone(), self.link());
        spawn_blocking(move || leases.add(&link));
    }

    pub async fn add(&self, given: &[String], listener: Listener<'_>) -> Result<()> {
        let check = |given: &String| from_the_user(given, &self.settings.environment);
        let requirements: Vec<_> = given.iter().map(check).collect::<Result<_>>()?;
        let _lock = self.lock(listener).await?;
        let mut requested = self.requested().await?;
        requested.extend(requirements.into_iter().map(|it| (project_name(&it), it)));
        self.rebuild(&requested, &[], listener).await
    }

    /// Like [`Self::add`], but other packages keep their versions if they can, since a session may
    /// have imported them. A bare name does not undo the user's own choice of a version or a file.
    pub async fn supplement(&self, wanted: &[Requirement], listener: Listener<'_>) -> Result<()> {
        let _lock = self.lock(listener).await?;
        let (mut requested, mut kept) = (self.requested().await?, self.installed().await?);
        for requirement in wanted {
            let name = requirement.name.as_str();
            if requirement.has_bounds() || !requested.contains_key(name) {
                requested.insert(name.to_owned(), requirement.to_string());
            }
            kept.retain(|package| !(requirement.has_bounds() && package.name == name));
        }
        if requested == self.requested().await? {
            return Ok(());
        }
        if !kept.is_empty() && self.rebuild(&requested, &kept, listener).await.is_ok() {
            return Ok(());
        }
        self.rebuild(&requested, &[], listener).await
    }

    pub async fn remove(&self, names: &[String], listener: Listener<'_>) -> Result<()> {
        let _lock = self.lock(listener).await?;
        let mut requested = self.requested().await?;
        for name in names {
            requested.remove(&project_name(name)).ok_or_else(|| {
                Problem::new(format!("{name} was not added")).hint("see `mcp-bridge packages list`")
            })?;
        }
        self.rebuild(&requested, &[], listener).await
    }

    /// Removes the old installations that no session uses. It does nothing during a change of
    /// packages, which cleans up afterwards itself.
    pub async fn tidy(&self) {
        let root = self.settings.paths.packages_dir();
        let removing = blocking(move || {
            let Ok(Some(_lock)) = try_lock(&root) else { return Ok(()) };
            installations::remove_unused(&root).during("cannot remove unused packages")
        });
        if let Err(problem) = removing.await.flatten() {
            tracing::warn!("{problem}");
        }
    }

    /// Waits for the lock on the packages folder. It polls, since a thread that is blocked on a
    /// lock cannot be cancelled.
    async fn lock(&self, listener: Listener<'_>) -> Result<FileLock> {
        let mut notice = Some("Waiting for another change of the packages");
        loop {
            let root = self.settings.paths.packages_dir();
            if let Some(lock) = blocking(move || try_lock(&root)).await?.during(self.writing())? {
                return Ok(lock);
            }
            notice.take().map(listener);
            tokio::time::sleep(LOCK_INTERVAL).await;
        }
    }

    fn writing(&self) -> String {
        format!("cannot write {}", self.settings.paths.packages_dir().display())
    }

    async fn rebuild(
        &self,
        requested: &Requested,
        kept: &[Package],
        listener: Listener<'_>,
    ) -> Result<()> {
        let Self { settings, platform, reaper } = *self;
        let (root, link) = (settings.paths.packages_dir(), self.link());
        let new_folder = move || installations::new_folder(&root);
        let creating = blocking(move || io::Result::Ok((new_folder()?, new_folder()?)));
        let (staging, scratch) = creating.await?.during(self.writing())?;
        let requirements: Vec<_> = requested.values().map(String::as_str).collect();
        if !requirements.is_empty() {
            let pins: String =
                kept.iter().map(|it| format!("{}=={}\n", it.name, it.version)).collect();
            let installer =
                Installer { settings, platform, reaper, listener, scratch: scratch.path() };
            if let Err(problem) = installer.install(&requirements, &pins, staging.path()).await {
                return blocking(move || drop((staging, scratch))).await.and(Err(problem));
            }
        }
        let lines = requirements.join("\n");
        let finishing = blocking(move || {
            fs::write(staging.path().join(REQUESTED), lines)?;
            drop(scratch);
            installations::open_to_all(staging.path()).map(|()| staging)
        });
        let staging = finishing.await?.during(self.writing())?;
        // Not awaited, because a cancellation must not release the lock during the switch.
        block_in_place(|| installations::switch(&link, staging)).during(self.writing())
    }
}

fn requested_in(installation: &Path) -> Requested {
    let text = fs::read_to_string(installation.join(REQUESTED)).unwrap_or_default();
    text.lines().map(|line| (project_name(line), line.to_owned())).collect()
}

fn installed_in(link: &Path) -> Vec<Package> {
    let installation = &installations::current(link);
    let requested = requested_in(installation);
    let entries = fs::read_dir(installation).into_iter().flatten().flatten();
    let packages = entries.filter_map(|entry| {
        let directory = entry.file_name().into_string().ok()?;
        let (name, version) = directory.strip_suffix(".dist-info")?.rsplit_once('-')?;
        let name = project_name(name);
        Some(Package {
            requested: requested.contains_key(&name),
            name,
            version: version.to_owned(),
        })
    });
    let mut packages: Vec<_> = packages.collect();
    packages.sort_by(|a, b| a.name.cmp(&b.name));
    packages
}

fn try_lock(root: &Path) -> io::Result<Option<FileLock>> {
    FileLock::try_exclusive(&root.join(".lock"))
}
