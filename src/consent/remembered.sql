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

-- The call that was approved for always passes by the remembered answer, and so leaves its own
-- approval unused. That approval must not let the call through once the answer has been withdrawn.
CREATE TRIGGER close_requests_of_forgotten_answers AFTER DELETE ON remembered_answers
BEGIN
    UPDATE approval_requests SET closure = 'used', plan_id = NULL, is_awaited = FALSE
    WHERE closure IS NULL AND answer = OLD.answer;
END;
