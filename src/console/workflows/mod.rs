//! The console's pages for workflows.

pub mod actions;
pub mod details;
pub mod list;
pub mod review;
pub mod runs;
