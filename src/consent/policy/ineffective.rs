//! Finds the rules that can have no effect, for `doctor`.

use super::call_rule::CallRule;
use super::{Action, Pattern, Policy, Subject};
use crate::base::problem::Problem;
use crate::upstream::tools::Tool;

/// A tool that a rule could match. Resource methods count as tools, but have no definition.
pub struct KnownTool<'a> {
    pub subject: Subject<'a>,
    pub definition: Option<&'a Tool>,
}

/// Why a rule has no effect.
enum Flaw {
    MatchesNoTool,
    UnknownArgument(String),
    Other(Problem),
}

impl Policy {
    /// Lists the rules that can have no effect. `caveat` is appended to each finding that a rule
    /// matches no tool.
    pub fn ineffective_rules(&self, tools: &[KnownTool<'_>], caveat: &str) -> Vec<Problem> {
        let in_sections = self.sections().flat_map(|(name, section)| {
            let mut joined = self.clone();
            joined.join_lists(section);
            let flaws = joined.flaws_in(section, tools).into_iter().chain(self.lifts_in(section));
            flaws.map(move |(rule, flaw)| (format!("{rule} in the section of {name:?}"), flaw))
        });
        let misnamed =
            |cause| Problem::new(cause).hint("`mcp-bridge tools --json` shows the real names");
        let describe = |(rule, flaw)| match flaw {
            Flaw::MatchesNoTool => misnamed(format!("{rule} matches no tool{caveat}")),
            Flaw::UnknownArgument(name) => {
                misnamed(format!("{rule} names the argument {name:?}, which none of its tools has"))
            }
            Flaw::Other(why) => why.during(format_args!("{rule} has no effect")),
        };
        self.flaws_in(self, tools).into_iter().chain(in_sections).map(describe).collect()
    }

    /// Checks the lists and rules of `part`, which is this policy or a section joined to it.
    fn flaws_in(&self, part: &Self, tools: &[KnownTool<'_>]) -> Vec<(String, Flaw)> {
        let in_lists = part.rules().filter_map(|(list, pattern)| {
            Some((format!("\"{pattern}\" in {list}"), self.flaw_in_list(list, pattern, tools)?))
        });
        let in_rules = part.call_rules.iter().enumerate().filter_map(|(position, rule)| {
            Some((rule.to_string(), self.flaw_in_rule(rule, &part.call_rules[..position], tools)?))
        });
        in_lists.chain(in_rules).collect()
    }

    fn flaw_in_list(&self, list: &str, pattern: &Pattern, tools: &[KnownTool<'_>]) -> Option<Flaw> {
        let restricts = matches!(list, "deny" | "ask" | "untrusted");
        let action = if restricts { Action::Ask } else { Action::Allow };
        let subjects = tools.iter().map(|tool| tool.subject);
        let matched: Vec<_> = subjects.filter(|it| pattern.applies_to(*it, action)).collect();
        if matched.is_empty() {
            return Some(Flaw::MatchesNoTool);
        }
        let is_guard_off = self.guard() == Action::Allow
            && self.sections().all(|(_, it)| it.guard.is_none_or(|it| it == Action::Allow));
        let why = match list {
            "allow" => self.why_allow_is_idle(&matched)?,
            "ask" => self.why_always_denied(&matched)?,
            "trusted" | "untrusted" if is_guard_off => {
                Problem::new("guard = \"allow\" turns the guard off")
            }
            "trusted" if matched.iter().all(|it| self.is_untrusted(*it)) => {
                Problem::new("untrusted lists the same tools, and comes first")
            }
            _ => return None,
        };
        Some(Flaw::Other(why))
    }

    /// Explains why an entry in `allow` has no effect, if so. That list overrides only `default`.
    fn why_allow_is_idle(&self, matched: &[Subject<'_>]) -> Option<Problem> {
        let decisions: Vec<_> = matched.iter().map(|it| self.decide_by_lists(*it)).collect();
        let mut policies = self.sections().map(|(_, section)| section).chain([self]);
        if policies.any(|policy| policy.default != Action::Allow)
            && decisions.iter().any(|decision| decision.action == Action::Allow)
        {
            return None;
        }
        let why = match decisions.iter().find(|decision| decision.action != Action::Allow) {
            Some(stricter) => format!("{} overrides it", stricter.rule),
            None => "default = \"allow\" allows those tools already".to_owned(),
        };
        Some(Problem::new(why).hint("to lift an \"ask\", write a [[rule]] with action = \"allow\""))
    }

    fn why_always_denied(&self, matched: &[Subject<'_>]) -> Option<Problem> {
        let decisions: Vec<_> = matched.iter().map(|it| self.decide_by_lists(*it)).collect();
        let denial = decisions.first()?;
        let is_always_denied = decisions.iter().all(|decision| decision.action == Action::Deny);
        is_always_denied.then(|| Problem::new(format!("{} overrides it", denial.rule)))
    }

    fn flaw_in_rule(
        &self,
        rule: &CallRule,
        earlier: &[CallRule],
        tools: &[KnownTool<'_>],
    ) -> Option<Flaw> {
        let matched: Vec<_> = tools.iter().filter(|tool| rule.concerns(tool.subject)).collect();
        let subjects: Vec<_> = matched.iter().map(|tool| tool.subject).collect();
        if matched.is_empty() {
            return Some(Flaw::MatchesNoTool);
        }
        let is_preceded = |subject: &Subject<'_>| {
            earlier.iter().any(|other| other.concerns(*subject) && other.is_as_wide_as(rule))
        };
        if subjects.iter().all(is_preceded) {
            let why = Problem::new("an earlier [[rule]] matches each of its calls");
            return Some(Flaw::Other(why.hint("the first that matches counts, so move it up")));
        }
        let is_unknown = |name: &&String| {
            matched.iter().all(|tool| tool.definition.is_some_and(|it| it.lacks_parameter(name)))
        };
        if let Some(name) = rule.conditions.keys().find(is_unknown) {
            return Some(Flaw::UnknownArgument(name.clone()));
        }
        self.why_always_denied(&subjects).filter(|_| rule.action != Action::Deny).map(Flaw::Other)
    }

    /// Lists what a section says in an attempt to loosen the general rules.
    fn lifts_in(&self, section: &Self) -> Vec<(String, Flaw)> {
        let milder_guard = section.guard.filter(|guard| *guard < self.guard());
        // In a user's or group's section, an `allow` rule can only make an exception to a later
        // rule of the same section.
        let rules = section.call_rules.iter().rev();
        let final_allows = rules.take_while(|rule| rule.action == Action::Allow);
        let settings = milder_guard.map(|guard| format!("guard = \"{guard}\"")).into_iter();
        let why = || Flaw::Other(Problem::new("a user's or a group's section lifts nothing"));
        settings.chain(final_allows.map(CallRule::to_string)).map(|rule| (rule, why())).collect()
    }
}

impl CallRule {
    /// Whether this rule matches every call that `later` does, for a tool that both concern.
    fn is_as_wide_as(&self, later: &Self) -> bool {
        let has_fewer_conditions =
            self.conditions.iter().all(|(name, it)| later.conditions.get(name) == Some(it));
        // An `ask` or `deny` rule also matches ambiguous arguments, which an `allow` rule does not.
        let is_as_loose = self.action != Action::Allow || later.action == Action::Allow;
        self.conditions.is_empty() || has_fewer_conditions && is_as_loose
    }
}
