-- The op view. $selected stands for the test of --rank and --step.

CREATE TEMP MACRO role_of(kind, activity, is_summary) AS CASE
    WHEN kind IN ('op', 'annotation', 'step') THEN 'op'
    WHEN kind IN ('kernel', 'memcpy', 'memset', 'graph') THEN 'device'
    -- A span with no activity is no work: an idle thread's wait in the operating system.
    WHEN kind IN ('api', 'span') AND activity IS NOT NULL THEN kind
    WHEN kind = 'python' OR (kind = 'sample' AND is_summary) THEN 'function'
END;

-- One pass over the events. An op that merely re-dispatches its parent is not `counted`: it adds
-- its self time, but no call and no total, as in PyTorch's key_averages().
CREATE TEMP TABLE by_name AS
SELECT
    role,
    CASE WHEN role IN ('op', 'device') THEN op_type ELSE name END AS label,
    count(*) FILTER (counted) AS calls,
    sum(self_ns) AS self_ns,
    sum(dur_ns) FILTER (counted) AS total_ns,
    count(dur_ns) FILTER (counted) AS timed_calls,
    sum(total_device_ns) FILTER (counted) AS total_device_ns,
    sum(self_host_bytes) AS self_host_bytes,
    sum(total_host_bytes) FILTER (counted) AS total_host_bytes,
    sum(self_device_bytes) AS self_device_bytes,
    sum(total_device_bytes) FILTER (counted) AS total_device_bytes
FROM (SELECT *, role_of(kind, activity, false) AS role FROM events WHERE $selected)
WHERE role IS NOT NULL
GROUP BY ALL;

-- A summary has totals and no events, so no steps.
CREATE TEMP VIEW summary AS
FROM (SELECT *, role_of(kind, activity, true) AS role, NULL AS step FROM totals)
WHERE role IS NOT NULL AND $selected;

INSERT INTO by_name BY NAME
SELECT
    role, name AS label, sum(calls) AS calls, sum(coalesce(primitive_calls, calls)) AS timed_calls,
    sum(COLUMNS('^(self_ns|total_ns|total_device_ns|.*_bytes)$'))
FROM summary
WHERE role <> 'device'
GROUP BY ALL;

-- It lists device time under its ops, under its kernels, or under both.
INSERT INTO by_name BY NAME
SELECT 'device' AS role, name AS label, sum(device_ns) AS total_ns, total_ns AS self_ns
FROM (SELECT name, device_ns FROM summary WHERE role = 'op' AND device_ns IS NOT NULL)
GROUP BY name
UNION ALL BY NAME
SELECT
    'device' AS role,
    greatest(sum(total_ns) FILTER (role = 'device')
        - coalesce(sum(device_ns) FILTER (role = 'op'), 0), 0) AS total_ns
FROM summary
HAVING count(*) FILTER (role = 'device') > 0;

-- Python functions are the rows only of a profile that has nothing else.
DELETE FROM by_name WHERE role = 'function' AND EXISTS (FROM by_name WHERE role <> 'function');

-- Allocations and frees outside every op get a row of their own, so that memory adds up.
INSERT INTO by_name BY NAME
SELECT
    'op' AS role,
    '[memory]' AS label,
    count(*) AS calls,
    0 AS self_ns,
    0 AS total_ns,
    sum(size_bytes) FILTER (device = 'cpu') AS self_host_bytes,
    sum(size_bytes) FILTER (device <> 'cpu') AS self_device_bytes,
    self_host_bytes AS total_host_bytes,
    self_device_bytes AS total_device_bytes
FROM memory_events
WHERE event_id IS NULL AND $selected
HAVING count(*) > 0;

CREATE TEMP TABLE view_totals AS
SELECT
    sum(self_ns) FILTER (role <> 'device') AS host_ns,
    sum(self_ns) FILTER (role = 'op') AS op_host_ns,
    sum(total_ns) FILTER (role = 'device') AS device_ns,
    device_ns - coalesce(sum(total_ns) FILTER (role = 'device' AND label IS NOT NULL), 0)
        AS device_without_op_ns,
    count(label) FILTER (role = 'function') > 0 AS functions_are_ops,
    count(self_ns) FILTER (role = 'device') > 0 AS has_device_events,
    -- A trace with no ops, such as a compiler's, is summed by the names of its spans.
    count(label) FILTER (role IN ('op', 'device')) = 0 AS spans_are_ops
FROM by_name;

CREATE TEMP VIEW host AS
SELECT
    by_name.*,
    role IN ('op', 'function') OR (role = 'span' AND spans_are_ops) AS is_op,
    total_ns // nullif(timed_calls, 0) AS mean_ns,
    self_ns / nullif(host_ns, 0) AS self_share,
    -- Recursion, or a wait that another thread's time covers, can make a total exceed the whole.
    CASE WHEN total_ns > host_ns THEN 1 ELSE total_ns / nullif(host_ns, 0) END AS total_share
FROM by_name, view_totals
WHERE role <> 'device' AND calls IS DISTINCT FROM 0;

-- Device work has its op's type. A compiled op has no host side: its calls are its device events.
CREATE TEMP TABLE view_ops AS
SELECT
    label AS name,
    coalesce(op.calls, work.calls) AS calls,
    op.* EXCLUDE (label, calls, total_device_ns),
    coalesce(work.total_ns, CASE WHEN totals.has_device_events THEN 0 END) AS own_device_ns,
    own_device_ns AS device_ns,
    own_device_ns / nullif(totals.device_ns, 0) AS device_share,
    greatest(op.total_device_ns, work.total_ns) AS total_device_ns
FROM (FROM host WHERE is_op) AS op
FULL JOIN (FROM by_name WHERE role = 'device' AND label IS NOT NULL) AS work USING (label)
CROSS JOIN view_totals AS totals;

CREATE TEMP VIEW view_runtime AS SELECT label AS name, * FROM host WHERE NOT is_op;
