-- The roofline view. The ingest leaves float ops and bytes only on the outermost op with any.

CREATE TEMP TABLE costs AS
WITH counted AS (
    SELECT
        op_type AS name, shapes, dtype, flops, accessed_bytes, 1 AS calls,
        kind <> 'op' OR coalesce(total_device_ns > 0, false) AS on_device,
        if(kind = 'op' AND total_device_ns > 0, total_device_ns, dur_ns) AS dur_ns
    FROM events
    WHERE kind IN ('op', 'kernel') AND (flops > 0 OR accessed_bytes > 0) AND $selected
    UNION ALL
    SELECT
        name, shapes, NULL, flops, NULL, calls, coalesce(total_device_ns > 0, false),
        if(total_device_ns > 0, total_device_ns, total_ns)
    FROM (SELECT *, NULL AS step FROM totals)
    WHERE flops > 0 AND $selected
)
SELECT
    name, shapes, dtype AS precision, on_device, sum(calls) AS calls, sum(dur_ns) AS total_ns,
    sum(flops) AS flops, sum(accessed_bytes) AS accessed_bytes
FROM counted
WHERE dur_ns IS NOT NULL
GROUP BY ALL;

-- Beside work on a device, the time of a host op, or of one whose kernels were lost, means nothing.
DELETE FROM costs WHERE NOT on_device AND EXISTS (FROM work);

-- With ROCR_VISIBLE_DEVICES, the work may be numbered differently from the list of devices.
CREATE TEMP VIEW used_devices AS
WITH used AS (FROM devices SEMI JOIN tracks USING (rank, device) WHERE $selected_rank)
FROM used
UNION ALL
FROM devices WHERE $selected_rank AND EXISTS (FROM work) AND NOT EXISTS (FROM used);

CREATE TEMP VIEW uncounted AS
WITH RECURSIVE covered AS (
    SELECT rank, id FROM events WHERE kind = 'op' AND flops IS NOT NULL AND $selected
    UNION ALL
    SELECT rank, inner_op.id
    FROM (SELECT rank, id, parent_id FROM events WHERE kind = 'op' AND $selected) AS inner_op
    SEMI JOIN (SELECT rank, id AS parent_id FROM covered) USING (rank, parent_id)
)
SELECT op_type AS op, sum(device_ns) / (SELECT sum(total_ns) FROM work) AS share
FROM events ANTI JOIN covered USING (rank, id)
WHERE kind = 'op' AND shapes IS NOT NULL AND device_ns > 0 AND $selected
GROUP BY op_type
HAVING share >= 0.05
ORDER BY share DESC, op
LIMIT 3;

CREATE TEMP VIEW whole AS
SELECT coalesce(
    (SELECT sum(total_ns) FROM work),
    (SELECT sum(self_ns) FROM events WHERE kind = 'op' AND $selected),
    (SELECT sum(self_ns) FROM totals WHERE kind = 'op')
) AS total_ns;
