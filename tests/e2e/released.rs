//! What programs and stored files of the last release rely on.
