-- What the person has told the guard to allow always.
CREATE TABLE remembered_answers (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    server TEXT NOT NULL,
    tool TEXT NOT NULL,
    -- A sorted JSON list of strings.
    targets TEXT NOT NULL,
    -- The JSON of a `requests::Answer`, which says who answered, how and when.
    answer TEXT NOT NULL,
    UNIQUE (server, tool, targets)
) STRICT;
