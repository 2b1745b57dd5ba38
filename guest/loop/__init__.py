"""Running code: the session's globals and event loop, and the report of each run."""
