//! Finds passwords that are joined to their option, as in MySQL's `-pPASSWORD`.
//!
//! Other programs join a port, a package or a Python to `-p`, or write long options with one dash.
//! So the rest of the command line must show that this is a login.

use crate::base::words::FIELD_WORDS;

/// Words in the names of programs whose `-p` is followed by a password.
const PROGRAMS: [&str; 3] = ["mariadb", "mysql", "sshpass"];

pub fn among<'a>(command: &str, arguments: &'a [String]) -> impl Iterator<Item = &'a str> {
    let has_a_user = arguments.iter().any(|it| it.starts_with("-u") || it.starts_with("--user"));
    // An option before the program's name belongs to what starts it, such as `uvx` or `docker`.
    let mut follows_a_program = takes_a_joined_password(command);
    arguments.iter().filter_map(move |argument| {
        let Some(option) = argument.strip_prefix('-') else {
            follows_a_program |= takes_a_joined_password(argument);
            return None;
        };
        let value = option.strip_prefix('p').filter(|_| !is_a_long_option(option))?;
        let is_like_a_password = value.contains(|it: char| it.is_ascii_digit());
        let is_a_login = follows_a_program || has_a_user && is_like_a_password;
        (is_a_login && !is_a_published_port(value)).then_some(value)
    })
}

/// Returns the passwords in a line for a shell, in which another command may follow one directly.
pub fn in_shell_line(line: &str) -> Vec<String> {
    let arguments = shlex::split(line).unwrap_or_default();
    // Splitting has removed the quotes, so either reading of these characters may be right.
    let readings = |word| [Some(word), str::split(word, [';', '|', '&', '<', '>', ')']).next()];
    among("", &arguments).flat_map(readings).flatten().map(str::to_owned).collect()
}

fn takes_a_joined_password(program: &str) -> bool {
    PROGRAMS.iter().any(|name| program.contains(name))
}

/// Whether `option` starts with a word, as `password`, `port=3306` and `poolSize` do.
fn is_a_long_option(option: &str) -> bool {
    let name = option.split('=').next().unwrap_or_default();
    let first_word = name.split(|it: char| !it.is_ascii_lowercase()).next().unwrap_or_default();
    FIELD_WORDS.contains(first_word)
        && name.chars().all(|it| it.is_alphabetic() || "-_".contains(it))
}

/// Whether `value` is like Docker's `3306:3306` or `127.0.0.1:53:53/udp`.
fn is_a_published_port(value: &str) -> bool {
    let ports = value.trim_end_matches("/tcp").trim_end_matches("/udp");
    value.contains([':', '/'])
        && ports.chars().all(|it| it.is_ascii_digit() || ".:-[]".contains(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found_in(line: &str) -> Vec<String> {
        let words = shlex::split(line).unwrap();
        among(&words[0], &words[1..]).map(str::to_owned).collect()
    }

    #[test]
    fn a_password_is_found_in_a_login() {
        for (line, password) in [
            ("mysql -pswordfish shop", "swordfish"),
            ("docker run -p3306:3306 mariadb-mcp -uroot -p90210777", "90210777"),
            ("db-server -u me -pMade=up4", "Made=up4"),
            ("mysql -page4711x", "age4711x"),
            ("mysql -p12.04.1985", "12.04.1985"),
            ("sshpass -pswordfish ssh host", "swordfish"),
        ] {
            assert_eq!(found_in(line), [password], "{line}");
        }
    }

    #[test]
    fn other_uses_of_the_option_are_left_alone() {
        for line in [
            "docker run -u 1000 -p127.0.0.1:8080:80/tcp image",
            "uvx -ppython3.12 mysql-server",
            "/home/maria/bin/server -plaintext",
            "mysql-server -user me -password other -port=3306 -poolSize 4",
            "server -url http://localhost -prometheus",
        ] {
            assert_eq!(found_in(line), [""; 0], "{line}");
        }
    }
}
