-- Signs that one rank's typical steps, $steps, are not what the job does when nobody records it.
-- $own selects their events.
-- Includes: events, step_times

CREATE TEMP VIEW step_health AS
WITH own_steps AS (FROM $steps WHERE $selected_rank),
graph_launches AS (
    SELECT step, max(dur_ns) AS longest_ns FROM events
    WHERE kind = 'api' AND meaning = 'graph_launch' AND $selected_rank
    GROUP BY step
),
recorded AS (
    SELECT
        count(*) FILTER (kind = 'python' AND $own) AS frames,
        coalesce(sum(dur_ns) FILTER (meaning = 'profiler_overhead' AND $own), 0) AS overhead_ns,
        arg_min({step: step, dur_ns: dur_ns}, start_ns) FILTER (meaning = 'graph_launch') AS launch
    FROM events
    WHERE kind IN ('python', 'meta', 'api') AND $selected_rank
        AND (kind = 'python' OR meaning IN ('profiler_overhead', 'graph_launch'))
)
SELECT
    frames, overhead_ns, (SELECT sum(step_ns) FROM own_steps) AS time_ns,
    (
        SELECT max(from_ns - start_ns) FROM own_steps
        WHERE start_ns = (SELECT min(start_ns) FROM step_times WHERE $selected_rank)
    ) AS backlog_ns,
    launch.step AS graph_launch_step,
    if(EXISTS (
        FROM own_steps
        WHERE step = launch.step AND 2 * launch.dur_ns > step_ns
            AND 2 * coalesce(launched_busy_ns, 0) < step_ns
            -- If the launches of the other steps are as slow, that is how the job runs.
            AND launch.dur_ns > 2 * (
                SELECT coalesce(median(longest_ns), 0) FROM graph_launches WHERE step <> launch.step
            )
    ), launch.dur_ns, NULL) AS graph_launch_ns
FROM recorded;
