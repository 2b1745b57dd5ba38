//! The `mcp-bridge token` command.

use std::process::ExitCode;

use serde_json::{Value, json};

use super::{Format, printer};
use crate::base::problem::{Problem, Result};
use crate::base::settings::Settings;
use crate::base::text;
use crate::team::identity::tokens::{Token, Tokens};
use crate::tenant::users::UserList;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Print a new token for a user. It is shown only this once
    Add {
        user: String,
        /// A group in policy.toml that the user belongs to; repeatable
        #[arg(long = "group", value_name = "GROUP")]
        groups: Vec<String>,
    },
    /// List who has a token
    List(Format),
    /// Revoke all of a user's tokens, and end their runs
    Revoke { user: String },
}

pub fn run(action: Action, settings: &Settings) -> Result<ExitCode> {
    let tokens = Tokens::new(&settings.paths);
    match action {
        Action::Add { user, groups } => {
            printer::line(tokens.add(&user, groups)?);
            printer::remark(format!("Give this to {user} now: only its hash is stored."));
        }
        Action::List(format) => list(&tokens.all(), &UserList::new(&settings.paths), &format),
        Action::Revoke { user } => match tokens.revoke(&user)? {
            0 => {
                let problem = Problem::new(format!("{user:?} has no token"));
                return Err(problem.hint("`mcp-bridge token list` shows who has one"));
            }
            count => printer::line(format!(
                "Revoked {} of {user}. Their runs end, and their files stay.",
                text::counted(count, "token")
            )),
        },
    }
    Ok(ExitCode::SUCCESS)
}

fn list(tokens: &[Token], user_list: &UserList, format: &Format) {
    let folder =
        |token: &Token| user_list.paths_of(&token.holder()).state_dir.display().to_string();
    let rows = tokens.iter().map(|it| {
        json!({"user": it.user, "groups": it.groups, "created_at": text::time(it.created_at), "folder": folder(it)})
    });
    format.print(&rows.collect::<Value>(), || {
        if tokens.is_empty() {
            printer::remark("Nobody has a token. To make one: mcp-bridge token add USER");
        }
        let row = |it: &Token| {
            [it.user.clone(), it.groups.join(", "), text::time(it.created_at), folder(it)]
        };
        printer::table(["USER", "GROUPS", "CREATED", "FOLDER"], tokens.iter().map(row));
    });
}
