-- A run as the records of a Chrome trace. `threads` numbers its pids and tids, and `overflow` has the
-- events that would not nest on their track's first thread. Times are on one clock.

-- A decimal of 64 bits is several times as quick.
CREATE TEMP MACRO micros(ns) AS if(ns BETWEEN -100_000_000_000_000 AND 100_000_000_000_000,
    (ns::DECIMAL(15, 0) * 0.001)::VARCHAR, (ns::DECIMAL(38, 0) * 0.001)::VARCHAR);

CREATE TEMP MACRO json_head(ph, name, category, pid, tid, start) AS concat(
    '{"ph":"', ph, '","name":', to_json(coalesce(name, '')), ',"cat":' || to_json(category),
    ',"pid":', pid, ',"tid":', tid, ',"ts":', micros(start));

CREATE TEMP VIEW kept AS
FROM placed WHERE $chosen AND $in_steps AND "end" >= $start AND start < $end;

CREATE TEMP TABLE overflow (rank INTEGER, id BIGINT, lane INTEGER);

CREATE TEMP TABLE threads (
    rank INTEGER, track_id INTEGER, part VARCHAR, lane INTEGER, pid INTEGER, tid INTEGER);

CREATE TEMP VIEW threaded AS
FROM (SELECT kept.*, coalesce(lane, 0) AS lane FROM kept LEFT JOIN overflow USING (rank, id))
JOIN threads USING (rank, track_id, part, lane);

-- A launch and its work share a correlation, which is made up where none was recorded.
CREATE TEMP VIEW launchers AS
SELECT rank, id, pid, tid, start, if(correlation > 0, correlation, $made_up + id) AS link
FROM threaded SEMI JOIN (SELECT rank, launcher_id AS id FROM kept) USING (rank, id);

CREATE TEMP VIEW event_records AS
SELECT concat(
    json_head(if(kind IN ('instant', 'sample'), 'i', 'X'), name, category, own.pid, own.tid, own.start),
    if(kind IN ('instant', 'sample'), '', ',"dur":' || micros(dur_ns)),
    ',"args":{', nullif(args[2:-2], '') || ',',
    '"correlation":' || coalesce(cause.link, launching.link, correlation) || ',',
    '"External id":' || external_id || ',', '"Sequence number":' || sequence_number || ',',
    '"tracekit":{"kind":"', kind, '"', ',"activity":"' || activity || '"',
    ',"traits":' || nullif(traits, 0), ',"step_number":' || if(kind = 'step', step, NULL),
    $carried, '}}}')
FROM threaded AS own
LEFT JOIN launchers AS cause ON (cause.rank, cause.id) = (own.rank, launcher_id)
LEFT JOIN launchers AS launching ON (launching.rank, launching.id) = (own.rank, own.id);

CREATE TEMP VIEW flow_records AS
WITH arrows AS (
    SELECT rank, 'launch' AS name, 'tracekit' AS category, launcher_id AS from_id, id AS to_id
    FROM kept WHERE launcher_id IS NOT NULL
    UNION ALL
    SELECT rank, name, category, from_id, to_id FROM flows
),
ends AS (SELECT rank, id, pid, tid, start FROM threaded),
numbered AS (SELECT *, row_number() OVER () AS number FROM arrows)
SELECT concat(
    json_head('s', name, category, tail.pid, tail.tid, tail.start), ',"id":', number, E'},\n',
    json_head('f', name, category, head.pid, head.tid, head.start), ',"id":', number, ',"bp":"e"}')
FROM numbered
JOIN ends AS tail ON (tail.rank, tail.id) = (numbered.rank, from_id)
JOIN ends AS head ON (head.rank, head.id) = (numbered.rank, to_id);

CREATE TEMP VIEW kept_steps AS
SELECT *, start_ns + offset_ns AS start, start + dur_ns AS "end"
FROM steps JOIN rank_offsets USING (rank)
WHERE $chosen AND $in_steps AND "end" > $start AND start < $end;

-- What tracekit worked out has a process for each rank, numbered by the rank.
CREATE TEMP VIEW step_records AS
SELECT concat(
    json_head('X', concat_ws(' ', 'Step', step, phase), 'tracekit', rank + 1, 1, start),
    ',"dur":', micros(dur_ns), '}')
FROM kept_steps WHERE found_by <> 'whole';

CREATE TEMP VIEW counter_records AS
WITH extent AS (SELECT min(start) AS first, max("end") AS last FROM kept_steps)
SELECT concat(
    json_head('C', name, 'counter', rank + 1, 0, time_ns + offset_ns), ',"args":{"value":', value, '}}')
FROM counter_values JOIN rank_offsets USING (rank), extent
WHERE $chosen AND time_ns + offset_ns BETWEEN $start AND $end
    AND ($every_step OR time_ns + offset_ns BETWEEN first AND last);
