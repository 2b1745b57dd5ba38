//! Remote servers as they really are, played by a scripted one.
