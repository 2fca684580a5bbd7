-- The device time that is tied to no op, or to no shapes.

CREATE TEMP TABLE coverage AS
WITH by_type AS (
    SELECT
        op_type,
        bool_or(kind IN ('annotation', 'step')) AS is_range,
        sum(dur_ns) FILTER (kind IN ('kernel', 'memcpy', 'memset', 'graph')) AS work_ns,
        sum(dur_ns) FILTER (kind IN ('kernel', 'memcpy', 'memset', 'graph') AND shapes IS NULL)
            AS shapeless_ns
    FROM events
    WHERE kind IN ('annotation', 'step', 'kernel', 'memcpy', 'memset', 'graph') AND $selected
    GROUP BY op_type
)
SELECT
    sum(work_ns) FILTER (op_type IS NULL OR is_range) / nullif(sum(work_ns), 0) AS without_op,
    sum(shapeless_ns) / nullif(sum(work_ns), 0) AS without_shapes
FROM by_type;
