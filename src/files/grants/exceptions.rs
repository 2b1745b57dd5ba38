//! The patterns for files that a grant leaves out. They are read as git reads its ignore files, and
//! without regard to case, since some file systems ignore it.

use std::path::{MAIN_SEPARATOR, Path};

use globset::{Glob, GlobBuilder};

use crate::base::problem::{Problem, Result};
use crate::os::paths::in_sandbox;

/// Compiles a pattern for paths relative to the granted folder.
fn compile(pattern: &str) -> Result<Glob> {
    let refuse = |cause: &str| {
        Problem::new(format!("the exception {pattern:?} {cause}")).hint(
            "give a name such as .env or '*.pem', or a path in the folder such as 'config/**'",
        )
    };
    // On Windows, people separate a path's parts with backslashes.
    let with_slashes = pattern.replace(MAIN_SEPARATOR, "/");
    let body = with_slashes.trim_end_matches('/');
    let (is_anchored, body) =
        (body.contains('/'), body.trim_start_matches("./").trim_start_matches('/'));
    // A directory's own name covers what is in it, and so keeps it from being renamed.
    let body = body.strip_suffix("/**").unwrap_or(body);
    if body.split('/').any(|name| matches!(name, "" | "." | ".."))
        || body.starts_with('!')
        || body.starts_with("~/")
    {
        return Err(refuse("names nothing inside the folder"));
    }
    let whole = if is_anchored { body.to_owned() } else { format!("**/{body}") };
    let whole = glob(&whole)
        .map_err(|error| refuse(&format!("is not a valid pattern: {}", error.kind())))?;
    // A granted folder inside this one inherits the pattern name by name.
    if body.split('/').any(|name| glob(name).is_err()) {
        return Err(refuse(
            "has a slash inside brackets; leave that out, or give several patterns",
        ));
    }
    Ok(whole)
}

fn glob(pattern: &str) -> Result<Glob, globset::Error> {
    GlobBuilder::new(pattern).literal_separator(true).case_insensitive(true).build()
}

pub fn check(patterns: &[String]) -> Result<()> {
    patterns.iter().try_for_each(|pattern| compile(pattern).map(drop))
}

/// Returns the patterns as regular expressions on bytes, in a form that Python reads too.
pub fn expressions(patterns: &[String]) -> Vec<String> {
    let globs = patterns.iter().filter_map(|pattern| compile(pattern).ok());
    globs
        .map(|it| it.regex().trim_start_matches("(?-u)").trim_start_matches("(?i)").to_owned())
        .collect()
}

/// Returns a test of whether a path relative to the folder, or a directory above it, is left out.
pub fn matcher(patterns: &[String]) -> impl Fn(&Path) -> bool + use<> {
    let globs = patterns.iter().filter_map(|pattern| compile(pattern).ok());
    let matchers: Vec<_> = globs.map(|glob| glob.compile_matcher()).collect();
    move |path| {
        path.ancestors()
            .take_while(|it| *it != "")
            .any(|path| matchers.iter().any(|it| it.is_match(path)))
    }
}

/// Returns the patterns of the folder `outer` as they apply to the folder `inner`, which is in it.
pub fn inherited(patterns: &[String], outer: &Path, inner: &Path) -> Vec<String> {
    if outer == inner {
        return patterns.to_vec();
    }
    let start = globset::escape(&in_sandbox(outer));
    let globs = patterns.iter().filter_map(|pattern| compile(pattern).ok());
    globs.flat_map(|glob| within(inner, &format!("{start}/{}", glob.glob()))).collect()
}

/// Turns a pattern for absolute paths in a sandbox into those that cover the same paths inside `folder`.
pub fn within(folder: &Path, absolute: &str) -> Vec<String> {
    fn rest_after(pattern: &[&str], folder: &[&str], found: &mut Vec<String>) {
        let fits =
            |part: &str, name| glob(part).is_ok_and(|it| it.compile_matcher().is_match(name));
        match (pattern, folder) {
            ([] | ["**"], _) => found.push("*".to_owned()),
            (["**", ..], []) => found.push(pattern.join("/")),
            (_, []) => found.push(format!("/{}", pattern.join("/"))),
            (["**", rest @ ..], [_, inner @ ..]) => {
                rest_after(rest, folder, found);
                rest_after(pattern, inner, found);
            }
            ([part, rest @ ..], [name, inner @ ..]) if fits(part, name) => {
                rest_after(rest, inner, found)
            }
            _ => {}
        }
    }
    let mut pattern = Vec::from_iter(absolute.split('/').filter(|it| !matches!(*it, "" | ".")));
    // A run of `**` means the same as one, and each would multiply the ways to match.
    pattern.dedup_by(|one, other| (*one, *other) == ("**", "**"));
    let mut found = Vec::new();
    let folder = in_sandbox(folder);
    let folder = folder.split('/').filter(|name| !name.is_empty());
    rest_after(&pattern, &Vec::from_iter(folder), &mut found);
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_counts_at_any_depth_and_a_path_from_the_top() {
        let is_excepted = matcher(&[".env", "/top", "keys/**", "a/*.pem"].map(String::from));
        for path in [".env", "x/.ENV", "x/.env/y", "top/x", "keys", "keys/a/b", "a/b.pem"] {
            assert!(is_excepted(path.as_ref()), "{path}");
        }
        for path in [".envrc", "x/top", "x/keys/a", "a/b/c.pem", "a"] {
            assert!(!is_excepted(path.as_ref()), "{path}");
        }
        for bad in ["", "/", "../x", "!x", "[a", "~/x", "{a/b,c}"] {
            assert!(check(&[bad.to_owned()]).is_err(), "{bad}");
        }
    }

    #[test]
    fn an_absolute_pattern_is_cut_down_to_the_folder() {
        let inside = |pattern| within("/home/me/app".as_ref(), pattern);
        assert_eq!(inside("/home/me/app/.env"), ["/.env"]);
        assert_eq!(inside("/home/*/app/keys/**"), ["/keys/**"]);
        assert_eq!(inside("/**/*.pem"), ["**/*.pem"]);
        assert_eq!(inside("/home/me/**"), ["*"]);
        assert_eq!(inside("/**/**/**/*.pem"), ["**/*.pem"]);
        let outer = [".env", "app/key", "other/key"].map(String::from);
        assert_eq!(inherited(&outer, "/a".as_ref(), "/a/app".as_ref()), ["**/.env", "/key"]);
        assert_eq!(inside("/home/me/.ssh/**"), [""; 0]);
        assert_eq!(inside("/home/me/APP/key"), ["/key"]);
    }
}
