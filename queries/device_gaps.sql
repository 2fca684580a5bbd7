-- Device work with its launch, and the gaps in it. The time between a rank's files is no gap.

CREATE TEMP TABLE launched AS
SELECT
    work.rank, work.id, work.track_id, device, stream, work.step, work.name, work.kind,
    work.activity, work.start_ns, work.start_ns + work.dur_ns AS end_ns, work.dur_ns, file,
    work.launcher_id, call.name AS call, call.track_id AS call_track_id,
    call.start_ns AS call_start_ns, call.dur_ns AS call_ns
FROM (
    FROM events
    WHERE kind IN ('kernel', 'memcpy', 'memset', 'graph') AND start_ns + dur_ns IS NOT NULL
        AND $selected_work
) AS work
JOIN tracks USING (rank, track_id)
ASOF JOIN (
    SELECT rank, first_event_id AS id, first_event_id AS file FROM sources WHERE event_count > 0
) USING (rank, id)
LEFT JOIN (FROM events WHERE kind IN ('api', 'op', 'span', 'annotation') AND $selected_rank) AS call
    ON call.rank = work.rank AND call.id = work.launcher_id;

-- As in HolisticTraceAnalysis, a whole gap has one cause.
CREATE TEMP MACRO cause_of(idle_from, start_ns, call_start_ns) AS CASE
    WHEN call_start_ns > idle_from THEN 'host'
    WHEN start_ns - idle_from < 30000 THEN 'between kernels'
    WHEN call_start_ns IS NULL THEN 'unknown'
    ELSE 'dependency'
END;

CREATE TEMP TABLE device_gaps AS
SELECT
    rank, device, step, idle_from AS start_ns, start_ns AS end_ns, start_ns - idle_from AS gap_ns,
    cause_of(idle_from, start_ns, call_start_ns) AS cause, call_track_id, name AS next_work
FROM (
    SELECT *, max(end_ns) OVER (
        PARTITION BY rank, file, device ORDER BY start_ns, call_start_ns, id
        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ) AS idle_from
    FROM launched
)
WHERE start_ns > idle_from;

CREATE TEMP TABLE longest_gaps AS
FROM device_gaps WHERE $selected ORDER BY gap_ns DESC, rank, start_ns, device LIMIT $gap_count;

-- What the launching thread did in each: the innermost span that covers half of it.
CREATE TEMP VIEW explained_gaps AS
WITH covering AS (
    SELECT
        gap.rank, gap.device, gap.start_ns,
        arg_min(
            coalesce(op_type, name),
            (activity IS DISTINCT FROM 'input', kind = 'python', dur_ns, -id)
        ) AS host_activity
    FROM longest_gaps AS gap
    JOIN (
        FROM events
        WHERE dur_ns * 2 >= (SELECT min(gap_ns) FROM longest_gaps) AND $selected_rank
            AND (kind IN ('op', 'annotation', 'api', 'python')
                OR kind = 'span' AND activity IS NOT NULL)
    ) AS span ON span.rank = gap.rank
        AND (track_id = call_track_id OR activity IN ('input', 'compile'))
        AND 2 * (least(span.start_ns + dur_ns, end_ns) - greatest(span.start_ns, gap.start_ns))
            >= gap_ns
    GROUP BY ALL
)
FROM longest_gaps LEFT JOIN covering USING (rank, device, start_ns);
