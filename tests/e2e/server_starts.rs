//! Starting, checking and restarting servers, and what is said when that fails.
