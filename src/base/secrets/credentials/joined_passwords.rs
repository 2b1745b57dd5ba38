//! Finds passwords that are joined to their option, as in MySQL's `-pPASSWORD`.
//!
//! Other programs join a port, a package or a Python to `-p`, or write long options with one dash.
//! So the rest of the command line must show that this is a login.

use crate::base::words::FIELD_WORDS;

pub fn among<'a>(command: &str, arguments: &'a [String]) -> impl Iterator<Item = &'a str> {
    let mut words = arguments.iter().map(String::as_str).chain([command]);
    let is_mysql = words.any(|word| word.contains("mysql") || word.contains("maria"));
    let has_a_user = arguments.iter().any(|it| it.starts_with("-u") || it.starts_with("--user"));
    let options = arguments.iter().filter_map(|argument| argument.strip_prefix('-'));
    let values = options.filter(|it| !is_a_long_option(it)).filter_map(|it| it.strip_prefix('p'));
    values.filter(move |value| {
        let is_like_a_password = value.contains(|it: char| it.is_ascii_digit());
        (is_mysql || has_a_user && is_like_a_password) && !is_a_published_port(value)
    })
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
    let is_a_number = value.bytes().all(|it| it.is_ascii_digit());
    !is_a_number && ports.chars().all(|it| it.is_ascii_digit() || ".:-[]".contains(it))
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
        ] {
            assert_eq!(found_in(line), [password], "{line}");
        }
    }

    #[test]
    fn other_uses_of_the_option_are_left_alone() {
        for line in [
            "docker run -u 1000 -p127.0.0.1:8080:80/tcp image",
            "uvx -ppython3.12 server",
            "mysql-server -user me -password other -port=3306 -poolSize 4",
            "server -url http://localhost -prometheus",
        ] {
            assert_eq!(found_in(line), [""; 0], "{line}");
        }
    }
}
