-- Single calls of the op types in `shown_types`. $tests holds the --min-* options.

CREATE TEMP VIEW single_calls AS
SELECT
    item.* REPLACE (
        coalesce(item.op_type, item.name) AS name,
        coalesce(item.device_ns, own.device_ns) AS device_ns,
        coalesce(item.total_device_ns, item.device_ns) AS total_device_ns
    ),
    coalesce(item.node, item.scope) AS op,
    coalesce(tracks.name, tid) AS thread
FROM items AS item
JOIN tracks USING (rank, track_id)
JOIN (SELECT rank, id, device_ns FROM events) AS own USING (rank, id)
SEMI JOIN shown_types ON label = coalesce(item.op_type, item.name)
    -- Only an op with no host side is listed by its device events.
    AND is_compiled = (role = 'device')
WHERE calls = 1;

CREATE TEMP VIEW view_calls AS FROM single_calls WHERE $tests;
