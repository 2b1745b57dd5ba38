-- How each server has fared. The key is a digest of its name, file and entry, so that a mended
-- entry starts afresh, and two projects' servers of one name are kept apart.
CREATE TABLE server_health (
    row_id INTEGER PRIMARY KEY,
    definition TEXT NOT NULL UNIQUE,
    -- The JSON of a `health::Health`.
    health TEXT NOT NULL
) STRICT;

-- The latest request to restart each server. A new request has a higher ID.
CREATE TABLE restart_requests (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    server TEXT NOT NULL UNIQUE
) STRICT;
