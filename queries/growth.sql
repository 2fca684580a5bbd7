-- Each op's time in a step of the set $these, beside that in a step of the set $others.

CREATE OR REPLACE TEMP VIEW growth AS
WITH sums AS (
    SELECT
        CASE WHEN kind = 'step' THEN '(outside every op)' ELSE coalesce(op_type, name) END AS name,
        if(kind IN ('kernel', 'memcpy', 'memset', 'graph'), 'device', 'host') AS side,
        coalesce(sum(self_ns) FILTER ($these), 0) // $these_count AS time_ns,
        coalesce(sum(self_ns) FILTER ($others), 0) // $others_count AS usual_ns
    FROM events
    WHERE $selected AND (activity IS NOT NULL OR kind IN ('annotation', 'step'))
    GROUP BY ALL
)
SELECT *, time_ns - usual_ns AS growth_ns FROM sums WHERE growth_ns > 0
ORDER BY growth_ns DESC, name
LIMIT 5;
