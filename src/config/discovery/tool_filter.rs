//! Which of a server's tools its entry and its client let through.

use std::collections::BTreeMap;

/// The tools that a server may offer, as lists of names in which `*` matches anything.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ToolFilter {
    pub only: Option<Vec<String>>,
    pub except: Vec<String>,
    /// The client's own permission rules, all of which a tool must also pass.
    pub client_rules: Vec<ServerRules>,
}

impl ToolFilter {
    pub fn allows(&self, tool: &str) -> bool {
        self.only.as_ref().is_none_or(|only| only.iter().any(|pattern| matches(pattern, tool)))
            && !self.excepts(tool)
            && !self.client_denies(tool)
    }

    pub fn client_denies(&self, tool: &str) -> bool {
        !self.client_rules.iter().all(|rules| rules.allow(tool))
    }

    pub fn excepts(&self, name: &str) -> bool {
        self.except.iter().any(|pattern| matches(pattern, name))
    }
}

/// The rules by which a server's client asks the user before one of its tools.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct AskRules(pub(super) Vec<ServerRules>);

impl AskRules {
    pub fn asks_before(&self, tool: &str) -> bool {
        !self.0.iter().all(|rules| rules.allow(tool))
    }

    pub fn patterns(&self) -> impl Iterator<Item = &str> {
        let rules = self.0.iter().flat_map(|it| &it.rules);
        rules.filter(|rule| !rule.allows).map(|rule| rule.pattern.as_str())
    }
}

pub fn matches(pattern: &str, text: &str) -> bool {
    // Each call is checked, so the usual patterns are matched without compiling a glob.
    match pattern.split_once('*') {
        None => pattern == text,
        Some((start, "")) if !start.contains(['?', '[', '{', '\\']) => text.starts_with(start),
        Some(_) => {
            pattern == text
                || globset::Glob::new(pattern).is_ok_and(|it| it.compile_matcher().is_match(text))
        }
    }
}

/// Converts a name to the form that clients show to a model, which is how their rules spell it.
pub fn for_a_model(name: &str) -> String {
    name.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-', "_")
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Allow,
    Ask,
    Deny,
}

pub struct ClientRule {
    /// A pattern for a tool's full name, which starts with a prefix that names its server.
    pub pattern: String,
    pub effect: Effect,
}

impl ClientRule {
    pub fn new(pattern: impl Into<String>, effect: Effect) -> Self {
        Self { pattern: pattern.into(), effect }
    }
}

/// A client's rules for all its servers. The last one that matches a tool decides.
pub struct RuleList {
    /// The rules and their positions, keyed by the text before the first `*`, so that finding one
    /// server's rules does not scan them all.
    by_start: BTreeMap<String, Vec<(usize, ClientRule)>>,
}

impl FromIterator<ClientRule> for RuleList {
    fn from_iter<Rules: IntoIterator<Item = ClientRule>>(rules: Rules) -> Self {
        let mut by_start = BTreeMap::<_, Vec<_>>::new();
        for (position, rule) in rules.into_iter().enumerate() {
            let start = rule.pattern.split('*').next().unwrap_or_default().to_owned();
            by_start.entry(start).or_default().push((position, rule));
        }
        Self { by_start }
    }
}

impl RuleList {
    /// Returns the rules for the server whose tools start with `prefix`, or `None` if no rule could
    /// put one of its tools under `restriction`.
    pub fn for_server(&self, prefix: &str, restriction: Effect) -> Option<ServerRules> {
        let shorter =
            prefix.char_indices().filter_map(|(end, _)| self.by_start.get(&prefix[..end]));
        let longer = self.by_start.range(prefix.to_owned()..);
        let longer = longer.map_while(|(start, rules)| start.starts_with(prefix).then_some(rules));
        let mut found: Vec<_> = shorter.chain(longer).flatten().collect();
        found.sort_by_key(|(position, _)| position);
        let rules = Vec::from_iter(found.into_iter().map(|(_, rule)| Rule {
            pattern: rule.pattern.clone(),
            allows: rule.effect != restriction,
        }));
        let restricts = rules.iter().any(|rule| !rule.allows);
        restricts.then(|| ServerRules { prefix: prefix.to_owned(), rules })
    }
}

/// The part of a [`RuleList`] that concerns one server and one restriction.
#[derive(Debug, Clone, PartialEq)]
pub struct ServerRules {
    prefix: String,
    rules: Vec<Rule>,
}

#[derive(Debug, Clone, PartialEq)]
struct Rule {
    pattern: String,
    /// Whether the tools that this rule matches are exempt from the restriction.
    allows: bool,
}

impl ServerRules {
    fn allow(&self, tool: &str) -> bool {
        let names = [tool, &for_a_model(tool)].map(|tool| format!("{}{tool}", self.prefix));
        let applies = |rule: &&Rule| names.iter().any(|name| matches(&rule.pattern, name));
        self.rules.iter().rfind(applies).is_none_or(|rule| rule.allows)
    }

    pub fn deny_every_tool(&self) -> bool {
        let mut final_denials = self.rules.iter().rev().take_while(|rule| !rule.allows);
        final_denials.any(|rule| {
            rule.pattern.strip_suffix('*').is_some_and(|start| self.prefix.starts_with(start))
        })
    }
}
