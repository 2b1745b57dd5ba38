CREATE TABLE workflows (
    -- Random, and the name of the workflow's folder, so that no later workflow inherits its files.
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE COLLATE NOCASE,
    is_paused INTEGER NOT NULL DEFAULT FALSE,
    is_published INTEGER NOT NULL DEFAULT FALSE,
    -- NULL, or the JSON of a `workflows::Schedule`.
    schedule TEXT,
    -- The first occurrence that no scheduler has claimed. NULL while the workflow is paused.
    due_at INTEGER
) STRICT;

CREATE INDEX workflows_by_due_time ON workflows (due_at) WHERE due_at IS NOT NULL;

-- Rows are only ever added. The one with the highest number is in force.
CREATE TABLE workflow_versions (
    workflow_id TEXT NOT NULL REFERENCES workflows ON DELETE CASCADE,
    number INTEGER NOT NULL,
    -- The JSON of a `workflows::Version`.
    version TEXT NOT NULL,
    PRIMARY KEY (workflow_id, number)
) STRICT;

CREATE TABLE workflow_runs (
    row_id INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    workflow_id TEXT NOT NULL REFERENCES workflows ON DELETE CASCADE,
    -- Whoever runs it holds its lock file for as long as this is set.
    is_running INTEGER NOT NULL,
    is_asked_to_stop INTEGER NOT NULL DEFAULT FALSE,
    -- Set by a failure, until a reply has told the model of it.
    is_untold INTEGER NOT NULL DEFAULT FALSE,
    -- Set by a scheduled run's failure, until a scheduler has claimed the run of its handler.
    needs_handler INTEGER NOT NULL DEFAULT FALSE,
    -- The JSON of a `workflows::RunRecord`.
    record TEXT NOT NULL
) STRICT;

CREATE INDEX workflow_runs_by_workflow ON workflow_runs (workflow_id);
CREATE INDEX running_workflow_runs ON workflow_runs (workflow_id) WHERE is_running;
CREATE INDEX untold_workflow_runs ON workflow_runs (row_id) WHERE is_untold;
CREATE INDEX unhandled_workflow_runs ON workflow_runs (row_id) WHERE needs_handler;

-- A run's journal. A row is on the disk before its write is sent.
CREATE TABLE workflow_writes (
    row_id INTEGER PRIMARY KEY,
    run_id TEXT NOT NULL REFERENCES workflow_runs (id) ON DELETE CASCADE,
    server TEXT NOT NULL,
    tool TEXT NOT NULL,
    arguments TEXT NOT NULL,
    -- The JSON of a `workflows::WriteState`.
    state TEXT NOT NULL
) STRICT;

CREATE INDEX workflow_writes_by_run ON workflow_writes (run_id);
