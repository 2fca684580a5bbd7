-- The op view. $keys are the columns of --group-by, $source the items that have them.

-- This has the sums of `all_items` by type and name. To sum first, and only then tell ops from
-- device work as `event_items` does, takes half the time.
CREATE TEMP VIEW summed_items AS
WITH sums AS (
    SELECT
        kind, activity, name, op_type, counted, replays_call, count(*) AS events,
        count(dur_ns) AS timed, sum(COLUMNS('^((dur|self|total_device)_ns|flops)$')),
        sum(COLUMNS('^((self|total)_(host|device)|requested|peak|residual|output)_bytes$'))
    FROM events
    WHERE $selected
    GROUP BY ALL
)
SELECT
    role, kind, name, op_type, replays_call,
    counted::INTEGER * events AS calls, counted::INTEGER * timed AS timed_calls,
    if(role = 'device', NULL, self_ns) AS self_ns,
    if(role = 'device', dur_ns, NULL) AS device_ns,
    if(counted AND role <> 'device', dur_ns, NULL) AS total_ns,
    if(counted, COLUMNS('^total_'), NULL),
    self_host_bytes, self_device_bytes, requested_bytes, peak_bytes, residual_bytes, output_bytes,
    flops
FROM (SELECT *, role_of(kind, activity) AS role FROM sums)
WHERE role IS NOT NULL
UNION ALL BY NAME FROM summary_items
UNION ALL BY NAME FROM node_items;

CREATE TEMP TABLE by_name AS
SELECT
    -- Device work has its op's type.
    if(role = 'device', 'op', role) AS role,
    if(role IN ('op', 'device'), op_type, name) AS label,
    $keys
    -- A compiled op has no host side, so its calls are its device events.
    -- A graph calls its ops again with each launch.
    coalesce(nullif(sum(calls) FILTER (role <> 'device' OR replays_call), 0), sum(calls)) AS calls,
    min(CASE WHEN kind IN ('annotation', 'step') THEN kind WHEN kind = 'memcpy' THEN 'copy' END)
        AS category,
    sum(timed_calls) FILTER (role <> 'device') AS timed_calls,
    sum(COLUMNS('^(total_.*|occurrences)$')),
    $amounts
FROM $source
GROUP BY ALL;

-- Python functions are the rows only of a profile that has nothing else.
DELETE FROM by_name WHERE role = 'function' AND EXISTS (FROM by_name WHERE role <> 'function');

INSERT INTO by_name BY NAME
SELECT
    *, 'op' AS role, '[memory]' AS label, 0 AS self_ns, 0 AS total_ns,
    self_host_bytes AS total_host_bytes, self_device_bytes AS total_device_bytes
FROM loose_memory;
