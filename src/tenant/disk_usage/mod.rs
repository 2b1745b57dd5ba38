//! Measures the state folder's disk usage, and deletes old files from it.

mod files;
pub mod retention;
pub mod sizes;

use crate::base::settings::Settings;
use crate::tenant::users::UserList;

/// Returns the settings of every user who has ever used `serve`. It blocks on file reads.
fn members(settings: &Settings) -> Vec<Settings> {
    let user_list = UserList::new(settings);
    let users = user_list.all();
    users
        .iter()
        .map(|user| settings.for_member(&user.name, user_list.folder_of(user), ""))
        .collect()
}
