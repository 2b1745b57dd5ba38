-- Requests for approval with their answers. A row stays as history after it has been closed.
CREATE TABLE approval_requests (
    row_id INTEGER PRIMARY KEY AUTOINCREMENT,
    -- The ID that people see, which is the same whenever the same thing is asked.
    id TEXT NOT NULL,
    -- Set until the request is closed, so that its plan cannot be deleted meanwhile.
    plan_id INTEGER REFERENCES plans,
    -- Whether a job waits for the answer, and so holds the request's lock file.
    is_awaited INTEGER NOT NULL DEFAULT FALSE,
    expires_at INTEGER NOT NULL,
    -- The JSON of a `requests::Answer`.
    answer TEXT,
    -- NULL, or the name of a `requests::Closure`.
    closure TEXT,
    -- The JSON of a `requests::ApprovalRequest`.
    request TEXT NOT NULL
) STRICT;
CREATE INDEX approval_requests_by_id ON approval_requests (id);
CREATE UNIQUE INDEX unclosed_approval_requests ON approval_requests (id) WHERE closure IS NULL;
CREATE INDEX approval_requests_by_plan ON approval_requests (plan_id) WHERE plan_id IS NOT NULL;

-- The person was asked about a plan as it stood, so any change of its writes closes the request.
CREATE TRIGGER close_requests_of_changed_plans AFTER INSERT ON plan_events
WHEN NEW.event NOT LIKE '{"reported"%' AND NEW.event NOT LIKE '{"closed"%'
BEGIN
    UPDATE approval_requests SET closure = 'plan_changed', plan_id = NULL
    WHERE plan_id = NEW.plan_id;
END;

-- A request that has expired no longer keeps its plan.
CREATE TRIGGER release_plans_of_expired_requests BEFORE DELETE ON plans
BEGIN
    UPDATE approval_requests SET closure = 'expired', plan_id = NULL
    WHERE plan_id = OLD.id AND expires_at <= unixepoch('subsec') * 1000000;
END;
