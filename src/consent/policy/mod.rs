//! The user's rules on what code may call: rules in, decision out.

mod pattern;

use std::collections::BTreeMap;

use serde::Deserialize;

pub use self::pattern::Pattern;
use crate::base::problem::{Problem, Result};
use crate::files::packages::{PackageName, Requirement};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    #[default]
    Allow,
    Ask,
    Deny,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    default: Action,
    writes: Action,
    destructive: Action,
    deny: Vec<Pattern>,
    ask: Vec<Pattern>,
    allow: Vec<Pattern>,
    read_only: Vec<Pattern>,
    max_calls_per_run: Option<u64>,
    /// What code may install without asking.
    packages: Vec<PackageName>,
    /// What is added for the users of `serve`, by name.
    users: BTreeMap<String, Policy>,
    groups: BTreeMap<String, Policy>,
}

/// A tool by its real names and its Python names, with its server's own claims about it.
#[derive(Debug, Clone, Copy)]
pub struct Subject<'a> {
    pub server: &'a str,
    pub tool: &'a str,
    pub server_alias: &'a str,
    pub tool_alias: &'a str,
    pub claims_read_only: bool,
    pub claims_destructive: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Decision {
    pub action: Action,
    /// As the user wrote it; empty for a plain allow.
    pub rule: String,
}

impl Policy {
    pub fn parse(text: &str) -> Result<Self> {
        let policy: Self = toml_edit::de::from_str(text).map_err(|error| {
            let line = crate::base::text::line_at(text, error.span().map_or(0, |span| span.start));
            Problem::new(format!("line {line}: {}", error.message().trim()))
        })?;
        let mut sections = policy.users.iter().chain(&policy.groups);
        // `read_only` would lift `writes`, and a section may lift nothing.
        let is_faulty = |it: &Self| it.users.len() + it.groups.len() + it.read_only.len() > 0;
        match sections.find(|(_, section)| is_faulty(section)) {
            Some((name, _)) => Err(Problem::new(format!(
                "the section of {name:?} cannot have read_only, users or groups"
            ))),
            None => Ok(policy),
        }
    }

    /// Lists are joined, and of the other settings the strictest counts.
    fn for_member(&self, name: &str, groups: &[String]) -> Self {
        let mut joined = Self::default();
        let of_groups = groups.iter().filter_map(|group| self.groups.get(group));
        for part in [self].into_iter().chain(self.users.get(name)).chain(of_groups) {
            joined.default = joined.default.max(part.default);
            joined.writes = joined.writes.max(part.writes);
            joined.destructive = joined.destructive.max(part.destructive);
            joined.deny.extend_from_slice(&part.deny);
            joined.ask.extend_from_slice(&part.ask);
            joined.allow.extend_from_slice(&part.allow);
            joined.read_only.extend_from_slice(&part.read_only);
            joined.packages.extend_from_slice(&part.packages);
            joined.max_calls_per_run =
                joined.max_calls_per_run.into_iter().chain(part.max_calls_per_run).min();
        }
        joined
    }

    pub fn rules(&self) -> impl Iterator<Item = (&'static str, &Pattern)> {
        let lists = [
            ("deny", &self.deny),
            ("ask", &self.ask),
            ("allow", &self.allow),
            ("read_only", &self.read_only),
        ];
        lists
            .into_iter()
            .flat_map(|(name, patterns)| patterns.iter().map(move |pattern| (name, pattern)))
    }

    fn is_read_only(&self, subject: Subject<'_>) -> bool {
        subject.claims_read_only || self.read_only.iter().any(|pattern| pattern.matches(subject))
    }

    /// The strictest rule that applies wins.
    fn decide(&self, subject: Subject<'_>) -> Decision {
        // Another spelling of a name may make the policy stricter, never looser.
        let restriction = |patterns: &[Pattern], action, list| {
            let pattern = patterns.iter().find(|pattern| pattern.matches_any_spelling(subject))?;
            Some(Decision { action, rule: format!("{list} = [\"{pattern}\"]") })
        };
        let is_allowed = || self.allow.iter().any(|pattern| pattern.matches(subject));
        let listed = restriction(&self.deny, Action::Deny, "deny")
            .or_else(|| restriction(&self.ask, Action::Ask, "ask"))
            .or_else(|| is_allowed().then(|| Decision::of("", Action::Allow)));
        let decision = listed.unwrap_or_else(|| Decision::of("default", self.default));
        if self.is_read_only(subject) {
            return decision;
        }
        let destructive = if subject.claims_destructive { self.destructive } else { Action::Allow };
        let floors =
            [Decision::of("destructive", destructive), Decision::of("writes", self.writes)];
        floors.into_iter().fold(decision, |strictest, floor| {
            if floor.action > strictest.action { floor } else { strictest }
        })
    }
}

impl Decision {
    fn of(setting: &str, action: Action) -> Self {
        let rule = match action {
            Action::Allow => String::new(),
            Action::Ask => format!("{setting} = \"ask\""),
            Action::Deny => format!("{setting} = \"deny\""),
        };
        Self { action, rule }
    }
}

/// What is in force: the policy file as last seen, and `--read-only`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Rules {
    /// `None` while there has been no file, and an error while there has been only a broken one.
    pub file: Option<Result<Policy>>,
    pub read_only_mode: bool,
}

impl Rules {
    const DEFAULT_CALL_BUDGET: u64 = 10_000;

    /// Takes in the file's present text. A file that is broken, blank or gone cannot loosen anything.
    pub fn after_reading(&self, text: Option<Result<String>>) -> (Self, Option<Problem>) {
        let is_blank = |text: &Result<String>| {
            self.file.is_some() && text.as_ref().is_ok_and(|text| text.trim().is_empty())
        };
        let parsed = text.filter(|text| !is_blank(text)).map(|text| Policy::parse(&text?));
        let (file, problem) = match (parsed, &self.file) {
            (Some(Ok(policy)), _) => (Some(Ok(policy)), None),
            (None, None) => (None, None),
            (None, kept) => {
                let hint = "its last rules hold until the bridge restarts";
                (kept.clone(), Some(Problem::new("it is gone or empty").hint(hint)))
            }
            (Some(Err(problem)), kept @ Some(Ok(_))) => {
                (kept.clone(), Some(problem.hint("its last good rules hold until it is mended")))
            }
            (Some(Err(problem)), _) => (
                Some(Err(problem.clone())),
                Some(problem.hint("every call is refused until it is mended")),
            ),
        };
        (Self { file, ..*self }, problem)
    }

    pub fn for_member(&self, name: &str, groups: &[String]) -> Self {
        let own = self.policy().map(|policy| Ok(policy.for_member(name, groups)));
        Self { file: own.or_else(|| self.file.clone()), ..*self }
    }

    pub fn policy(&self) -> Option<&Policy> {
        self.file.as_ref()?.as_ref().ok()
    }

    pub fn is_read_only(&self, subject: Subject<'_>) -> bool {
        self.policy().map_or(subject.claims_read_only, |policy| policy.is_read_only(subject))
    }

    pub fn denies(&self, subject: Subject<'_>) -> bool {
        self.decide(subject).action == Action::Deny
    }

    pub fn call_budget(&self) -> Option<u64> {
        Some(self.policy()?.max_calls_per_run.unwrap_or(Self::DEFAULT_CALL_BUDGET))
    }

    pub fn decide(&self, subject: Subject<'_>) -> Decision {
        let deny = |rule| Decision { action: Action::Deny, rule };
        match &self.file {
            Some(Err(problem)) => deny(format!("policy.toml is invalid, {}", problem.cause)),
            _ if self.read_only_mode && !self.is_read_only(subject) => deny(
                "--read-only; a tool that only reads can be listed under read_only in policy.toml"
                    .to_owned(),
            ),
            Some(Ok(policy)) => policy.decide(subject),
            None => Decision::of("", Action::Allow),
        }
    }

    pub fn decide_install(&self, wanted: &[Requirement]) -> Decision {
        let listed = self.policy().map_or(&[][..], |policy| &policy.packages);
        let (action, rule) = match &self.file {
            Some(Err(problem)) => {
                (Action::Deny, format!("policy.toml is invalid, {}", problem.cause))
            }
            _ if self.read_only_mode => (Action::Deny, "--read-only".to_owned()),
            _ if wanted.iter().all(|it| listed.contains(&it.name)) => {
                (Action::Allow, String::new())
            }
            _ => (Action::Ask, "not listed under packages in policy.toml".to_owned()),
        };
        Decision { action, rule }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(rules: &Rules, text: &str) -> Rules {
        rules.after_reading(Some(Ok(text.to_owned()))).0
    }

    fn decide(rules: &Rules, server: &str, tool: &str) -> (Action, String) {
        let decision = rules.decide(Subject {
            server,
            tool,
            server_alias: &server.replace('-', "_"),
            tool_alias: &tool.replace('-', "_"),
            claims_read_only: tool == "list",
            claims_destructive: tool.starts_with("drop"),
        });
        (decision.action, decision.rule)
    }

    #[test]
    fn the_strictest_rule_wins() {
        let text = "default = 'deny'\ndestructive = 'ask'\nallow = ['db/*']\nask = ['db/put*']\ndeny = ['DB/put_user']";
        let rules = read(&Rules::default(), text);
        for (server, tool, action, rule) in [
            ("db", "get", Action::Allow, ""),
            ("db", "put_row", Action::Ask, "ask = [\"db/put*\"]"),
            ("db", "put_user", Action::Deny, "deny = [\"DB/put_user\"]"),
            ("db", "drop", Action::Ask, "destructive = \"ask\""),
            ("DB", "get", Action::Deny, "default = \"deny\""),
            ("db/other", "drop", Action::Deny, "default = \"deny\""),
        ] {
            assert_eq!(decide(&rules, server, tool), (action, rule.to_owned()), "{server} {tool}");
        }
    }

    #[test]
    fn python_names_restrict_and_never_allow() {
        let text = "default = 'ask'\nallow = ['my_db/*']\ndeny = ['my_db/a_b', 'mcp_my_db/c-d']";
        let rules = read(&Rules::default(), text);
        let actions = ["a-b", "c-d", "e"].map(|tool| decide(&rules, "my-db", tool).0);
        assert_eq!(actions, [Action::Deny, Action::Deny, Action::Ask]);
    }

    #[test]
    fn read_only_mode_admits_what_is_marked_or_listed() {
        let rules = read(
            &Rules { read_only_mode: true, file: None },
            "read_only = ['io.example/wiki/get_*']",
        );
        let actions =
            ["list", "get_page", "put"].map(|tool| decide(&rules, "io.example/wiki", tool).0);
        assert_eq!(actions, [Action::Allow, Action::Allow, Action::Deny]);
    }

    #[test]
    fn a_bad_file_never_loosens_the_rules() {
        let good = read(&Rules::default(), "deny = ['*']");
        for text in [
            None,
            Some(""),
            Some("deny = ["),
            Some("denny = []"),
            Some("[users.a]\nread_only = ['*']"),
        ] {
            let (rules, problem) = good.after_reading(text.map(|text| Ok(text.to_owned())));
            assert!(rules == good && problem.is_some(), "{text:?}");
        }
        let (action, rule) = decide(&read(&Rules::default(), "\ndeny = ['github']"), "any", "list");
        assert_eq!(
            (action, rule.as_str()),
            (
                Action::Deny,
                "policy.toml is invalid, line 2: \"github\" is not SERVER/TOOL; for all of its tools, write \"github/*\""
            )
        );
    }
}
