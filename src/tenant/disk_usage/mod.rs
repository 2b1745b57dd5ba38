//! Measures the state folder's disk usage, and deletes old files from it.

mod files;
pub mod retention;
pub mod sizes;

use crate::base::settings::Paths;
use crate::tenant::users::UserList;

/// Returns `paths`, and those of everyone who has ever used `serve`. It blocks on file reads.
fn with_all_users(paths: &Paths) -> Vec<Paths> {
    let user_list = UserList::new(paths);
    user_list.all().iter().map(|user| user_list.paths_of(user)).chain([paths.clone()]).collect()
}
