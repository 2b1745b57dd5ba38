//! Finds the credentials in configured values, going by their names and their form.
//!
//! Both kinds of mistake do harm: a missed credential leaks, and an ordinary value that is taken
//! for one is replaced in every reply that has it.

mod names;
mod password_option;

use std::sync::LazyLock;

use base64::Engine;
use percent_encoding::percent_decode_str;
use regex::Regex;
use serde_json::Value;

pub use self::names::looks_secret;
use self::names::{is_descriptive, is_label, is_named_as_a_credential, snake_case, words};
use crate::base::words::FIELD_WORDS;

/// Shorter values are not treated as secrets. Hiding a value such as `1` or `true` would mangle
/// every output and protect nothing.
pub const SHORTEST_SECRET: usize = 6;
/// The longest value that is looked for inside another. It keeps the search linear in the length of
/// the text.
const LONGEST_INNER_VALUE: usize = 8192;
const SCHEMES: [&str; 3] = ["basic", "bearer", "token"];

/// Values that are never hidden: default passwords, placeholders and words in the bridge's
/// messages.
#[rustfmt::skip]
const WELL_KNOWN: &[&str] = &[
    "123456", "12345678", "airflow", "bridge", "cassandra", "changeme", "clickhouse", "development",
    "disabled", "docker", "elastic", "enabled", "example", "grafana", "influxdb", "keycloak",
    "latest", "localhost", "mariadb", "mcp-bridge", "minioadmin", "mongodb", "ollama", "optional",
    "oracle", "password", "placeholder", "postgres", "postgresql", "production", "projects",
    "python", "rabbitmq", "redacted", "required", "run_python", "runtime", "sandbox", "secret",
    "staging", "testing", "undefined", "unused", "wordpress", "workspace",
];

/// The prefixes with which the tokens of widely used services start.
#[rustfmt::skip]
const TOKEN_PREFIXES: &[&str] = &[
    "AIza", "eyJ", "gho_", "ghp_", "ghs_", "ghu_", "github_pat_", "glpat-", "hf_", "lin_api_",
    "mcpb_", "ntn_", "rk_live_", "sk-", "sk_live_", "sk_test_", "xapp-", "xoxb-", "xoxp-",
];

/// Matches the user and the password in a URL or a connection string.
static USER_INFO: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        // In a URL, a password with a slash must not read as a port and a path, as `8080/a@b` does.
        r#"://([^\s:/@"']*)(?::([^\s/"]*|(?:\d+[^\s\d"@/,?]|[^\s\d"@])[^\s"@]*))?@"#,
        // A database's URL has no `@` in its path, so there even that is a password.
        r#"(?:amqp|maria|mongo|mssql|mysql|postgres|redis)[\w+]*://([^\s:/@]*):(\d+/[^\s"@?]*)@"#,
        r"^([\w.-]+):([^\s/]+)@[\w.-]+[(:/]",
        // Oracle writes `user/password@host`.
        r#"jdbc:oracle:\w+:([^\s:/@]+)/"?([^\s"]+)"?@"#,
        r"^(\w+)/(\S+)@(?://)?[\w.-]+:\d{2,5}(?:[:/]|$)",
    ];
    pattern(&forms.join("|"))
});
/// Matches what comes before the value in `name=value`, `Name: value`, `--name value` and
/// `-u value`.
static NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"([A-Za-z][\w.-]*)["']?\s*[=:]\s*|(?:^|\s)-(u|-[A-Za-z][\w-]*)\s+"#)
});
/// Matches a URL, or a path in a usual folder or to a usual kind of file for credentials.
static CERTAIN_LOCATION: LazyLock<Regex> = LazyLock::new(|| {
    let folders = "app|data|etc|home|mnt|opt|root|run|secrets|srv|tmp|Users|usr|var|workspace";
    pattern(&format!(r"://|^~/|^\.*/({folders})/|\.(env|json|key|p8|p12|pem|pfx|txt|ya?ml)$"))
});
/// Matches the start of a further setting in a list such as `Server=db;User Id=me`.
static NEXT_SETTING: LazyLock<Regex> = LazyLock::new(|| pattern(r";\s*[\w .-]+="));

/// Unicode's own `\w` and `\d` take milliseconds to compile, which every start would wait for. So
/// any character beyond ASCII counts as a letter here.
fn pattern(source: &str) -> Regex {
    Regex::new(&source.replace(r"\w", "[[:word:][:^ascii:]]").replace(r"\d", "[0-9]"))
        .expect("the pattern is ours")
}

/// Collects the credentials in one server's configuration entry.
#[derive(Default)]
pub struct Finder {
    found: Vec<String>,
    /// Values that the entry also uses as a name, such as a password that is the user's name.
    names: Vec<String>,
}

impl Finder {
    pub fn finish(mut self) -> Vec<String> {
        self.found.retain(|value| {
            let lowercase = value.to_lowercase();
            let is_ordinary = WELL_KNOWN.contains(&&*lowercase)
                || FIELD_WORDS.contains(&*lowercase)
                || self.names.contains(value) && !looks_random(value);
            value.len() >= SHORTEST_SECRET && !is_ordinary && !value.contains("${")
        });
        self.found
    }

    /// Records a value that is known to be a credential, and any token or password inside it.
    pub fn credential(&mut self, value: &str) {
        let value = value.trim();
        self.found.push(value.to_owned());
        let Some((scheme, token)) = split_scheme(value) else { return };
        self.found.push(token.to_owned());
        if scheme.eq_ignore_ascii_case("basic")
            && let Ok(pair) = base64::engine::general_purpose::STANDARD.decode(token)
            && let Some((user, password)) = String::from_utf8_lossy(&pair).split_once(':')
        {
            self.user_info(user, password);
        }
    }

    /// Looks for credentials in an environment variable, or in another named setting.
    pub fn variable(&mut self, name: &str, value: &str) {
        self.judge(name, value);
        self.text(value);
    }

    /// Looks for credentials in a value that a user of `serve` has entered as their own secret.
    pub fn stored(&mut self, name: &str, value: &str) {
        if !is_label(name) && !is_location(value) {
            self.credential(value);
        }
        self.variable(name, value);
    }

    pub fn header(&mut self, name: &str, value: &str) {
        if is_secret_header(name, value) && !looks_secret(name) && !is_location(value) {
            self.credential(value);
        }
        if name.eq_ignore_ascii_case("cookie") {
            let cookies = value.split(';').filter_map(|cookie| cookie.split_once('='));
            cookies.filter(|(_, it)| looks_random(it)).for_each(|(_, it)| self.credential(it));
        }
        self.variable(name, value);
    }

    pub fn command_line(&mut self, command: &str, arguments: &[String]) {
        self.text(command);
        password_option::among(command, arguments).into_iter().for_each(|it| self.credential(it));
        for (position, argument) in arguments.iter().enumerate() {
            let Some(option) = argument.strip_prefix('-') else {
                self.variable("", argument);
                continue;
            };
            let next = arguments.get(position + 1).filter(|next| !next.starts_with('-'));
            match (option.split_once('='), next) {
                (Some((name, value)), _) => self.variable(name, value),
                // After a switch such as `--no-auth`, the next argument is not its value.
                (None, Some(value)) if !option.starts_with("-no-") => self.judge(option, value),
                (None, _) => {}
            }
        }
    }

    /// Looks for credentials in a URL whose path may itself be secret, as a webhook's is.
    pub fn private_url(&mut self, url: &str) {
        let path = url.split(['?', '#']).next().unwrap_or_default();
        // A token has letters of both cases, unlike the hexadecimal IDs of accounts and workspaces.
        let is_token = |segment: &&str| {
            segment.len() >= 20
                && segment.contains(char::is_uppercase)
                && segment.contains(char::is_lowercase)
                && looks_random(segment)
        };
        path.split('/').skip(3).filter(is_token).for_each(|token| self.credential(token));
        self.text(url);
    }

    /// Looks for credentials inside a URL, a connection string, a command line or a piece of JSON.
    pub fn text(&mut self, text: &str) {
        if let Ok(tree @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(text) {
            return self.tree("", &tree);
        }
        // Checking first spares most starts the compiling of the patterns.
        if !text.contains(['@', '=', ':', ' ', '\t', '\n']) {
            return;
        }
        for found in USER_INFO.captures_iter(text) {
            let mut parts = found.iter().skip(1).flatten().map(|part| part.as_str());
            self.user_info(parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        }
        if text.contains("-p") {
            password_option::in_shell_line(text).iter().for_each(|it| self.credential(it));
        }
        let is_list = NEXT_SETTING.is_match(text);
        for found in NAME.captures_iter(text) {
            let (Some(whole), Some(name)) = (found.get(0), found.get(1).or(found.get(2))) else {
                continue;
            };
            let (before, rest) = (&text[..name.start()], &text[whole.end()..]);
            let is_host = before.ends_with(['/', '@']) && whole.as_str().ends_with(':');
            if before.ends_with(['?', '&']) {
                let value = inner_value(rest, &['&', '#', ' ', '"', '\'']);
                self.judge(name.as_str(), value);
                self.judge(name.as_str(), &percent_decode_str(value).decode_utf8_lossy());
            } else if !is_host {
                let ends: &[char] = if is_list { &[';'] } else { &[' ', '\n', ';', '"', '\''] };
                self.judge(name.as_str(), inner_value(rest, ends));
            }
        }
    }

    fn tree(&mut self, name: &str, tree: &Value) {
        match tree {
            Value::Object(members) => members.iter().for_each(|(name, it)| self.tree(name, it)),
            Value::Array(items) => items.iter().for_each(|item| self.tree(name, item)),
            Value::String(text) => self.variable(name, text),
            _ => {}
        }
    }

    /// Records the password of a `user:password` pair. The user is recorded too if it looks like a
    /// token, since some services take their token in that position.
    fn user_info(&mut self, user: &str, password: &str) {
        let is_token = user.len() >= 20 && !user.contains(['@', '%']) && looks_random(user);
        if is_token { &mut self.found } else { &mut self.names }.push(user.to_owned());
        self.found.push(password.to_owned());
        self.found.push(percent_decode_str(password).decode_utf8_lossy().into_owned());
    }

    /// Decides from its name and its form whether `value` as a whole is a credential, and records
    /// it.
    fn judge(&mut self, name: &str, value: &str) {
        let name = snake_case(name);
        let has_word = |wanted: &[&str]| words(&name).any(|word| wanted.contains(&word));
        let last_word = words(&name).next_back().unwrap_or_default();
        let is_named = !is_label(&name) && is_named_as_a_credential(&name);
        // A password can start with a slash, so its name outweighs a mere likeness to a path.
        if is_location(value) && (!is_named || CERTAIN_LOCATION.is_match(value)) {
            if has_word(&["WEBHOOK"]) && value.starts_with("http") {
                self.private_url(value.split('?').next().unwrap_or_default());
            }
            return;
        }
        if ["U", "USER", "AUTH"].contains(&last_word)
            && let Some((user, password)) = split_login(value)
        {
            self.user_info(user, password);
        }
        let has_token_form = TOKEN_PREFIXES.iter().any(|prefix| value.starts_with(prefix))
            && value.len() >= 20
            && !value.contains(' ')
            && looks_random(value);
        let has_digits = value.contains(|it: char| it.is_ascii_digit());
        // The key of a project or a route is usually a name, but some services issue it as a token.
        let is_issued_key = last_word == "KEY"
            && !has_word(&["PUBLIC"])
            && value.len() >= 24
            && has_digits
            && value.chars().all(|it| it.is_ascii_alphanumeric());
        let is_credential = if has_token_form || is_named || is_issued_key {
            true
        } else if is_label(&name) {
            self.names.push(value.to_owned());
            false
        } else if ["AUTH", "COOKIE", "DSN", "SIG", "SIGNATURE"].contains(&last_word) {
            // These names are also used for methods, so a value of plain words is no credential.
            looks_random(value)
                || !value.chars().all(|it| it.is_alphabetic() || "_-. ,/".contains(it))
        } else {
            // A name such as `JIRA_KEY` or `TOKEN_BUDGET` only mentions a credential, so the value
            // must look like one.
            let is_mentioned = looks_secret(&name) || has_word(&["PW", "PWD", "SIG", "SIGNATURE"]);
            let is_like_a_password = has_digits && value.contains(char::is_alphabetic);
            // The keys of projects, such as `SHOP24`, are written in capitals.
            let is_private_key = last_word == "KEY" && value.contains(char::is_lowercase);
            is_mentioned && (looks_random(value) || split_scheme(value).is_some())
                || (has_word(&["PASSWORD"]) || is_private_key) && is_like_a_password
        };
        if is_credential {
            self.credential(value);
        }
    }
}

/// Returns the value at the start of `rest`: up to its closing quote, or else to one of `ends`.
fn inner_value<'a>(rest: &'a str, ends: &[char]) -> &'a str {
    let rest = &rest[..rest.floor_char_boundary(LONGEST_INNER_VALUE)];
    for (opening, closing) in [('"', '"'), ('\'', '\''), ('{', '}')] {
        if let Some((quoted, _)) = rest.strip_prefix(opening).and_then(|it| it.split_once(closing))
        {
            return quoted;
        }
    }
    let start = split_scheme(rest).map_or(0, |(_, token)| rest.len() - token.len());
    &rest[..rest[start..].find(ends).map_or(rest.len(), |end| start + end)]
}

/// Splits a value such as `Bearer TOKEN` into its authentication scheme and its token.
fn split_scheme(value: &str) -> Option<(&str, &str)> {
    let (scheme, token) = value.split_once(' ')?;
    let is_known = SCHEMES.iter().any(|known| scheme.eq_ignore_ascii_case(known));
    (is_known || !token.contains(' ') && looks_random(token) && !looks_random(scheme))
        .then_some((scheme, token))
}

/// Splits `user:password`, as curl's `-u` takes it. Docker's `-u user:group` and an address such as
/// `host:8080` have the same form, and are told apart by what follows the colon.
fn split_login(value: &str) -> Option<(&str, &str)> {
    value.split_once(':').filter(|(_, password)| {
        let is_number = password.split('/').next().is_some_and(|it| it.parse::<u16>().is_ok());
        !is_number && !password.ends_with("group") && !password.contains("://")
    })
}

/// Whether `value` is a URL or a file's path. A base64 key can start with a slash too, but it has
/// no dot.
fn is_location(value: &str) -> bool {
    let is_url = value.split_once("://").is_some_and(|(scheme, _)| {
        scheme.chars().all(|it| it.is_ascii_alphanumeric() || "+:".contains(it))
    });
    is_url
        || ["~/", "./", "../"].iter().any(|start| value.starts_with(start))
        || value.starts_with('/') && (value.contains('.') || !looks_random(value))
}

/// Whether a header's name or value looks like a credential. Other headers are not hidden, because
/// hiding a value such as the date in `Notion-Version` would garble every reply that has it.
pub fn is_secret_header(name: &str, value: &str) -> bool {
    const WORDS: [&str; 4] = ["AUTHENTICATION", "JWT", "SESSION", "SIGNATURE"];
    let name = name.to_ascii_uppercase();
    let has_scheme = value
        .split_once(' ')
        .is_some_and(|(scheme, _)| SCHEMES.iter().any(|known| scheme.eq_ignore_ascii_case(known)));
    // IDs are exempt, because a workspace's ID looks random too and appears in most replies.
    let is_label = is_descriptive(&name) || words(&name).next_back() == Some("ID");
    looks_secret(&name)
        || words(&name).any(|word| WORDS.contains(&word))
        || has_scheme
        || has_password(value)
        || !is_label && looks_random(value)
}

fn has_password(url: &str) -> bool {
    reqwest::Url::parse(url).is_ok_and(|url| url.password().is_some())
}

pub(super) fn looks_random(value: &str) -> bool {
    value.split(|character: char| !character.is_ascii_alphanumeric()).any(|run| {
        let digits = run.bytes().filter(u8::is_ascii_digit).count();
        run.len() >= 20 || run.len() >= 12 && digits > 0 || run.len() >= 8 && is_mixed(run, digits)
    })
}

/// Whether several digits come before the end of `run`, which suggests a random token. Words with a
/// number, such as `postgres16`, have their digits at the end.
fn is_mixed(run: &str, digits: usize) -> bool {
    let trailing_digits = run.bytes().rev().take_while(u8::is_ascii_digit).count();
    digits > trailing_digits + 1
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn found_by(search: impl FnOnce(&mut Finder)) -> BTreeSet<String> {
        let mut finder = Finder::default();
        search(&mut finder);
        finder.finish().into_iter().collect()
    }

    #[test]
    fn ordinary_values_are_not_credentials_whatever_their_names() {
        for (name, value) in [
            ("TRACKER_PROJECT_KEY", "BILLING"),
            ("SONAR_PROJECT_KEY", "acme_shop2024"),
            ("JIRA_KEY", "PAYMENTS"),
            ("JIRA_KEY", "SHOP24"),
            ("TOKEN_BUDGET", "100000"),
            ("API_KEY_HEADER", "X-Api-Key"),
            ("PASSWORD_POLICY", "strict"),
            ("AMQP_ROUTING_KEY", "orders.created.v2"),
            ("DB_PASSWORD", "/run/secrets/db_password"),
            ("IMAGE", "mcp/github@sha256:12ab34"),
            ("DB", "mongodb://first:27017,second:27017/shop?appName=me@home"),
            ("OPTIONS", "-u app:appgroup --user 1000:1000 -u http://localhost:8080"),
            ("SORT_KEY", "created_at"),
            ("S3_KEY_PREFIX", "reports/2026"),
            ("DB_PASSWORD", "postgres"),
            ("DB_PASSWORD", "Password"),
            ("API_KEY", "default"),
            ("TOKEN_LIMIT", "100000"),
            ("AUTH", "interactive"),
            ("AUTH_USER", "alice-2"),
            ("SECRET_NAME", "prod-db-2"),
            ("TOKEN_ENDPOINT", "https://sso.example.com/token"),
            ("GOOGLE_APPLICATION_CREDENTIALS", "/home/me/key.json"),
            ("API_TOKEN", "${UNSET_TOKEN}"),
            ("DATABASE_URL", "postgresql://shopkeeper:shopkeeper@db/shop"),
            ("SERVICE", "http://token-service:8080/users/me@example.com"),
            ("REMOTE", "ssh://deployer@example.com/shop.git"),
            ("COMMIT", "3f2b8c1e7a4d4e9bb6c29d1e5f7a3c80"),
        ] {
            assert_eq!(found_by(|it| it.variable(name, value)), BTreeSet::new(), "{name}");
        }
    }

    #[test]
    fn credentials_are_found_in_values_and_inside_them() {
        let token = "ghp_a8Fk29xQ7b3Lm0Zt5Yw1";
        let routing_key = "a8fk29xq7b3la8fk29xq7b3la8fk29xq";
        for (name, value, expected) in [
            ("DB_PASSWORD", "swordfish", &["swordfish"][..]),
            ("PGPASSWORD", "correct horse battery", &["correct horse battery"]),
            ("STRIPE_KEY", "sesame-4711", &["sesame-4711"]),
            ("STRIPE_KEY", "a8Fk29xQ7b3L", &["a8Fk29xQ7b3L"]),
            ("SECRET_KEY_BASE", "a8Fk29xQ7b3L", &["a8Fk29xQ7b3L"]),
            ("DB_PASSWORD_PROD_2", "swordfish", &["swordfish"]),
            ("PASSWORD_ALICE", "made-up-4", &["made-up-4"]),
            ("DB_PASSWORD", "/made.up-word4", &["/made.up-word4"]),
            ("API_TOKEN", "/made/up", &["/made/up"]),
            ("PAGERDUTY_ROUTING_KEY", routing_key, &[routing_key]),
            ("DB", "postgresql://me:9made/up5@db/shop", &["9made/up5"]),
            ("DB", "postgresql://me:95/made-up@db/shop", &["95/made-up"]),
            ("DB", "jdbc:oracle:thin:scott/made-up-word6@db:1521:x", &["made-up-word6"]),
            ("DB", "scott/made-up-word6@db:1521/x", &["made-up-word6"]),
            ("HELPER", "mysql -h db -p'made up' shop", &["made up"]),
            ("HELPER", "mysql -pmade-up; exec server", &["made-up", "made-up;"]),
            ("HELPER", "curl -u 'me:made up' https://a.test", &["made up"]),
            ("AWS_SECRET_ACCESS_KEY", "/a8Fk29xQ7b3+Lm0Zt", &["/a8Fk29xQ7b3+Lm0Zt"]),
            ("GH", token, &[token]),
            ("DATABASE_URL", "postgresql://me:made-up-word-1@db/shop", &["made-up-word-1"]),
            ("CACHE", "redis://:p%40ss-word@a:1,b:2/0", &["p%40ss-word", "p@ss-word"]),
            ("DB", "mysql://me:a@b#c-word@db/shop", &["a@b#c-word"]),
            ("DB", "mysql://me:with/slash@db/shop", &["with/slash"]),
            ("DB", "me:made-up-word@tcp(db:3306)/shop", &["made-up-word"]),
            ("DB", "jdbc:mysql://db/shop?user=me&password=made-up&ssl=1", &["made-up"]),
            ("DB", "Server=db;User Id=me;Password=made up&word;Pooling=true", &["made up&word"]),
            ("DB", "host=db password='made up' dbname=shop", &["made up"]),
            ("REMOTE", "https://a8Fk29xQ7b3Lm0Zt5Yw1@example.com/1", &["a8Fk29xQ7b3Lm0Zt5Yw1"]),
            ("WEBHOOK_URL", "https://a.test/T1/a8Fk29xQ7b3Lm0Zt5Yw1", &["a8Fk29xQ7b3Lm0Zt5Yw1"]),
            (
                "JAVA_OPTS",
                "-Xmx1g -Ddb.password=made-up --api-key other-one",
                &["made-up", "other-one"],
            ),
            (
                "HEADERS",
                r#"{"Authorization": "Bearer made-up", "Notion-Version": "2022-06-28"}"#,
                &["Bearer made-up", "made-up"],
            ),
        ] {
            let found = found_by(|it| it.variable(name, value));
            assert_eq!(Vec::from_iter(&found), expected, "{value}");
        }
    }

    #[test]
    fn credentials_are_found_in_arguments() {
        let arguments = [
            "--no-auth",
            "server-2.js",
            "--token",
            "first-one",
            "--password=second one",
            "-e",
            "API_KEY=third-one",
            "--header",
            "X-Api-Key:fourth-one",
            "postgres://me:fifth-one@db",
            "-u",
            "me:sixth-one",
            "--project-key",
            "BILLING",
        ];
        let found = found_by(|it| it.command_line("server", &arguments.map(str::to_owned)));
        let expected =
            ["fifth-one", "first-one", "fourth-one", "second one", "sixth-one", "third-one"];
        assert_eq!(Vec::from_iter(&found), expected);
    }

    #[test]
    fn credentials_are_found_inside_headers() {
        let basic = found_by(|it| it.header("Authorization", "Basic bWU6c3dvcmRmaXNo"));
        assert!(basic.contains("swordfish") && basic.contains("bWU6c3dvcmRmaXNo"), "{basic:?}");
        let cookies = found_by(|it| it.header("Cookie", "theme=midnight; sid=a8Fk29xQ7b3L"));
        assert!(cookies.contains("a8Fk29xQ7b3L") && !cookies.contains("midnight"), "{cookies:?}");
        assert_eq!(found_by(|it| it.header("X-Project-Key", "BILLING")), BTreeSet::new());
    }

    #[test]
    fn headers_are_secret_by_their_name_or_their_value() {
        let uuid = "3f2b8c1e-7a4d-4e9b-b6c2-9d1e5f7a3c80";
        for (name, value, is_secret) in [
            ("Notion-Version", "2022-06-28", false),
            ("X-Auth-Version", "2022-06-28", false),
            ("anthropic-beta", "context-1m-2025-08-07", false),
            ("X-Region", "eu-west-1", false),
            ("X-Team", "Platform Engineering", false),
            ("X-Toolsets", "issues,pull_requests", false),
            ("X-Workspace-Id", uuid, false),
            ("Accept", "application/json", false),
            ("X-Api-Key", "swordfish", true),
            ("X-Session-Id", uuid, true),
            ("X-Upstream", "Bearer swordfish", true),
            ("X-Subscription", uuid, true),
            ("X-Access", "a8Fk29xQ", true),
            ("X-Database-Url", "postgres://me:swordfish@db/shop", true),
        ] {
            assert_eq!(is_secret_header(name, value), is_secret, "{name}");
        }
    }
}
