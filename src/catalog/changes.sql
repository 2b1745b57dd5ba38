-- The definitions of each server's tools that the person trusts. Secrets are redacted.
CREATE TABLE trusted_tools (
    server TEXT PRIMARY KEY,
    -- A JSON list: the tools at first sight, followed by each definition that was accepted later.
    accepted TEXT NOT NULL,
    -- NULL, or a JSON list of the tools in the latest listing that differ from the accepted ones.
    pending TEXT
) STRICT;
