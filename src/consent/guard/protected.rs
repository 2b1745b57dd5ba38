//! The paths that no write may name without a question: the bridge's own state, through which code
//! could approve its own calls, and clients' files, through which it could start any program.

use std::path::{Path, PathBuf, is_separator};

use percent_encoding::percent_decode_str;

use super::arguments::Arguments;
use crate::base::problem::Result;
use crate::base::settings::{Environment, Settings};
use crate::config::discovery::{Endpoint, sources};
use crate::files::grants::paths::Route;

/// `PATH_MAX`. A longer text is content, and is not searched.
const LONGEST_TEXT: usize = 4096;
/// An argument with such a name may be a relative path.
#[rustfmt::skip]
const NOUNS: &[&str] = &[
    "cwd", "dest", "destination", "dir", "directory", "dst", "file", "filename", "filepath",
    "folder", "output", "path", "source", "src", "target",
];

/// Every path on this machine that a call's arguments could mean.
pub struct PathsNamed(Vec<PathBuf>);

impl PathsNamed {
    /// `None` if there is none, which is the usual case and touches no file.
    pub fn by(json: &[u8], server: &Endpoint, environment: &Environment) -> Result<Option<Self>> {
        let (mut paths, home) = (Vec::new(), &environment.home);
        // Only a local server has a folder that a relative path could start from.
        let local = if let Endpoint::Local(local) = server { Some(local) } else { None };
        let bases = local.into_iter().flat_map(|local| {
            let folders = local.args.iter().filter_map(|it| absolute(it, home));
            folders.chain([local.cwd.as_ref().unwrap_or(&environment.working_dir).clone()])
        });
        for leaf in Arguments::parse_without_texts_over(json, LONGEST_TEXT)?.0 {
            let value = leaf.value.trim();
            if value.len() > LONGEST_TEXT {
                continue;
            }
            // The pieces are for a path inside a command line.
            let pieces = value.split(|it: char| it.is_whitespace() || "\"'`=,;<>|&()".contains(it));
            let pieces = pieces.filter(|piece| *piece != value);
            paths.extend(pieces.chain([value]).filter_map(|text| absolute(text, home)));
            if NOUNS.contains(&leaf.noun.as_str()) && absolute(value, home).is_none() {
                paths.extend(bases.clone().map(|base| base.join(value)));
            }
        }
        Ok((!paths.is_empty()).then_some(Self(paths)))
    }
}

fn absolute(text: &str, home: &Path) -> Option<PathBuf> {
    if let Some(url) = text.strip_prefix("file:") {
        let path = percent_decode_str(url.strip_prefix("//localhost").unwrap_or(url));
        let path = path.decode_utf8_lossy();
        // On Windows, the slashes of `file:///C:/Users` come before the drive.
        let with_drive = Path::new(path.trim_start_matches('/'));
        return Some(if with_drive.is_absolute() { with_drive.into() } else { (*path).into() });
    }
    let names_of_home = ["~", "$HOME", "${HOME}", "%USERPROFILE%", "$env:USERPROFILE"];
    let in_home = names_of_home.iter().find_map(|start| text.strip_prefix(start));
    let in_home = in_home.filter(|rest| rest.starts_with(is_separator));
    let in_home = in_home.map(|rest| home.join(rest.trim_start_matches(is_separator)));
    // On Windows, a path such as `\Users` names no drive, and joining gives it the home folder's.
    in_home.or_else(|| Path::new(text).has_root().then(|| home.join(text)))
}

/// Its methods block, since they follow links.
pub struct ProtectedPaths {
    /// Each with what it is, in words.
    places: Vec<(PathBuf, &'static str)>,
    delivered_files: PathBuf,
    home: PathBuf,
}

/// Where the path leads, in lower case, because some file systems ignore case.
fn resolved(path: &Path) -> PathBuf {
    Route::of(path).end.to_string_lossy().to_lowercase().into()
}

impl ProtectedPaths {
    pub fn of(settings: &Settings) -> Self {
        let own = [&settings.paths.state_dir, &settings.paths.config_dir].map(PathBuf::clone);
        let own =
            own.into_iter().chain([settings.paths.policy_path(), settings.paths.folders_path()]);
        let of_clients =
            [sources::places_of_the_user(settings), sources::places_of_the_project(settings)];
        let places = own
            .map(|path| (path, "the bridge's own state"))
            .chain(of_clients.into_iter().flatten().map(|it| (it, "a client's configuration")));
        Self {
            places: places.map(|(path, what)| (resolved(&path), what)).collect(),
            delivered_files: resolved(&settings.paths.outputs_dir()),
            home: resolved(&settings.environment.home),
        }
    }

    /// The first of the paths that is protected, and what it belongs to.
    pub fn find(&self, PathsNamed(paths): PathsNamed) -> Option<(PathBuf, &'static str)> {
        paths.into_iter().find_map(|named| {
            let path = resolved(&named);
            if path.starts_with(&self.delivered_files) && path != self.delivered_files {
                return None;
            }
            // Moving a folder to `~/.cursor` replaces the files that belong in it.
            let is_hidden =
                path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
            let is_settings_folder = is_hidden && !self.home.starts_with(&path);
            let (_, what) = self.places.iter().find(|(place, _)| {
                path.starts_with(place) || is_settings_folder && place.starts_with(&path)
            })?;
            Some((named, *what))
        })
    }
}
