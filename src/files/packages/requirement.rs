//! Validates the requirements given to the installer. Folders, archives and URLs are refused, since
//! installing one runs its build script on the host.

use std::fmt;

use serde::Deserialize;

use crate::base::problem::{Problem, Result};
use crate::base::settings::Environment;
use crate::base::text;

const ARCHIVES: [&str; 12] =
    ["gz", "tgz", "zip", "tar", "bz2", "tbz", "xz", "txz", "tlz", "lz", "lzma", "zst"];
const COMPARISONS: [&str; 7] = ["==", "!=", "<=", ">=", "~=", "<", ">"];
const LONGEST_BYTES: usize = 100;

/// The normalised name of the project that a requirement or a wheel's path is for.
pub fn project_name(requirement: &str) -> String {
    let name = match requirement.strip_suffix(".whl") {
        Some(wheel) => {
            wheel.rsplit(std::path::is_separator).next().and_then(|file| file.split('-').next())
        }
        None => requirement.split(|character| !is_of_a_name(character)).next(),
    };
    name.unwrap_or_default().to_lowercase().replace(['_', '.'], "-")
}

fn is_of_a_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_.".contains(character)
}

/// Validates a requirement that the user typed. Unlike code, the user may also name extras and
/// wheel files.
pub fn from_the_user(given: &str, environment: &Environment) -> Result<String> {
    let is_allowed = |character| is_of_a_name(character) || "[],<>=!~*+ ".contains(character);
    let is_archive = ARCHIVES.iter().any(|end| project_name(given).ends_with(&format!("-{end}")));
    let wheel = environment.absolute(given);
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

/// A name with version bounds, which is all that sandboxed code may ask for.
#[derive(Debug, Clone, PartialEq)]
pub struct Requirement {
    pub name: PackageName,
    bounds: Vec<String>,
}

impl Requirement {
    pub fn parse(given: &str) -> Result<Self> {
        Self::read(given.trim()).ok_or_else(|| {
            let given = text::shorten(given, LONGEST_BYTES);
            Problem::new(format!("{given:?} is not a package name with version bounds")).hint(
                "write each like \"pandas\" or \"pandas>=2,<3\", with no URL, path, extra or option",
            )
        })
    }

    fn read(given: &str) -> Option<Self> {
        let end = given.find(|character| !is_of_a_name(character)).unwrap_or(given.len());
        let (name, bounds) = given.split_at(end);
        let bounds = bounds.split(',').filter(|_| !bounds.is_empty()).map(bound);
        let name = PackageName::try_from(name.to_owned()).ok()?;
        (given.len() <= LONGEST_BYTES)
            .then_some(Self { name, bounds: bounds.collect::<Option<_>>()? })
    }

    pub(super) fn has_bounds(&self) -> bool {
        !self.bounds.is_empty()
    }
}

fn bound(given: &str) -> Option<String> {
    let split = |sign| Some((sign, given.trim().strip_prefix(sign)?.trim()));
    let (sign, version) = COMPARISONS.into_iter().find_map(split)?;
    let is_version = version.starts_with(|first: char| first.is_ascii_digit())
        && version.chars().all(|it| it.is_ascii_alphanumeric() || ".*+!".contains(it));
    (is_version && !looks_like_a_file(version)).then(|| format!("{sign}{version}"))
}

fn looks_like_a_file(text: &str) -> bool {
    let extension = text.rsplit_once('.').map(|(_, extension)| extension.to_ascii_lowercase());
    extension.is_some_and(|extension| extension == "whl" || ARCHIVES.contains(&&*extension))
}

impl fmt::Display for Requirement {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", self.name.as_str(), self.bounds.join(","))
    }
}

/// A package's name, normalised so that all its spellings are equal.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct PackageName(String);

impl PackageName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for PackageName {
    type Error = String;

    fn try_from(given: String) -> Result<Self, String> {
        let is_edge = |character: char| character.is_ascii_alphanumeric();
        let is_name = given.starts_with(is_edge)
            && given.ends_with(is_edge)
            && given.chars().all(is_of_a_name)
            && !looks_like_a_file(&given);
        if is_name {
            Ok(Self(project_name(&given)))
        } else {
            Err(format!(
                "{given:?} is not a package name; write it like \"pandas\", with no version"
            ))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_with_bounds_get_one_spelling() {
        for (given, spelling) in [
            ("Pillow", "pillow"),
            (" ruamel.yaml >= 0.18 , != 0.18.1 ", "ruamel-yaml>=0.18,!=0.18.1"),
            ("typing_extensions==4.*", "typing-extensions==4.*"),
            ("a~=1.0rc1", "a~=1.0rc1"),
        ] {
            assert_eq!(Requirement::parse(given).unwrap().to_string(), spelling);
        }
    }

    #[test]
    fn anything_else_is_refused() {
        let long = "a".repeat(101);
        let given = "|.|-e|--pre|./a|a/b|a b|a --pre|a\n--pre|a[b]|a@b|a @ file:///a|a;os_name=='x'\
                     |a-1-py3-none-any.whl|a.tar.GZ|a==1.zip|a==|a=1|a===1|a>=1,|a>=1 b|é";
        for given in given.split('|').chain([&*long]) {
            assert!(Requirement::parse(given).is_err(), "{given:?}");
        }
    }
}
