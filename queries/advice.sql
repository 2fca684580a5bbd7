-- What the rules for recommendations ask of one rank's typical steps. Needs device_gaps.sql.

CREATE TEMP TABLE windows AS
SELECT start_ns, start_ns + dur_ns AS end_ns FROM steps WHERE $selected;

-- A call blocks if it waits for the device, or copies from it without a queue.
CREATE TEMP TABLE host_calls AS
SELECT id, parent_id, stack_id, start_ns, dur_ns, name, CASE
    WHEN regexp_matches(name, '(?i)^(python )?gc\b|garbage.?collect|built-in function collect>')
        THEN 'gc'
    WHEN kind <> 'api' THEN NULL
    WHEN contains(name, 'Synchronize') OR regexp_matches(name, 'Memcpy(WithStream|DtoH(_v2)?)?$')
        OR id IN (SELECT launcher_id FROM launched WHERE activity = 'output') THEN 'blocking'
    WHEN regexp_matches(name, '^(cuda|hip)(Free|HostFree)|^cuMemFree') THEN 'free'
    WHEN regexp_matches(name, '^(cuda|hip)(Malloc|HostAlloc|HostMalloc)|^cuMem(Alloc|Create)')
        THEN 'malloc'
    -- The driver sets itself up, or loads a library's kernels, within whichever call comes first.
    WHEN dur_ns > 20000000 AND activity IN ('launch', 'host_compute') THEN 'long'
END AS role
FROM events
WHERE kind IN ('api', 'python', 'annotation', 'async', 'span', 'op') AND dur_ns IS NOT NULL
    AND $selected AND role IS NOT NULL;

-- When none of the rank's devices works, from its first step to its last. A gap is the host's
-- doing until the call that ends it returns.
CREATE TEMP TABLE idle AS
WITH marks AS (
    SELECT start_ns, end_ns, call_start_ns + call_ns AS queued_ns FROM launched
    UNION ALL
    SELECT unnest([min(start_ns), max(end_ns)]) AS at_ns, at_ns, NULL FROM windows
),
gaps AS (
    SELECT start_ns AS end_ns, queued_ns, max(marks.end_ns) OVER (
        ORDER BY marks.start_ns, queued_ns ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ) AS idle_from
    FROM marks
)
SELECT
    idle_from AS start_ns, end_ns, end_ns - idle_from AS gap_ns,
    greatest(least(end_ns, queued_ns) - idle_from, 0) AS late_ns,
    sum(late_ns) OVER (ORDER BY idle_from) - late_ns AS before_ns
FROM gaps
WHERE end_ns > idle_from;

CREATE TEMP TABLE idle_sums AS
SELECT
    coalesce(sum(host_ns), 0) AS late_ns,
    coalesce(sum(host_ns) FILTER (gap_ns < 1000000), 0) AS short_ns,
    coalesce(sum(host_ns) FILTER (gap_ns > 50000000), 0) AS long_ns,
    coalesce(sum(within_ns - host_ns) FILTER (gap_ns - late_ns > 1000000), 0) AS stalled_ns
FROM (
    SELECT
        gap_ns, late_ns, greatest(idle.start_ns, windows.start_ns) AS from_ns,
        least(idle.end_ns, windows.end_ns) - from_ns AS within_ns,
        greatest(least(idle.start_ns + late_ns, windows.end_ns) - from_ns, 0) AS host_ns
    FROM idle JOIN windows ON idle.start_ns < windows.end_ns AND idle.end_ns > windows.start_ns
);

-- A blocking call costs the idle time within it. If it leaves the device with nothing to do, the
-- host has also lost its lead: as much idle time until the next such call as it waited for work.
CREATE TEMP TABLE blocking AS
WITH calls AS (
    SELECT
        *, lead(start_ns, 1, (SELECT max(end_ns) FROM windows)) OVER (ORDER BY start_ns, id)
            AS next_ns
    FROM host_calls
    WHERE role = 'blocking' AND start_ns + dur_ns < (SELECT max(start_ns) FROM launched)
),
moments AS (
    SELECT
        id, moment, coalesce(before_ns + least(at_ns - idle.start_ns, late_ns), 0) AS idle_ns,
        at_ns <= idle.start_ns + late_ns AS is_idle
    FROM (
        SELECT
            id, unnest([start_ns, start_ns + dur_ns, next_ns]) AS at_ns, unnest([1, 2, 3]) AS moment
        FROM calls
    )
    ASOF LEFT JOIN idle ON at_ns >= idle.start_ns
),
spans AS (
    SELECT
        id, list(idle_ns ORDER BY moment) AS idle_at, bool_or(is_idle AND moment = 2) AS drains,
        idle_at[2] - idle_at[1] AS during_ns, greatest(idle_at[3] - idle_at[2], 0) AS after_ns
    FROM moments
    GROUP BY id
)
SELECT calls.*, during_ns + least(dur_ns - during_ns, after_ns) AS cost_ns
FROM calls JOIN spans USING (id)
WHERE drains;

CREATE TEMP VIEW blocking_sites AS
SELECT
    coalesce(op_type, blocking.name) AS name, blocking.stack_id, count(*) AS calls,
    sum(cost_ns) AS cost_ns
FROM blocking
LEFT JOIN (SELECT id AS parent_id, op_type FROM events WHERE kind = 'op' AND $selected_rank)
    USING (parent_id)
GROUP BY ALL
ORDER BY cost_ns DESC, name, stack_id;

CREATE TEMP VIEW kernel_pace AS
SELECT count(*) AS kernels, median(dur_ns)::BIGINT AS median_ns,
    avg(coalesce(contains(call, 'GraphLaunch'), false)::INTEGER) AS replayed_share
FROM launched
WHERE kind = 'kernel' AND $selected;

CREATE TEMP VIEW host_call_sums AS
SELECT role, count(*) AS calls, sum(dur_ns) AS total_ns, max(dur_ns) AS max_ns,
    coalesce(sum(dur_ns) FILTER (dur_ns > 20000000), 0) AS long_ns,
    arg_max(name, (dur_ns, name)) AS longest
FROM host_calls
GROUP BY role;

CREATE TEMP VIEW loaders AS
SELECT name FROM events
WHERE activity = 'input' AND kind <> 'memcpy' AND $selected
GROUP BY name
ORDER BY sum(self_ns) DESC, name;
