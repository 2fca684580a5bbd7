-- The time of the device work that $kept selects, by what it lacks.
-- Includes: events

CREATE OR REPLACE TEMP TABLE coverage AS
WITH graph_launches AS (
    SELECT rank, id AS launcher_id, true AS is_replayed FROM events
    WHERE meaning = 'graph_launch' AND $selected_rank
),
-- The work is read once, and summed by all that decides what it lacks.
work AS MATERIALIZED (
    SELECT
        rank, track_id, kind, op_type, is_replayed, shapes IS NULL AS lacks_shapes,
        $is_counted AS is_counted, $selected AND $kept AS is_chosen,
        if(is_replayed OR kind = 'graph', op_id, NULL) AS op_id,
        if(launcher_id IS NULL AND op_type IS NULL, start_ns, NULL) AS unlaunched_ns,
        min(start_ns) FILTER (launcher_id IS NOT NULL) AS launched_ns, sum(dur_ns) AS total_ns
    FROM events LEFT JOIN graph_launches USING (rank, launcher_id)
    WHERE kind IN ('kernel', 'memcpy', 'memset', 'graph') AND $selected_rank
    GROUP BY ALL
),
-- A stream runs its work in order, so what precedes the first launch on record is older.
streams AS (
    SELECT rank, track_id, coalesce(own_ns, min(own_ns) OVER (PARTITION BY rank)) AS first_ns
    FROM (SELECT rank, track_id, min(launched_ns) AS own_ns FROM work GROUP BY ALL)
),
-- Replayed work that no capture describes has the type of the op around the graph's launch.
replaying_ops AS (
    SELECT rank, id AS op_id, op_type AS outer_type
    FROM events SEMI JOIN (SELECT rank, op_id AS id FROM work WHERE is_replayed) USING (rank, id)
    WHERE kind = 'op'
),
ranges AS (
    SELECT DISTINCT op_type, true AS is_range FROM events
    WHERE kind IN ('annotation', 'step') AND $selected
),
judged AS (
    SELECT total_ns, CASE
        WHEN unlaunched_ns < first_ns THEN 'earlier'
        WHEN is_counted THEN NULL
        WHEN (is_replayed OR kind = 'graph')
            AND (op_type IS NULL OR is_range OR op_type = outer_type) THEN 'replayed'
        WHEN op_type IS NULL OR is_range THEN 'no op'
        WHEN lacks_shapes THEN 'no shapes'
    END AS lack
    FROM (FROM work WHERE is_chosen)
    LEFT JOIN streams USING (rank, track_id)
    LEFT JOIN replaying_ops USING (rank, op_id)
    LEFT JOIN ranges USING (op_type)
)
SELECT lack, coalesce(sum(total_ns), 0) AS total_ns FROM judged GROUP BY lack;
