//! How paths and variables are spelt on this machine, and in a sandbox.

use std::borrow::Cow;
use std::io;
use std::path::{Component, Path, PathBuf, Prefix};

pub const LIST_SEPARATOR: char = ';';
/// What can be started. `PATHEXT` is not used, since many clients do not pass it on.
const PROGRAM_EXTENSIONS: [&str; 4] = ["com", "exe", "bat", "cmd"];
const DEVICES: [&str; 6] = ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"];

pub fn real(path: &Path) -> io::Result<PathBuf> {
    dunce::canonicalize(path)
}

/// `\\?\C:\a` and `\\.\C:\a` are `C:\a`. So is `\\HOST\C$\a`, since `HOST` may be this machine.
pub fn local(path: &Path) -> Option<PathBuf> {
    let mut rest = path.components();
    let Some(Component::Prefix(start)) = rest.next() else { return Some(path.to_owned()) };
    let drive = match start.kind() {
        Prefix::Disk(_) => return Some(path.to_owned()),
        Prefix::VerbatimDisk(letter) => &[letter],
        Prefix::DeviceNS(name) => name.as_encoded_bytes().strip_suffix(b":")?,
        Prefix::UNC(_, share) | Prefix::VerbatimUNC(_, share) => {
            share.as_encoded_bytes().strip_suffix(b"$")?
        }
        Prefix::Verbatim(_) => return None,
    };
    let [letter] = *drive else { return None };
    Some(Path::new(&format!(r"{}:\", char::from(letter))).join(rest))
}

/// This settles the case of letters, and replaces short names such as `PROGRA~1`.
pub fn respell(path: &mut PathBuf) {
    if let Some(spelt) = path.is_absolute().then(|| real(path).ok()).flatten() {
        *path = spelt;
    }
}

pub fn from_bytes(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}

/// `C:\Users` is at `/mnt/c/Users`, as it is in Windows' own Linux.
pub fn in_sandbox(path: &Path) -> Cow<'_, str> {
    let text = path.to_string_lossy().replace('\\', "/");
    match text.split_once(':').filter(|(drive, _)| drive.len() == 1) {
        Some((drive, rest)) => {
            format!("/mnt/{}{}", drive.to_ascii_lowercase(), rest.trim_end_matches('/')).into()
        }
        None => text.into(),
    }
}

pub fn from_sandbox(path: &[u8]) -> PathBuf {
    let text = String::from_utf8_lossy(path);
    match text.strip_prefix("/mnt/").and_then(|rest| rest.split_once('/')) {
        Some((drive, rest)) => {
            format!("{}:/{rest}", drive.to_uppercase()).replace('/', "\\").into()
        }
        None => text.into_owned().into(),
    }
}

/// `guest/folders/windows.py` has the same rules for the files that code creates.
pub fn fault_in_name(name: &str) -> Option<&'static str> {
    let stem = name.split('.').next().unwrap_or_default().trim_end().to_uppercase();
    let port = stem.strip_prefix("COM").or(stem.strip_prefix("LPT"));
    let is_a_port =
        port.is_some_and(|it| it.chars().count() == 1 && it.starts_with(char::is_numeric));
    if name.contains(['<', '>', ':', '"', '|', '?', '*']) {
        Some("Windows allows none of < > : \" | ? * in a name")
    } else if name.ends_with(['.', ' ']) {
        Some("on Windows, a name cannot end with a dot or a space")
    } else {
        (is_a_port || DEVICES.contains(&&*stem)).then_some("on Windows, that is a device's name")
    }
}

/// A name without an extension is never taken as it is: `npx` is a shell script beside `npx.cmd`.
pub fn find_program(command: &Path, folders: &[PathBuf]) -> Option<PathBuf> {
    let is_known =
        |it: &std::ffi::OsStr| PROGRAM_EXTENSIONS.iter().any(|one| it.eq_ignore_ascii_case(one));
    let names = match command.extension().is_some_and(is_known) {
        true => vec![command.to_owned()],
        false => PROGRAM_EXTENSIONS.map(|it| command.with_added_extension(it)).into(),
    };
    let here = [std::env::current_dir().ok()?];
    let folders = if command.components().count() > 1 { &here } else { folders };
    let mut paths = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
    // The Store's programs, such as its Python, are links that only starting them can follow.
    let found = paths.find(|path| path.symlink_metadata().is_ok_and(|found| !found.is_dir()))?;
    Some(found.components().collect())
}

/// Windows ignores the case of a variable's name, and itself writes `Path`.
pub fn variable_name(name: &str) -> Cow<'_, str> {
    name.to_uppercase().into()
}
