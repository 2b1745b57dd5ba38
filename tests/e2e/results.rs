//! How code reads what tools return.
