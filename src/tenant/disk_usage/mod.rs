//! What grows in the state folder: how large it is, and the deletion of what is old.

mod files;
pub mod retention;
pub mod sizes;

use crate::base::settings::Settings;
use crate::tenant::users::Roster;

/// The settings of each user of `serve` who has come. Blocks.
fn members(settings: &Settings) -> Vec<Settings> {
    let roster = Roster::new(settings);
    let users = roster.all();
    users.iter().map(|user| settings.for_member(&user.name, roster.folder_of(user), "")).collect()
}
