-- The events of the dependency graph, as numbers. A key is a rank and an id in one.
-- Includes: events, tracks, flows, graph_edges, collectives

CREATE OR REPLACE TEMP MACRO event_key(rank, id) AS coalesce((rank::BIGINT << 32) + id, -1);

CREATE OR REPLACE TEMP VIEW lanes AS SELECT rank, track_id, device, stream FROM tracks;

CREATE OR REPLACE TEMP VIEW replayed_events AS
SELECT
    rank::BIGINT AS rank, event_key(rank, id) AS key, track_id::BIGINT AS track,
    start_ns AS start, start_ns + dur_ns AS end, kind, coalesce(activity, 'none') AS activity,
    coalesce(training_pass, 'none') AS pass, coalesce(name, '') AS name,
    coalesce(meaning, 'none') AS meaning,
    coalesce(op_type, '') AS op_type, event_key(rank, launcher_id) AS launcher,
    coalesce(correlation, -1) AS correlation, coalesce(stream, -1) AS stream,
    coalesce($in_steps, false)::BIGINT AS in_step,
    coalesce(step, $missing) AS step, coalesce(self_ns, $missing) AS self_ns
FROM events JOIN lanes USING (rank, track_id)
WHERE start_ns + dur_ns IS NOT NULL AND $chosen AND CASE
    WHEN kind IN ('kernel', 'memcpy', 'memset', 'graph') THEN true
    WHEN device IS NOT NULL THEN false
    -- NCCL's range only queues a kernel, and may end on another thread.
    WHEN kind = 'annotation' THEN meaning IS DISTINCT FROM 'collective_enqueue'
    WHEN kind = 'span' THEN activity IS NOT NULL
    -- A thread that polls is waiting, so its calls must not look like work.
    WHEN kind = 'python' OR meaning = 'poll' THEN name IN (FROM scaled_names)
    ELSE kind IN ('op', 'api', 'step')
END;

-- $calls has the collectives, each with its wait for a peer.
CREATE OR REPLACE TEMP VIEW replayed_messages AS
SELECT event_key(rank, event_id) AS key, (type = 'send')::BIGINT AS is_send,
    coalesce(wait_ns, 0) AS wait_ns
FROM $calls WHERE type IN ('send', 'recv') AND $of_calls;

-- Events that are not replayed, but say what a thread did while it paused.
CREATE OR REPLACE TEMP VIEW replayed_hints AS
SELECT
    rank::BIGINT AS rank, event_key(rank, id) AS key, track_id::BIGINT AS track,
    start_ns AS start, start_ns + dur_ns AS end, coalesce(name, '') AS name,
    coalesce(meaning, 'none') AS meaning, coalesce(self_ns, dur_ns) AS self_ns
FROM events
WHERE kind IN ('python', 'api') AND start_ns + dur_ns IS NOT NULL AND $chosen
    AND (meaning = 'poll' OR kind = 'python' AND coalesce(self_ns, dur_ns) >= 50_000);

-- A background stage hands its element over when its span ends. Other work is handed over at once.
CREATE OR REPLACE TEMP VIEW replayed_flows AS
SELECT
    event_key(rank, from_id) AS tail, event_key(rank, to_id) AS head,
    coalesce(category = 'tf.data', false)::BIGINT AS is_element
FROM flows
WHERE category IS DISTINCT FROM 'fwdbwd' AND category IS DISTINCT FROM 'forward_backward';

CREATE OR REPLACE TEMP VIEW replayed_dataflow AS
WITH nodes AS (
    SELECT rank, step, node, id, start_ns, start_ns + dur_ns AS end_ns FROM events
    WHERE kind = 'op' AND node IS NOT NULL AND $chosen AND EXISTS (FROM graph_edges)
)
SELECT event_key(taker.rank, maker.id) AS tail, event_key(taker.rank, taker.id) AS head
FROM (
    SELECT nodes.*, from_node FROM nodes JOIN graph_edges USING (rank) WHERE to_node = node
) AS taker
ASOF JOIN nodes AS maker
    ON maker.rank = taker.rank AND maker.node = from_node AND taker.start_ns >= maker.start_ns;

-- What the device recorded of a wait: the stream that waits, and what it waits for.
CREATE OR REPLACE TEMP VIEW replayed_syncs AS
SELECT
    event_key(rank, launcher_id) AS call, coalesce(correlation, -1) AS correlation,
    coalesce(meaning = 'stream_wait', false)::BIGINT AS is_on_device, coalesce(stream, -1) AS stream,
    coalesce(if(meaning = 'stream_sync', stream, try_cast(args ->> 'wait_on_stream' AS BIGINT)), -1)
        AS awaited_stream,
    coalesce(if(meaning = 'stream_sync', correlation,
        try_cast(args ->> 'wait_on_cuda_event_record_corr_id' AS BIGINT)), -1) AS awaited_before
FROM events JOIN lanes USING (rank, track_id)
WHERE kind = 'sync' AND $chosen AND awaited_stream >= 0 AND awaited_before >= 0;
