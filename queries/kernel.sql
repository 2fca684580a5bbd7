-- The kernel view. $selected stands for the test of --rank and --step.

CREATE TEMP TABLE work AS
SELECT
    kind, name, op_type AS op, count(*) AS calls, count(dur_ns) AS timed_calls,
    sum(dur_ns) AS total_ns, min(dur_ns) AS min_ns, max(dur_ns) AS max_ns
FROM events
WHERE kind IN ('kernel', 'graph') AND $selected
GROUP BY ALL
UNION ALL BY NAME
SELECT
    kind, name, count(*) AS calls, count(dur_ns) AS timed_calls,
    sum(dur_ns) AS total_ns, min(dur_ns) AS min_ns, max(dur_ns) AS max_ns,
    sum(try_cast(args ->> 'bytes' AS BIGINT)) AS size_bytes
FROM events
WHERE kind IN ('memcpy', 'memset') AND $selected
GROUP BY ALL;

-- A printed summary has totals and no events, and so no steps either.
INSERT INTO work BY NAME
SELECT
    kind, name, sum(calls) AS calls, sum(calls) AS timed_calls,
    sum(total_ns) AS total_ns, min(min_ns) AS min_ns, max(max_ns) AS max_ns
FROM (SELECT *, NULL AS step FROM totals)
WHERE kind IN ('kernel', 'graph', 'memcpy', 'memset') AND $selected
GROUP BY ALL;

-- A share is of all device work, so the three tables add up to one together.
CREATE TEMP VIEW shared AS
SELECT
    *,
    total_ns // nullif(timed_calls, 0) AS mean_ns,
    total_ns / nullif(sum(total_ns) OVER (), 0) AS share
FROM work;

CREATE TEMP VIEW view_kernels AS FROM shared WHERE kind = 'kernel';

CREATE TEMP VIEW view_copies AS FROM shared WHERE kind IN ('memcpy', 'memset');

CREATE TEMP VIEW view_graphs AS FROM shared WHERE kind = 'graph';
