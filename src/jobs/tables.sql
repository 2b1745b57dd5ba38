CREATE TABLE jobs (
    start_order INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    -- NULL until the job has ended. The job that ended first is the first to make way.
    end_order INTEGER,
    is_asked_to_stop INTEGER NOT NULL DEFAULT FALSE,
    -- The JSON of a `jobs::JobRecord`.
    record TEXT NOT NULL
) STRICT;
