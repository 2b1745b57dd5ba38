-- AUTOINCREMENT, because a model may remember the ID of a plan that has made way.
CREATE TABLE plans (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    session TEXT NOT NULL,
    created_at TEXT NOT NULL
) STRICT;

-- A plan's journal. Each event is the JSON of a `plans::Event`.
CREATE TABLE plan_events (
    id INTEGER PRIMARY KEY,
    plan_id INTEGER NOT NULL REFERENCES plans ON DELETE CASCADE,
    event TEXT NOT NULL
) STRICT;
CREATE INDEX plan_events_by_plan ON plan_events (plan_id);

-- The journal files that have been imported, so that an import which was killed adds none twice.
CREATE TABLE imported_plans (old_id INTEGER NOT NULL, created_at TEXT NOT NULL) STRICT;
