//! Moving servers out of a client's file.
