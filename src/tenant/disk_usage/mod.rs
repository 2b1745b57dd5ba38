//! What grows in the state folder: how large it is, and the deletion of what is old.

mod files;
pub mod retention;
pub mod sizes;

use crate::base::settings::Settings;
use crate::tenant::users::UserList;

/// The settings of each user of `serve` who has come. Blocks.
fn members(settings: &Settings) -> Vec<Settings> {
    let user_list = UserList::new(settings);
    let users = user_list.all();
    users
        .iter()
        .map(|user| settings.for_member(&user.name, user_list.folder_of(user), ""))
        .collect()
}
