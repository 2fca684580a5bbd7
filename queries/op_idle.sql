-- The gaps between the ops of each thread, and between the work of each device, within each file.

CREATE TEMP VIEW idle AS
WITH placed AS (
    SELECT
        item.rank, first_event_id, coalesce(device, track_id::VARCHAR) AS lane, role,
        item.start_ns, item.start_ns + dur_ns AS end_ns
    FROM event_items AS item
    JOIN tracks USING (rank, track_id)
    ASOF JOIN (FROM sources WHERE event_count > 0) AS file
        ON file.rank = item.rank AND id >= first_event_id
    WHERE role <> 'function' AND calls + self_ns IS DISTINCT FROM 0 AND dur_ns IS NOT NULL
),
gaps AS (
    SELECT role, start_ns - max(end_ns) OVER earlier AS gap_ns
    FROM placed
    WHERE start_ns IS NOT NULL
    WINDOW earlier AS (
        PARTITION BY rank, first_event_id, lane ORDER BY start_ns
        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    )
)
SELECT
    sum(greatest(gap_ns, 0)) FILTER (role <> 'device') AS self_ns,
    sum(greatest(gap_ns, 0)) FILTER (role = 'device') AS device_ns
FROM gaps;
