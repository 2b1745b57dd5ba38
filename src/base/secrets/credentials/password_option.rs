//! Finds passwords that are given with the option `-p`, as in MySQL's `-pPASSWORD`.
//!
//! Other programs give a port, a package or a Python with `-p`, or write long options with one
//! dash. So the rest of the command line must show that this is a login.

use crate::base::words::FIELD_WORDS;

/// Programs whose `-p` gives a password. Servers that are named after them probably do the same.
const PROGRAMS: [&str; 3] = ["mariadb", "mysql", "sshpass"];

pub fn among<'a>(command: &'a str, arguments: &'a [String]) -> Vec<&'a str> {
    let words = Vec::from_iter([command].into_iter().chain(arguments.iter().map(String::as_str)));
    let has_a_user = words.iter().any(|it| it.starts_with("-u") || it.starts_with("--user"));
    // An option before the program's name belongs to what starts it, such as `uvx` or `docker`.
    let (mut program, mut found) = (None, Vec::new());
    for (position, word) in words.iter().enumerate() {
        let Some(option) = word.strip_prefix('-') else {
            let name = word.rsplit(['/', '(', '`']).next();
            program = name.filter(|name| PROGRAMS.iter().any(|it| name.contains(it))).or(program);
            continue;
        };
        let Some(value) = option.strip_prefix('p') else { continue };
        let has_digits = value.contains(|it: char| it.is_ascii_digit());
        let is_likely = program.is_some() || has_a_user && has_digits;
        let is_certain = program.is_some_and(|it| PROGRAMS.contains(&it));
        if value.is_empty() {
            // After MySQL's bare `-p`, the next word is the database, and after ssh's, a port.
            let follows_sshpass =
                words[..position].last().is_some_and(|it| it.ends_with("sshpass"));
            found.extend(words.get(position + 1).filter(|_| follows_sshpass));
        } else if is_certain || is_likely && !is_a_long_option(option) && !is_a_port(value) {
            found.push(value);
        }
    }
    found
}

/// Returns the passwords in a line for a shell, and in the commands that are quoted inside it.
pub fn in_shell_line(line: &str) -> Vec<String> {
    let words = shlex::split(line).unwrap_or_default();
    // Splitting has removed the quotes, so these characters may or may not end the password.
    let readings = |word| [Some(word), str::split(word, [';', '|', '&', '<', '>', ')']).next()];
    let found = among("", &words).into_iter().flat_map(readings).flatten();
    let quoted = words.iter().filter(|word| word.contains(' ') && word.contains("-p"));
    let own = found.filter(|it| !is_a_variable(it)).map(str::to_owned);
    own.chain(quoted.flat_map(|it| in_shell_line(it))).collect()
}

fn is_a_variable(word: &str) -> bool {
    let is_in_a_name = |it: char| it.is_ascii_uppercase() || it == '_';
    word.strip_prefix('$').is_some_and(|name| name.chars().all(is_in_a_name))
}

/// Whether `option` starts with a word, as `password`, `port=3306` and `poolSize` do.
fn is_a_long_option(option: &str) -> bool {
    let name = option.split('=').next().unwrap_or_default();
    let first_word = name.split(|it: char| !it.is_ascii_lowercase()).next().unwrap_or_default();
    FIELD_WORDS.contains(first_word)
        && name.chars().all(|it| it.is_alphabetic() || "-_".contains(it))
}

/// Whether `value` is like Docker's `3306:3306` or `127.0.0.1:53:53/udp`.
fn is_a_port(value: &str) -> bool {
    let ports = value.trim_end_matches("/tcp").trim_end_matches("/udp");
    value.contains([':', '/'])
        && ports.chars().all(|it| it.is_ascii_digit() || ".:-[]".contains(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found_in(line: &str) -> Vec<String> {
        let mut found = in_shell_line(line);
        found.dedup();
        found
    }

    #[test]
    fn a_password_is_found_in_a_login() {
        for (line, password) in [
            ("mysql -pswordfish shop", "swordfish"),
            ("docker run -p3306:3306 mariadb-mcp -uroot -p90210777", "90210777"),
            ("db-server -u me -pMade=up4", "Made=up4"),
            ("mysql -page4711x", "age4711x"),
            ("mysql -p12.04.1985", "12.04.1985"),
            ("/usr/bin/mysql -pageOfEmpires", "ageOfEmpires"),
            ("mysql -u root \"-pswordfish\"", "swordfish"),
            ("ssh db 'mysql -pswordfish'", "swordfish"),
            ("TOKEN=\"$(mysql -pswordfish -Ne 'select 1')\"", "swordfish"),
            ("sshpass -p swordfish ssh -p 2222 host", "swordfish"),
        ] {
            assert_eq!(found_in(line), [password], "{line}");
        }
    }

    #[test]
    fn other_uses_of_the_option_are_left_alone() {
        for line in [
            "docker run -u 1000 -p127.0.0.1:8080:80/tcp image",
            "uvx -ppython3.12 mysql-server",
            "/opt/mysql/bin/server -plaintext",
            "mysql -u root -p warehouse",
            "mysql -p\"$MYSQL_ROOT_PASSWORD\"",
            "mysql-server -user me -password other -port=3306 -poolSize 4",
            "server -url http://localhost -prometheus",
        ] {
            assert_eq!(found_in(line), [""; 0], "{line}");
        }
    }
}
