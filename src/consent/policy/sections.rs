//! The sections of the policy for users and groups of `serve`, and to whom each applies.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Policy;
use crate::base::problem::Problem;

/// The groups that a user of `serve` is in.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Groups {
    Listed(Vec<String>),
    /// The provider's token did not say, so the user may be in any group.
    #[default]
    Unknown,
}

impl Groups {
    /// The groups that the user is known to be in.
    pub fn names(&self) -> &[String] {
        if let Self::Listed(names) = self { names } else { &[] }
    }
}

/// Whether two names differ at most in case and in the slash that Keycloak puts before a group.
fn is_alike(one: &str, other: &str) -> bool {
    let plain = |name: &str| name.trim().trim_start_matches('/').to_lowercase();
    plain(one) == plain(other)
}

impl Policy {
    pub fn has_group_sections(&self) -> bool {
        !self.groups.is_empty()
    }

    pub(super) fn sections(&self) -> impl Iterator<Item = (&String, &Self)> {
        self.users.iter().chain(&self.groups)
    }

    /// Returns the sections that apply to a user. As with tools' names, only the exact spelling
    /// allows anything, while a section that may be meant for the user still restricts them.
    fn sections_for(&self, name: &str, groups: &Groups) -> Vec<Self> {
        let applied = |sections: &BTreeMap<String, Self>, names: &[String], is_unknown: bool| {
            Vec::from_iter(sections.iter().filter_map(|(title, section)| {
                if names.contains(title) {
                    return Some(section.clone());
                }
                let may_apply = is_unknown || names.iter().any(|name| is_alike(name, title));
                may_apply.then(|| Self {
                    allow: Vec::new(),
                    packages: Vec::new(),
                    ..section.clone()
                })
            }))
        };
        let of_groups = applied(&self.groups, groups.names(), *groups == Groups::Unknown);
        [applied(&self.users, &[name.to_owned()], false), of_groups].concat()
    }

    /// Merges the general policy with a user's and their groups' sections. Lists are joined, and
    /// for other settings the strictest value counts.
    pub(super) fn for_member(&self, name: &str, groups: &Groups) -> Self {
        let mut joined = Self { users: BTreeMap::new(), groups: BTreeMap::new(), ..self.clone() };
        let sections = self.sections_for(name, groups);
        for part in &sections {
            joined.default = joined.default.max(part.default);
            joined.writes = joined.writes.max(part.writes);
            joined.destructive = joined.destructive.max(part.destructive);
            joined.guard = Some(joined.guard()).max(part.guard);
            joined.join_lists(part);
            joined.max_calls_per_run =
                joined.max_calls_per_run.into_iter().chain(part.max_calls_per_run).min();
        }
        let with_exceptions = |section: Self| Self {
            allow: joined.allow.clone(),
            read_only: joined.read_only.clone(),
            ..section
        };
        joined.own_sections = sections.into_iter().map(with_exceptions).collect();
        joined
    }

    pub(super) fn join_lists(&mut self, section: &Self) {
        self.deny.extend_from_slice(&section.deny);
        self.ask.extend_from_slice(&section.ask);
        self.allow.extend_from_slice(&section.allow);
        self.untrusted.extend_from_slice(&section.untrusted);
        self.packages.extend_from_slice(&section.packages);
    }

    /// Lists the sections whose names match none of `people`, who are given with their groups.
    pub fn unmatched_sections(&self, people: &[(String, Groups)]) -> Vec<Problem> {
        let users = Vec::from_iter(people.iter().map(|(name, _)| name));
        let groups = Vec::from_iter(people.iter().flat_map(|(_, groups)| groups.names()));
        let mut problems = Vec::new();
        for (kind, sections, known) in
            [("user", &self.users, users), ("group", &self.groups, groups)]
        {
            for title in sections.keys().filter(|title| !known.contains(title)) {
                let section = format!("[{kind}s.{title:?}]");
                problems.push(match known.iter().find(|name| is_alike(name, title)) {
                    Some(name) => Problem::new(format!(
                        "{section} restricts {name:?}, but allows them nothing"
                    ))
                    .hint(format!("spell it {name:?}")),
                    None => Problem::new(format!("{section} names no {kind} that is known yet"))
                        .hint("`mcp-bridge token list` shows the users and their groups"),
                });
            }
        }
        problems
    }
}
