-- The scope view: each item's scope, and its leaf in that scope.

CREATE TEMP VIEW scoped_items AS FROM all_items WHERE scope IS NOT NULL OR node IS NOT NULL;

CREATE TEMP VIEW gradient_nodes AS
SELECT DISTINCT name, forward_node FROM graph_nodes WHERE forward_node IS NOT NULL;

CREATE TEMP TABLE range_types AS
SELECT DISTINCT op_type FROM event_items WHERE kind IN ('annotation', 'step');

CREATE TEMP VIEW scope_items AS
SELECT
    * REPLACE (CASE
        WHEN scope IS NOT NULL THEN scope
        -- A node of the graph that never ran has only its name.
        WHEN occurrences = 1 AND contains(node, '/') THEN regexp_replace(node, '/[^/]*$', '')
        WHEN role IN ('api', 'span') THEN '(runtime)'
        WHEN role = 'device' AND op_type IS NULL THEN '(no op)'
    END AS scope),
    CASE
        WHEN node IS NOT NULL THEN string_split(node, '/')[-1]
        WHEN role = 'device' AND coalesce(op_type IN (FROM range_types), true) THEN name
        -- A module's or an annotation's scope ends in itself.
        WHEN role <> 'device' AND ends_with('/' || scope, '/' || op_type) THEN NULL
        WHEN kind = 'annotation' AND scope IS NOT NULL THEN NULL
        ELSE coalesce(op_type, name)
    END AS leaf
FROM (
    -- A module's frame counts its calls. The time within it is that of its ops.
    SELECT * REPLACE (if(role = 'function', NULL, self_ns) AS self_ns)
    FROM items
    WHERE (role <> 'function' OR op_type IS NOT NULL) AND NOT (kind = 'step' AND calls = 0)
        OR kind IS NULL
);
