//! The policy: the user's rules on what code may call, and the decision that they give for a call.

mod call_rule;
mod ineffective;
mod pattern;
mod sections;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::LazyLock;

use serde::Deserialize;

use self::call_rule::{Arguments, CallRule};
pub use self::ineffective::KnownTool;
pub use self::pattern::Pattern;
pub use self::sections::Groups;
use crate::base::problem::{Problem, Result};
use crate::files::packages::{PackageName, Requirement};

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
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
    #[serde(rename = "rule")]
    call_rules: Vec<CallRule>,
    /// The action for a call that the guard stops.
    guard: Option<Action>,
    trusted: Vec<Pattern>,
    untrusted: Vec<Pattern>,
    max_calls_per_run: Option<u64>,
    /// The packages that code may install without asking.
    packages: Vec<PackageName>,
    /// Extra rules for individual users of `serve`, by name.
    users: BTreeMap<String, Policy>,
    groups: BTreeMap<String, Policy>,
    /// In one user's policy, the user and group sections that apply to them. No general `[[rule]]`
    /// can loosen those.
    #[serde(skip)]
    own_sections: Vec<Policy>,
}

/// Whether the user's policy trusts the text in a tool's results.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trust {
    /// The tool's results hold only the user's own text.
    Trusted,
    Untrusted,
}

/// The tool that a decision is about: its real and Python names, and what its server claims of it.
#[derive(Debug, Clone, Copy)]
pub struct Subject<'a> {
    pub server: &'a str,
    pub tool: &'a str,
    pub server_alias: &'a str,
    pub tool_alias: &'a str,
    pub claims_read_only: bool,
    pub claims_destructive: bool,
    /// The client that defines the server has an "ask" rule for the tool.
    pub client_asks: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Decision {
    pub action: Action,
    /// The deciding rule as the user wrote it. It is empty for a plain allow.
    pub rule: String,
}

impl Policy {
    pub fn parse(text: &str) -> Result<Self> {
        let policy: Self = toml_edit::de::from_str(text).map_err(|error| {
            let line = crate::base::text::line_at(text, error.span().map_or(0, |span| span.start));
            Problem::new(format!("line {line}: {}", error.message().trim()))
        })?;
        // A user's or group's section may loosen nothing, but `read_only` would exempt tools from
        // `writes`, and `trusted` from the guard.
        let is_faulty = |it: &Self| {
            it.users.len() + it.groups.len() + it.read_only.len() + it.trusted.len() > 0
        };
        if let Some((name, _)) = policy.sections().find(|(_, section)| is_faulty(section)) {
            return Err(Problem::new(format!(
                "the section of {name:?} cannot have read_only, trusted, users or groups"
            )));
        }
        Ok(policy)
    }

    /// Returns the patterns in the policy's lists, each with the name of its list.
    pub fn rules(&self) -> impl Iterator<Item = (&'static str, &Pattern)> {
        let lists = [
            ("deny", &self.deny),
            ("ask", &self.ask),
            ("allow", &self.allow),
            ("read_only", &self.read_only),
            ("trusted", &self.trusted),
            ("untrusted", &self.untrusted),
        ];
        lists
            .into_iter()
            .flat_map(|(name, patterns)| patterns.iter().map(move |pattern| (name, pattern)))
    }

    pub fn rule_count(&self) -> usize {
        self.rules().count() + self.call_rules.len()
    }

    fn guard(&self) -> Action {
        self.guard.unwrap_or(Action::Ask)
    }

    fn is_untrusted(&self, subject: Subject<'_>) -> bool {
        self.untrusted.iter().any(|pattern| pattern.matches_any_spelling(subject))
    }

    fn is_read_only(&self, subject: Subject<'_>) -> bool {
        subject.claims_read_only || self.read_only.iter().any(|pattern| pattern.matches(subject))
    }

    /// Returns the `[[rule]]` that decides a call. Without `arguments`, it returns the mildest that
    /// could apply, so that a tool counts as denied only if all its calls are.
    fn call_rule(&self, subject: Subject<'_>, arguments: Option<&Arguments>) -> Option<&CallRule> {
        if let Some(arguments) = arguments {
            return self.call_rules.iter().find(|rule| rule.matches(subject, arguments));
        }
        let is_for_every_call = |it: &CallRule| it.conditions.is_empty() && it.concerns(subject);
        let last = self.call_rules.iter().position(is_for_every_call)?;
        let reachable = self.call_rules[..=last].iter().filter(|rule| rule.concerns(subject));
        reachable.min_by_key(|rule| rule.action)
    }

    fn decide(&self, subject: Subject<'_>, arguments: Option<&Arguments>) -> Decision {
        let by_rule = |policy: &Self| {
            policy.call_rule(subject, arguments).map(|rule| Decision::by(rule, rule.action))
        };
        let listed = self.decide_by_lists(subject);
        let decision = if listed.action == Action::Deny { None } else { by_rule(self) };
        let of_sections = self.own_sections.iter().flat_map(|section| {
            [section.decide_by_own_lists(subject)].into_iter().chain(by_rule(section))
        });
        of_sections.fold(decision.unwrap_or(listed), Decision::or_stricter)
    }

    /// Decides on a tool by everything except the `[[rule]]`s. The strictest rule that applies
    /// wins.
    fn decide_by_lists(&self, subject: Subject<'_>) -> Decision {
        let of_client = if subject.client_asks { Action::Ask } else { Action::Allow };
        let of_client = Decision::by("an \"ask\" rule in the client's own settings", of_client);
        self.decide_by_own_lists(subject).or_stricter(of_client)
    }

    fn decide_by_own_lists(&self, subject: Subject<'_>) -> Decision {
        // `deny` and `ask` match any spelling of a name, and `allow` only the exact one, so that
        // another spelling can only make the policy stricter.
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
        floors.into_iter().fold(decision, Decision::or_stricter)
    }
}

impl Decision {
    fn of(setting: &str, action: Action) -> Self {
        Self::by(format_args!("{setting} = \"{action}\""), action)
    }

    fn by(rule: impl Display, action: Action) -> Self {
        Self {
            action,
            rule: if action == Action::Allow { String::new() } else { rule.to_string() },
        }
    }

    fn or_stricter(self, other: Self) -> Self {
        if other.action > self.action { other } else { self }
    }
}

static NO_POLICY: LazyLock<Policy> = LazyLock::new(Policy::default);

/// The rules in force: the policy file as last read, and `--read-only`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Rules {
    /// The policy. It is `None` if there has never been a file, and an error if there has only ever
    /// been a broken one.
    pub file: Option<Result<Policy>>,
    pub read_only_mode: bool,
    /// The groups that a user of `serve` is known to be in.
    pub groups: Vec<String>,
}

impl Rules {
    const DEFAULT_CALL_BUDGET: u64 = 10_000;

    /// Returns the rules after reading the policy file's current text. A file that is broken, blank
    /// or missing never loosens them.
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
        (Self { file, groups: self.groups.clone(), ..*self }, problem)
    }

    pub fn for_member(&self, name: &str, groups: &Groups) -> Self {
        let own = self.policy().map(|policy| Ok(policy.for_member(name, groups)));
        Self { file: own.or_else(|| self.file.clone()), groups: groups.names().to_vec(), ..*self }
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

    /// Returns the action for a call that the guard stops, unless a `[[rule]]` exempts the call.
    pub fn guard(&self) -> Action {
        self.policy().unwrap_or(&NO_POLICY).guard()
    }

    /// Returns the action for this call if the guard stops it. A `[[rule]]` can lift an "ask", but
    /// not a "deny".
    pub fn guard_for(&self, subject: Subject<'_>, arguments: &[u8]) -> Action {
        let arguments = Arguments::new(arguments);
        let rule = self.policy().and_then(|policy| policy.call_rule(subject, Some(&arguments)));
        match self.guard() {
            Action::Ask if rule.is_some_and(|rule| rule.action == Action::Allow) => Action::Allow,
            action => action,
        }
    }

    /// Returns whether the policy trusts a tool, or `None` if neither `trusted` nor `untrusted`
    /// names it.
    pub fn trust(&self, subject: Subject<'_>) -> Option<Trust> {
        let policy = self.policy()?;
        if policy.is_untrusted(subject) {
            return Some(Trust::Untrusted);
        }
        policy.trusted.iter().any(|pattern| pattern.matches(subject)).then_some(Trust::Trusted)
    }

    /// Decides on a tool as a whole, for lists of tools. An actual call needs
    /// [`Rules::decide_call`].
    pub fn decide(&self, subject: Subject<'_>) -> Decision {
        self.decide_with(subject, None)
    }

    /// Decides on one call. `arguments` is the JSON that would be sent.
    pub fn decide_call(&self, subject: Subject<'_>, arguments: &[u8]) -> Decision {
        self.decide_with(subject, Some(&Arguments::new(arguments)))
    }

    fn decide_with(&self, subject: Subject<'_>, arguments: Option<&Arguments>) -> Decision {
        let deny = |rule| Decision { action: Action::Deny, rule };
        match &self.file {
            Some(Err(problem)) => deny(format!("policy.toml is invalid, {}", problem.cause)),
            _ if self.read_only_mode && !self.is_read_only(subject) => deny(
                "--read-only; a tool that only reads can be listed under read_only in policy.toml"
                    .to_owned(),
            ),
            Some(Ok(policy)) => policy.decide(subject, arguments),
            None => NO_POLICY.decide(subject, arguments),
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
            client_asks: false,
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
            &Rules { read_only_mode: true, ..Rules::default() },
            "read_only = ['io.example/wiki/get_*']",
        );
        let actions =
            ["list", "get_page", "put"].map(|tool| decide(&rules, "io.example/wiki", tool).0);
        assert_eq!(actions, [Action::Allow, Action::Allow, Action::Deny]);
    }

    #[test]
    fn a_section_lifts_neither_the_guard_nor_an_ask() {
        let text = r#"
            writes = "ask"
            trusted = ["db/*"]
            rule = [{ tool = "db/put", where = { table = "a*" }, action = "allow" }]
            [users.lax]
            guard = "allow"
            rule = [{ tool = "*", action = "allow" }]
            [users.strict]
            guard = "deny"
            ask = ["db/put"]
            untrusted = ["DB/put"]
            [users.narrow]
            rule = [
                { tool = "db/put", where = { table = "a1" }, action = "allow" },
                { tool = "db/put", action = "deny" },
            ]"#;
        let subject = Subject {
            server: "db",
            tool: "put",
            server_alias: "db",
            tool_alias: "put",
            claims_read_only: false,
            claims_destructive: false,
            client_asks: false,
        };
        for (user, table, call, guard, trust) in [
            ("lax", "a1", Action::Allow, Action::Allow, Trust::Trusted),
            ("lax", "b", Action::Ask, Action::Ask, Trust::Trusted),
            ("strict", "a1", Action::Ask, Action::Deny, Trust::Untrusted),
            ("narrow", "a1", Action::Allow, Action::Allow, Trust::Trusted),
            ("narrow", "b", Action::Deny, Action::Ask, Trust::Trusted),
        ] {
            let rules = read(&Rules::default(), text).for_member(user, &Groups::Unknown);
            let arguments = format!(r#"{{"table": "{table}"}}"#).into_bytes();
            assert_eq!(rules.decide_call(subject, &arguments).action, call, "{user} {table}");
            assert_eq!(rules.guard_for(subject, &arguments), guard, "{user} {table}");
            assert_eq!(rules.trust(subject), Some(trust), "{user}");
        }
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
            Some("[groups.a]\ntrusted = ['*']"),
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
