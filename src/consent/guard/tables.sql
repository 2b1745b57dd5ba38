-- The guard's labels that outlast a bridge. A holder without a row has the mildest label.
CREATE TABLE guard_labels (
    -- 'projects', or 'client:' and the name of a client of `serve`.
    holder TEXT PRIMARY KEY,
    -- The JSON of a `request::label::Label`.
    label TEXT NOT NULL,
    -- NULL for a label that stays until the person clears it.
    lapses_at INTEGER
) STRICT;
