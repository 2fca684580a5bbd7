-- The critical-path view, over the tables `critical_path` and `slack`.

CREATE TEMP VIEW view_path AS FROM critical_path WHERE $selected;

CREATE TEMP VIEW counted AS FROM ($path) WHERE is_typical;

CREATE TEMP VIEW view_bound_by AS
SELECT activity, sum(dur_ns) AS dur_ns, sum(dur_ns) / sum(sum(dur_ns)) OVER () AS share
FROM counted
GROUP BY activity;

CREATE TEMP VIEW view_other AS
SELECT
    other_kind AS kind, sum(time_ns) AS dur_ns, arg_max(label, (time_ns, label)) AS mostly_in,
    sum(time_ns) / (SELECT sum(counted.dur_ns) FROM counted) AS share
FROM (SELECT other_kind, label, sum(dur_ns) AS time_ns FROM counted GROUP BY ALL)
WHERE other_kind IS NOT NULL
GROUP BY other_kind;

CREATE TEMP TABLE view_steps AS
SELECT step, sum(time_ns) AS dur_ns, arg_max(activity, (time_ns, activity)) AS bound_by,
    max(time_ns) / sum(time_ns) AS share, $by_activity
FROM (
    SELECT counts_for_step AS step, activity, sum(dur_ns) AS time_ns FROM critical_path
    WHERE counts_for_step = $step
    GROUP BY ALL
)
GROUP BY step;

CREATE TEMP TABLE ranked AS
WITH own AS (
    SELECT
        label, count(*) AS calls, sum(self_ns) AS total_ns, min(slack_ns) AS min_slack_ns,
        median(slack_ns)::BIGINT AS median_slack_ns
    FROM slack
    WHERE step IN (SELECT counts_for_step FROM counted)
    GROUP BY label
),
on_path AS (
    SELECT
        label, arg_max(activity, dur_ns) AS activity, sum(dur_ns) AS path_ns,
        path_ns / sum(path_ns) OVER () AS share
    FROM counted
    GROUP BY label
)
SELECT label AS name, * EXCLUDE (label) FROM on_path FULL JOIN own USING (label);

CREATE TEMP VIEW view_ops AS FROM ranked WHERE path_ns > 0;

-- What takes time, though hardly any of it is on the path.
CREATE TEMP VIEW view_slack AS
FROM ranked WHERE total_ns > 10 * coalesce(path_ns, 0) AND coalesce(share, 0) < 0.01 AND median_slack_ns > 0;

-- The path in equal stretches of time.
CREATE TEMP VIEW view_over_time AS
WITH extent AS (
    SELECT min(start_ns) AS low, (max(start_ns + dur_ns) - low) // 200 + 1 AS width FROM view_path
),
-- Of the pieces that begin and end in the same two stretches, at most one crosses a border.
summed AS (
    SELECT
        activity, low, width, (start_ns - low) // width AS first,
        (start_ns + dur_ns - 1 - low) // width AS last,
        min(start_ns) AS begin, max(start_ns + dur_ns) AS until, sum(dur_ns) AS total_ns
    FROM view_path, extent
    GROUP BY ALL
),
cut AS (SELECT *, low + width * unnest(range(first, last + 1)) AS stretch FROM summed)
SELECT stretch AS start_ns, $by_activity
FROM (
    SELECT
        activity, stretch,
        if(first = last, total_ns, least(until, stretch + width) - greatest(begin, stretch)) AS time_ns
    FROM cut
)
GROUP BY stretch;
