//! The `mcp-bridge token` command.

use std::process::ExitCode;

use serde::Serialize;

use super::{Format, printer};
use crate::base::problem::{Problem, Result};
use crate::base::settings::Settings;
use crate::base::text;
use crate::consent::policy::Groups;
use crate::run::Storage;
use crate::tenant::users::tokens::{Token, check_name};
use crate::tenant::users::{User, UserList};

const WHO_THERE_IS: &str = "`mcp-bridge token list` shows the users";

#[derive(clap::Subcommand)]
pub enum Action {
    /// Print a new token for a user. It is shown only this once
    Add {
        user: String,
        /// A group in policy.toml that the user belongs to; repeatable
        #[arg(long = "group", value_name = "GROUP")]
        groups: Vec<String>,
    },
    /// List who has a token, and who has signed in through the OpenID provider
    List(Format),
    /// Replace all of a user's tokens with a new one, keeping their groups
    Rotate { user: String },
    /// Revoke all of a user's tokens, or an OpenID user, and end their runs
    Revoke { user: String },
    /// Let a revoked OpenID user in again
    Restore { user: String },
    /// Take a user out of a group
    Ungroup { user: String, group: String },
}

pub fn run(action: Action, settings: &Settings) -> Result<ExitCode> {
    let users = UserList::new(&settings.paths);
    match action {
        Action::Add { user, groups } => add(&users, &user, groups)?,
        Action::List(format) => list(&users, &format),
        Action::Rotate { user } => rotate(&users, &user)?,
        Action::Revoke { user } => revoke(&users, &user, settings)?,
        Action::Restore { user } => restore(&users, &user)?,
        Action::Ungroup { user, group } => ungroup(&users, &user, &group)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns the groups of a name's tokens or, if they were revoked, those that they had.
fn groups_of(users: &UserList, name: &str) -> Vec<String> {
    let remembered = || users.remembered_groups(&User::with_tokens(name)).names().to_vec();
    users.tokens.of(name).pop().map_or_else(remembered, |token| token.groups)
}

fn tokens_of(users: &UserList, name: &str) -> Result<Vec<Token>> {
    let tokens = Some(users.tokens.of(name)).filter(|tokens| !tokens.is_empty());
    tokens.ok_or_else(|| Problem::new(format!("{name:?} has no token")).hint(WHO_THERE_IS))
}

/// Returns the provider's users of this name. There are several if the issuer has been changed.
fn signed_in_as(users: &UserList, name: &str) -> Vec<User> {
    users.all().into_iter().filter(|user| user.name == name && user.issuer.is_some()).collect()
}

fn hand_over(token: &str, name: &str) {
    printer::line(token);
    printer::remark(format!("Give this to {name} now: only its hash is stored."));
}

fn add(users: &UserList, name: &str, mut groups: Vec<String>) -> Result<()> {
    check_name(name)?;
    let _lock = users.tokens.lock()?;
    let earlier = groups_of(users, name);
    groups.extend_from_slice(&earlier);
    groups.sort();
    groups.dedup();
    users.tokens.set_groups(name, &groups)?;
    hand_over(&users.tokens.add(name, groups)?, name);
    if !earlier.is_empty() {
        printer::remark(format!(
            "{name} keeps their earlier groups: {}. `mcp-bridge token ungroup` takes one away.",
            earlier.join(", ")
        ));
    }
    let folder = users.paths_of(&User::with_tokens(name)).state_dir;
    if folder.exists() {
        printer::remark(format!(
            "This token opens the earlier data of {name}, in {}. For another person, revoke it and choose another name.",
            folder.display()
        ));
    }
    Ok(())
}

fn rotate(users: &UserList, name: &str) -> Result<()> {
    let _lock = users.tokens.lock()?;
    let old = tokens_of(users, name)?;
    // The new token comes first, so that the user never appears to be revoked.
    let new = users.tokens.add(name, groups_of(users, name))?;
    users.tokens.revoke(&old)?;
    hand_over(&new, name);
    let count = text::counted(old.len(), "earlier token");
    printer::remark(format!("Revoked {count}. Their runs end, and their groups and files stay."));
    Ok(())
}

fn revoke(users: &UserList, name: &str, settings: &Settings) -> Result<()> {
    let of_provider = signed_in_as(users, name);
    if !of_provider.is_empty() {
        of_provider.iter().try_for_each(|user| users.revoke_at_provider(user))?;
        printer::line(format!("Revoked {name}. Their runs end, and their files stay."));
        return of_provider.iter().try_for_each(|user| end_schedules(users, user, settings));
    }
    let _lock = users.tokens.lock()?;
    let (tokens, groups) = (tokens_of(users, name)?, Groups::Listed(groups_of(users, name)));
    // A full disk must not prevent a revocation, so a failure to keep the groups is reported last.
    let remembered = users.remember_groups(&User::with_tokens(name), &groups);
    users.tokens.revoke(&tokens)?;
    let count = text::counted(tokens.len(), "token");
    printer::line(format!("Revoked {count} of {name}. Their runs end, and their files stay."));
    end_schedules(users, &User::with_tokens(name), settings)?;
    remembered.map_err(|problem| problem.during("their groups were not kept"))
}

/// Ends a revoked user's schedules now, so that they do not come back with a later token.
fn end_schedules(users: &UserList, user: &User, settings: &Settings) -> Result<()> {
    let theirs = Settings { paths: users.paths_of(user), ..settings.clone() };
    let ended = Storage::new(&theirs).workflows.end_schedules()?;
    if ended > 0 {
        printer::line(format!("Ended {} of theirs.", text::counted(ended, "schedule")));
    }
    Ok(())
}

fn restore(users: &UserList, name: &str) -> Result<()> {
    let of_provider = signed_in_as(users, name);
    if of_provider.is_empty() {
        let hint = format!("{WHO_THERE_IS}; one without `oidc:` comes back by `token add`");
        return Err(Problem::new(format!("no OpenID user is named {name:?}")).hint(hint));
    }
    of_provider.iter().try_for_each(|user| users.restore(user))?;
    printer::line(format!("{name} can sign in again."));
    Ok(())
}

fn ungroup(users: &UserList, name: &str, group: &str) -> Result<()> {
    if !signed_in_as(users, name).is_empty() {
        let problem = Problem::new(format!("the groups of {name} come from the OpenID provider"));
        return Err(problem.hint("change them there"));
    }
    let _lock = users.tokens.lock()?;
    let (removed, kept): (Vec<_>, _) =
        groups_of(users, name).into_iter().partition(|it| it == group);
    if removed.is_empty() {
        let problem = Problem::new(format!("{name:?} is not in the group {group:?}"));
        return Err(problem.hint(WHO_THERE_IS));
    }
    users.tokens.set_groups(name, &kept)?;
    users.remember_groups(&User::with_tokens(name), &Groups::Listed(kept))?;
    printer::line(format!("{name} is no longer in {group}."));
    Ok(())
}

/// One token, or one of the provider's users.
#[derive(Serialize)]
struct Row {
    user: String,
    groups: Groups,
    created_at: Option<String>,
    folder: String,
    issuer: Option<String>,
    revoked: bool,
}

fn list(users: &UserList, format: &Format) {
    let row = |user: User, groups, created_at| Row {
        folder: users.paths_of(&user).state_dir.display().to_string(),
        revoked: user.issuer.is_some() && users.current_groups(&user) == Ok(None),
        user: user.name,
        issuer: user.issuer,
        groups,
        created_at,
    };
    let tokens = users.tokens.all().into_iter().map(|token| {
        let created_at = Some(text::time(token.created_at));
        row(User::with_tokens(&token.user), Groups::Listed(token.groups), created_at)
    });
    let of_provider = users.all().into_iter().filter(|user| user.issuer.is_some());
    let of_provider = of_provider.map(|it| row(it.clone(), users.remembered_groups(&it), None));
    let rows = Vec::from_iter(tokens.chain(of_provider));
    format.print(&rows, || {
        if rows.is_empty() {
            printer::remark("Nobody has a token. To make one: mcp-bridge token add USER");
        }
        printer::table(["USER", "GROUPS", "CREATED", "FOLDER"], rows.iter().map(Row::cells));
    });
}

impl Row {
    fn cells(&self) -> [String; 4] {
        let groups = match &self.groups {
            Groups::Listed(names) => names.join(", "),
            Groups::Unknown => "(unknown)".to_owned(),
        };
        let of_provider = if self.revoked { "(OpenID, revoked)" } else { "(OpenID)" };
        let created = self.created_at.as_deref().unwrap_or(of_provider);
        [self.user.clone(), groups, created.to_owned(), self.folder.clone()]
    }
}
