//! Python packages for the sandbox, which the user installs from outside it.
//!
//! Each kind of interpreter has a link in `<state>/packages` to a complete installation. A change
//! builds a new one and moves the link, so a failure changes nothing and a removal leaves nothing.

mod installer;

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use serde::Serialize;

use crate::base::files;
use crate::base::problem::{During, Problem, Result};
use crate::sandbox::frames::Platform;
use crate::settings::Settings;

/// What the user asked for, one requirement per line, beside what that brought in.
const REQUESTED: &str = "requested.txt";

#[derive(Debug, PartialEq, Serialize)]
pub struct Package {
    pub name: String,
    pub version: String,
    /// Otherwise another package needs it.
    pub requested: bool,
}

pub struct Packages<'a> {
    pub settings: &'a Settings,
    pub platform: &'a Platform,
}

/// The normalised name of the project that a requirement or a wheel's path is for.
pub fn project_name(requirement: &str) -> String {
    let name = match requirement.strip_suffix(".whl") {
        Some(wheel) => wheel.rsplit('/').next().and_then(|file| file.split('-').next()),
        None => requirement
            .split(|character: char| {
                !character.is_ascii_alphanumeric() && !"-_.".contains(character)
            })
            .next(),
    };
    name.unwrap_or_default().to_lowercase().replace(['_', '.'], "-")
}

impl Packages<'_> {
    fn link(&self) -> PathBuf {
        self.settings.packages_dir().join(&self.platform.tag)
    }

    fn requested(&self) -> BTreeMap<String, String> {
        let text = fs::read_to_string(self.link().join(REQUESTED)).unwrap_or_default();
        text.lines().map(|line| (project_name(line), line.to_owned())).collect()
    }

    pub fn list(&self) -> Vec<Package> {
        let requested = self.requested();
        let entries = fs::read_dir(self.link()).into_iter().flatten().flatten();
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

    pub async fn add(&self, requirements: &[String]) -> Result<()> {
        let requirements: Vec<_> =
            requirements.iter().map(|given| self.checked(given)).collect::<Result<_>>()?;
        self.change(|requested| {
            requested.extend(
                requirements
                    .into_iter()
                    .map(|requirement| (project_name(&requirement), requirement)),
            );
            Ok(())
        })
        .await
    }

    pub async fn remove(&self, names: &[String]) -> Result<()> {
        self.change(|requested| {
            let unknown = |name| {
                Problem::new(format!("{name} was not added")).hint("see `mcp-bridge packages list`")
            };
            names.iter().try_for_each(|name| {
                requested.remove(&project_name(name)).map(drop).ok_or_else(|| unknown(name))
            })
        })
        .await
    }

    /// Directories, archives and URLs are refused: installing one runs its build script on the host.
    fn checked(&self, given: &str) -> Result<String> {
        let is_allowed = |character: char| {
            character.is_ascii_alphanumeric() || "-_.[],<>=!~*+ ".contains(character)
        };
        let is_archive =
            [".gz", ".tgz", ".zip", ".tar", ".bz2", ".tbz", ".xz", ".txz", ".tlz", ".lz", ".lzma"]
                .iter()
                .any(|end| project_name(given).ends_with(&end.replace('.', "-")));
        let wheel = self.settings.environment.absolute(given);
        if given.ends_with(".whl") && wheel.is_file() && !given.contains('\n') {
            Ok(wheel.display().to_string())
        } else if given.starts_with(|first: char| first.is_ascii_alphanumeric())
            && given.chars().all(is_allowed)
            && !is_archive
        {
            Ok(given.to_owned())
        } else {
            Err(Problem::new(format!("{given:?} is not a package name or a wheel file"))
                .hint("write it like pandas or 'pandas>=2'"))
        }
    }

    async fn change(
        &self,
        edit: impl FnOnce(&mut BTreeMap<String, String>) -> Result<()>,
    ) -> Result<()> {
        let root = self.settings.packages_dir();
        let attempt = format!("cannot write {}", root.display());
        let _lock = files::lock(&root.join(".lock")).during(&attempt)?;
        let mut requested = self.requested();
        edit(&mut requested)?;
        let requirements: Vec<_> = requested.into_values().collect();
        // The sandbox's user must be able to read what the installer writes.
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
        let staging = tempfile::Builder::new()
            .prefix(".install-")
            .permissions(Permissions::from_mode(0o755))
            .tempdir_in(&root)
            .during(&attempt)?;
        if !requirements.is_empty() {
            installer::install(self.settings, self.platform, &requirements, staging.path()).await?;
        }
        self.switch_to(staging, &requirements).during(&attempt)
    }

    fn switch_to(
        &self,
        staging: tempfile::TempDir,
        requirements: &[String],
    ) -> std::io::Result<()> {
        fs::write(staging.path().join(REQUESTED), requirements.join("\n"))?;
        let (link, previous) = (self.link(), self.link().canonicalize());
        let draft = staging.path().with_extension("link");
        symlink(staging.path().file_name().unwrap_or_default(), &draft)?;
        fs::rename(draft, link)?;
        let _ = staging.keep();
        previous.map_or(Ok(()), fs::remove_dir_all)
    }
}
