//! Judges from a setting's name whether its value is a credential.

/// Converts names such as `clientSecret` and `db.password` to `CLIENT_SECRET` and `DB_PASSWORD`.
pub fn snake_case(name: &str) -> String {
    let (mut result, mut previous) = (String::new(), ' ');
    for letter in name.chars() {
        if previous.is_lowercase() && letter.is_uppercase() {
            result.push('_');
        }
        result.push(if letter == '.' { '_' } else { letter.to_ascii_uppercase() });
        previous = letter;
    }
    result
}

/// Whether a setting's name ends in a word for a credential, so that its value is hidden even if it
/// is a plain word. A number or a qualifier may follow, as in `API_KEY_2` and `DB_PASSWORD_PROD`.
pub fn is_named_as_a_credential(uppercase_name: &str) -> bool {
    #[rustfmt::skip]
    const ENDINGS: [&str; 17] = [
        "ACCESSKEY", "APIKEY", "AUTHKEY", "AUTHORIZATION", "CREDENTIAL", "CREDENTIALS",
        "ENCRYPTIONKEY", "LICENSEKEY", "MASTERKEY", "PASSPHRASE", "PASSWD", "PASSWORD",
        "PRIVATEKEY", "SECRET", "SECRETKEY", "SIGNINGKEY", "TOKEN",
    ];
    #[rustfmt::skip]
    const QUALIFIERS: [&str; 14] = [
        "", "ADMIN", "DATABASE", "DB", "DEV", "EMAIL", "ID", "LIVE", "PROD", "PRODUCTION",
        "STAGING", "TEST", "USER", "VALUE",
    ];
    let unnumbered = words(uppercase_name).map(|word| word.trim_end_matches(char::is_numeric));
    let mut words = Vec::from_iter(unnumbered);
    while words.pop_if(|word| QUALIFIERS.contains(word)).is_some() {}
    let joined = words.concat();
    words.last().is_some_and(|word| ["PASS", "PAT", "PW", "PWD"].contains(word))
        || ENDINGS.iter().any(|ending| joined.ends_with(ending))
}

/// Whether a setting's name marks a public value, even if the name mentions a key or a token.
pub fn is_label(name: &str) -> bool {
    #[rustfmt::skip]
    const LAST_WORDS: [&str; 21] = [
        "DATABASE", "DB", "DOMAIN", "EMAIL", "ENDPOINT", "ENV", "EXPIRY", "FIELD", "HOST", "ID",
        "LIMIT", "NAME", "PREFIX", "PROVIDER", "REGION", "SCOPE", "SCOPES", "TIMEOUT", "TTL", "USER",
        "USERNAME",
    ];
    #[rustfmt::skip]
    const KINDS_OF_KEY: [&str; 14] = [
        "BOARD", "CACHE", "FOREIGN", "ISSUE", "OBJECT", "PARTITION", "PROJECT", "PUBLIC", "REPO",
        "ROUTING", "ROW", "SORT", "SPACE", "TEAM",
    ];
    let name = snake_case(name);
    let mut backwards = words(&name).rev();
    match (backwards.next(), backwards.next()) {
        (Some("KEY"), Some(kind)) => KINDS_OF_KEY.contains(&kind),
        // Vault's `SECRET_ID` is a credential, and `PASSWORD_DB` is the database's password.
        (Some("ID"), Some("SECRET" | "SESSION")) => false,
        (Some("DB" | "DATABASE" | "USER" | "EMAIL"), Some("PASSWORD" | "TOKEN")) => false,
        (last, _) => is_descriptive(&name) || last.is_some_and(|it| LAST_WORDS.contains(&it)),
    }
}

/// Whether the name of a variable or a header suggests that its value is a credential.
pub fn looks_secret(name: &str) -> bool {
    const ENDINGS: [&str; 6] = ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "KEY", "CREDENTIALS"];
    const WORDS: [&str; 8] =
        ["PASS", "PASSPHRASE", "PAT", "AUTH", "AUTHORIZATION", "CREDENTIAL", "COOKIE", "DSN"];
    let name = name.to_ascii_uppercase();
    let is_secret_word =
        |word: &str| WORDS.contains(&word) || ENDINGS.iter().any(|ending| word.ends_with(ending));
    !is_descriptive(&name) && words(&name).any(is_secret_word)
}

pub fn words(name: &str) -> impl DoubleEndedIterator<Item = &str> {
    name.split(['_', '-'])
}

/// Whether a name, like `KEY_FILE` or `AUTH_MODE`, describes a credential instead of holding one.
pub fn is_descriptive(uppercase_name: &str) -> bool {
    const LAST_WORDS: [&str; 9] =
        ["FILE", "PATH", "DIR", "SOCK", "URL", "METHOD", "MODE", "TYPE", "VERSION"];
    words(uppercase_name).next_back().is_some_and(|word| LAST_WORDS.contains(&word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_of_credentials_are_told_from_names_of_places() {
        for name in ["GITHUB_TOKEN", "apiKey", "DB_PASS", "AWS_SECRET_ACCESS_KEY"] {
            assert!(looks_secret(name), "{name}");
        }
        for name in
            ["PATH", "KEY_FILE", "SSH_AUTH_SOCK", "GIT_AUTHOR_NAME", "MAX_TOKENS", "AUTH_MODE"]
        {
            assert!(!looks_secret(name), "{name}");
        }
    }
}
