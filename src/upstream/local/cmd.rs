//! Starts the program of an entry such as `cmd /c npx …` without `cmd`.
//!
//! Windows users write that because most clients cannot start a batch file. The bridge can, and
//! `cmd` would take the `&` or `^` in an argument, such as a URL or a password, for its own syntax.

use std::collections::BTreeMap;
use std::path::Path;

use crate::base::files::find_program;
use crate::base::settings::Environment;
use crate::config::discovery::Local;

/// An entry with one of these as an argument is a script for `cmd`, and is left as it is.
const OPERATORS: [&str; 8] = ["&", "&&", "|", "||", "<", ">", ">>", "2>&1"];

/// Changes the entry, unless it needs `cmd`. This does blocking file I/O.
pub fn leave_out(local: &mut Local, ours: &Environment) {
    let name = Path::new(&local.command).file_stem().unwrap_or_default();
    let is =
        |word: &String, options: &[&str]| options.iter().any(|it| word.eq_ignore_ascii_case(it));
    let mut words = local.args.iter().skip_while(|word| is(word, &["/d", "/s", "/q"]));
    if !name.eq_ignore_ascii_case("cmd")
        || !words.next().is_some_and(|word| is(word, &["/c"]))
        || words.clone().any(|word| is(word, &OPERATORS))
    {
        return;
    }
    let variables = local.environment(ours);
    let mut words = words.map(|word| expand(word, &variables));
    let (Some(command), args) = (words.next(), words.collect()) else { return };
    let search_path = variables.get("PATH").copied().unwrap_or_default();
    let places = [command.as_ref(), &*local.directory(ours).join(&command)].map(Path::to_owned);
    if let Some(found) = places.iter().find_map(|place| find_program(place, search_path)) {
        (local.command, local.args) = (found.display().to_string(), args);
    }
}

/// Fills in `%NAME%` as `cmd` does, which leaves it alone if there is no such variable.
fn expand(word: &str, variables: &BTreeMap<&str, &str>) -> String {
    let (mut expanded, mut rest) = (String::new(), word);
    while let Some((before, after)) = rest.split_once('%') {
        let known = after
            .split_once('%')
            .and_then(|(name, after)| Some((*variables.get(&*name.to_uppercase())?, after)));
        let (value, after) = known.unwrap_or(("%", after));
        (expanded, rest) = (expanded + before + value, after);
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_variables_that_are_set_are_filled_in() {
        let variables = BTreeMap::from([("APPDATA", r"C:\Data")]);
        assert_eq!(expand(r"%AppData%\x", &variables), r"C:\Data\x");
        assert_eq!(expand("a%20b%20%APPDATA%%NONE% 5%", &variables), r"a%20b%20C:\Data%NONE% 5%");
    }
}
