//! The workflows that admins offer to the users of `serve`. An offer is a copy of a definition, in
//! a folder beside the policy, so that no tenant reads another's database.

use serde::{Deserialize, Serialize};

use super::definition::{Definition, Workflow};
use crate::base::problem::{Problem, Result};
use crate::base::records::RecordFolder;
use crate::base::settings::{Principal, Settings};
use crate::base::text;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Audience {
    /// Users' names, or `*` for everyone.
    pub users: Vec<String>,
    pub groups: Vec<String>,
}

impl Audience {
    pub fn is_empty(&self) -> bool {
        self.users.is_empty() && self.groups.is_empty()
    }

    fn includes(&self, user: &str, groups: &[String]) -> bool {
        self.users.iter().any(|name| name == user || name == "*")
            || self.groups.iter().any(|group| groups.contains(group))
    }
}

impl std::fmt::Display for Audience {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let groups = self.groups.iter().map(|group| format!("the group {group}"));
        let users = self.users.iter().map(|user| if user == "*" { "everyone" } else { user });
        let all = Vec::from_iter(users.map(str::to_owned).chain(groups));
        formatter.write_str(&if all.is_empty() { "nobody".to_owned() } else { all.join(", ") })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Share {
    pub name: String,
    pub definition: Definition,
    pub audience: Audience,
    /// The ID of the admin's own workflow.
    original: String,
    /// The admin's name under `serve`, or `None` for whoever uses the commands.
    admin: Option<String>,
}

impl Share {
    /// Whether the user has approved an earlier version of this share, and not yet this one.
    pub fn is_newer_than(&self, workflow: &Workflow) -> bool {
        let own = &workflow.version.definition;
        own.shared_by.is_some() && *own != self.definition
    }

    pub fn to_json(&self) -> serde_json::Value {
        let mut row = self.definition.to_json(&self.name);
        row["status"] = "offered".into();
        row
    }
}

/// The shares, as one user sees them. Every method blocks.
#[derive(Clone)]
pub struct Shares {
    records: RecordFolder<Share>,
    principal: Principal,
}

fn key(name: &str) -> String {
    text::digest(name.to_lowercase(), 32)
}

impl Shares {
    pub(super) fn new(settings: &Settings) -> Self {
        let records = RecordFolder::new(settings.paths.config_dir.join("shared-workflows"));
        Self { records, principal: settings.principal.clone() }
    }

    fn is_offered(&self, share: &Share, groups: &[String]) -> bool {
        let user = self.principal.user_name().filter(|user| Some(*user) != share.admin.as_deref());
        user.is_some_and(|user| share.audience.includes(user, groups))
    }

    /// Lists what others share with this user, who is in `groups`.
    pub fn offers(&self, groups: &[String]) -> Vec<Share> {
        let ids = self.principal.user_name().map(|_| self.records.ids()).unwrap_or_default();
        let all = ids.iter().filter_map(|id| self.records.read(id).ok()?);
        let mut offers = Vec::from_iter(all.filter(|share| self.is_offered(share, groups)));
        offers.sort_by(|one, other| one.name.cmp(&other.name));
        offers
    }

    pub fn offer(&self, name: &str, groups: &[String]) -> Result<Option<Share>> {
        Ok(self.records.read(&key(name))?.filter(|share| self.is_offered(share, groups)))
    }

    /// Fails if `workflow` came from a share that no longer includes this user.
    pub fn check_still_shared(&self, workflow: &Workflow, groups: &[String]) -> Result<()> {
        match &workflow.version.definition.shared_by {
            Some(admin) if self.offer(&workflow.name, groups)?.is_none() => {
                Err(Problem::new(format!("{admin} no longer shares this workflow with you"))
                    .hint("ask an admin to share it again, or remove it"))
            }
            _ => Ok(()),
        }
    }

    /// Returns those with whom this user shares their own `workflow`.
    pub fn audience_of(&self, workflow: &Workflow) -> Result<Audience> {
        let share = self.records.read(&key(&workflow.name))?;
        Ok(share.filter(|it| it.original == workflow.id).map(|it| it.audience).unwrap_or_default())
    }

    /// Offers the version in force to `audience` and to nobody else.
    pub fn set(&self, workflow: &Workflow, audience: Audience) -> Result<()> {
        if !audience.is_empty() && !self.principal.may_share_workflows() {
            return Err(Problem::new("only an admin can share a workflow"));
        }
        let (_lock, key) = (self.records.lock()?, key(&workflow.name));
        let admin = self.principal.user_name().map(str::to_owned);
        // Whoever uses the commands may take a name over, since its admin may have left.
        if let Some(Share { admin: other, .. }) = self.records.read(&key)?
            && other != admin
            && admin.is_some()
        {
            let other = other.as_deref().unwrap_or(Principal::OPERATOR.title());
            let cause = format!("{other} already shares a workflow called {}", workflow.name);
            return Err(Problem::new(cause).hint("add yours under another name"));
        }
        if audience.is_empty() {
            return self.records.remove(&key);
        }
        let shared_by = Some(admin.clone().unwrap_or("the operator".to_owned()));
        let definition = Definition { shared_by, ..workflow.version.definition.clone() };
        let (name, original) = (workflow.name.clone(), workflow.id.clone());
        self.records.write(&key, &Share { name, definition, audience, original, admin })
    }

    /// Offers a new version to those who were offered the last, while this user is still an admin.
    pub(super) fn renew(&self, workflow: &Workflow) -> Result<()> {
        match self.audience_of(workflow)? {
            audience if audience.is_empty() || !self.principal.may_share_workflows() => Ok(()),
            audience => self.set(workflow, audience),
        }
    }

    pub(super) fn withdraw(&self, workflow: &Workflow) -> Result<()> {
        match self.audience_of(workflow)?.is_empty() {
            true => Ok(()),
            false => self.set(workflow, Audience::default()),
        }
    }
}
