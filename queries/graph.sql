-- The graph view: each item's node, and the edges of each kind, from a node to what it needs.

CREATE TEMP VIEW graph_items AS
SELECT *, coalesce(if($has_dataflow, node, NULL), op_type, name, '(no op)') AS vertex
FROM items
WHERE (role <> 'function' OR NOT $has_ops) AND (kind = 'step' AND calls = 0) IS NOT true;

CREATE TEMP VIEW dataflow_edges AS
SELECT to_node AS consumer, from_node AS needed, 'inputs' AS kind, min(input) AS position
FROM graph_edges
WHERE $selected_rank
GROUP BY ALL;

-- One number for a rank and an id, or the planner may join the two ends by their rank alone.
CREATE TEMP MACRO key_of(rank, id) AS (rank::BIGINT << 32) + id;

CREATE TEMP VIEW vertices AS
SELECT
    key_of(rank, id) AS key, start_ns, coalesce(op_type, name) AS vertex,
    key_of(rank, forward_id) AS forward,
    key_of(rank, if(role = 'device', coalesce(op_id, launcher_id), parent_id)) AS caller
FROM event_items
WHERE role <> 'function' OR NOT $has_ops;

CREATE TEMP VIEW other_edges AS
WITH known AS MATERIALIZED (FROM vertices),
links AS (
    SELECT caller AS tail, vertex AS needed, start_ns, 'calls' AS kind FROM known
    UNION ALL
    -- A flow from forward to backward is an autograd link the other way round.
    SELECT key_of(rank, from_id), vertex, known.start_ns, 'flows'
    FROM flows JOIN known ON key = key_of(rank, to_id)
    WHERE forward IS NULL
)
SELECT vertex AS consumer, needed, kind, min(links.start_ns) AS position
FROM links JOIN known ON key = tail
GROUP BY ALL
UNION ALL
SELECT backward.vertex, known.vertex, 'autograd links', min(backward.start_ns)
FROM known AS backward JOIN known ON known.key = backward.forward
GROUP BY ALL
UNION ALL
SELECT caller, callee, 'calls', -sum(total_ns) FROM callers WHERE $selected_rank GROUP BY ALL;

-- A profile of stacks names a function's lines there, and the function in `totals`.
CREATE TEMP VIEW stack_edges AS
SELECT caller.name AS consumer, callee.name AS needed, 'calls' AS kind, 0 AS position
FROM (FROM stacks WHERE $selected_rank) AS callee
JOIN stacks AS caller ON caller.rank = callee.rank AND caller.stack_id = callee.parent_id
GROUP BY ALL;

CREATE TEMP VIEW stack_weights AS
SELECT
    name AS vertex, sum(self_ns) AS self_ns, sum(device_ns) AS device_ns, 0 AS calls, 0 AS launches
FROM stacks
WHERE $selected_rank AND $every_step
GROUP BY name;
