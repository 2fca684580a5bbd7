-- The input view: tf.data's iterators, the loaders' ranges with the ops in them, and copies in.

-- A range of the user's may hold the loader's own, so `end_ns` is that of the outermost.
CREATE TEMP VIEW loader_ranges AS
SELECT
    rank, track_id, start_ns,
    max(max(start_ns + dur_ns)) OVER (PARTITION BY rank, track_id ORDER BY start_ns) AS end_ns
FROM events
WHERE activity = 'input' AND (kind = 'annotation' OR starts_with(name, 'enumerate('))
    AND $selected
GROUP BY rank, track_id, start_ns;

CREATE TEMP TABLE input_ops AS
WITH in_loader AS (
    SELECT event.*
    FROM (FROM events WHERE kind IN ('op', 'annotation', 'api') AND $selected) AS event
    ASOF JOIN loader_ranges AS loader USING (rank, track_id, start_ns)
    WHERE event.start_ns + dur_ns <= end_ns
),
sorted AS (
    SELECT name, true AS counted, dur_ns, self_ns, CASE
        WHEN NOT regexp_matches(
            name, '::(TFRecord|TextLine|FixedLengthRecord|SSTable|RecordIO|ArrayRecord)$'
        ) THEN 'preprocessing'
        WHEN regexp_matches(
            name, '::(Prefetch|Parallel|MapAndBatch|Interleave|Memory(Reader|Writer))'
        ) THEN 'reading in advance'
        ELSE 'reading on demand'
    END AS category
    FROM events
    WHERE starts_with(name, 'Iterator::') AND $selected
    UNION ALL
    -- A loader's own time is its dataset's untraced code, or the wait for its workers.
    SELECT coalesce(op_type, name), counted, if(counted, dur_ns, 0), self_ns, CASE
        WHEN regexp_matches(name, '(?i)pin_memory|memcpy') THEN 'enqueueing'
        WHEN activity IS DISTINCT FROM 'input' THEN 'preprocessing'
        WHEN contains(name, 'MultiProcess') THEN 'reading in advance'
        ELSE 'reading on demand'
    END
    FROM in_loader
    UNION ALL
    SELECT name, true, dur_ns, self_ns, CASE
        WHEN kind = 'memcpy' OR regexp_matches(name, 'Copy|Enqueue') THEN 'enqueueing'
        WHEN starts_with(name, 'MX') THEN 'reading on demand'
        ELSE 'reading in advance'
    END
    FROM events ANTI JOIN in_loader USING (rank, id)
    WHERE activity = 'input' AND kind IN ('memcpy', 'op', 'api') AND $selected
        AND NOT regexp_matches(coalesce(op_type, name), '^(enumerate\(|IteratorGetNext)')
)
SELECT
    name, category, count(*) FILTER (counted) AS calls, sum(dur_ns) AS total_ns,
    sum(self_ns) AS self_ns,
    sum(self_ns) / nullif(sum(sum(self_ns)) OVER (), 0) AS self_share,
    least(sum(dur_ns) / nullif(sum(sum(self_ns)) OVER (), 0), 1) AS total_share
FROM sorted
GROUP BY name, category;

CREATE TEMP VIEW view_ops AS FROM input_ops;

CREATE TEMP VIEW view_host AS
SELECT category, sum(self_ns) AS self_ns, sum(self_share) AS share FROM input_ops GROUP BY category;

CREATE TEMP VIEW input_waits AS FROM events WHERE activity = 'input' AND kind <> 'memcpy';
