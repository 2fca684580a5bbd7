-- One run's side of a diff: the time of each op, kernel and scope in each step that counts.
-- `weights` gives each of those steps its phase, and the sample that it is part of.

-- Addresses, hashes, Triton's suffixes and step numbers differ from run to run.
CREATE TEMP MACRO steady(name) AS regexp_replace(regexp_replace(regexp_replace(name,
    '0x[0-9a-fA-F]+|\b[0-9a-z]{40,}\b', '*', 'g'),
    '^(triton_.*?|.*fusion)[_.]?\d[\dde]*(\.kd)?$', '\1'),
    '(?i)((?:step|batch|iter(?:ation)?|epoch)[ #_]*)\d+\b', '\1*', 'g');

CREATE TEMP VIEW compared AS
WITH timed AS (
    SELECT
        phase, sample, role, op_type, name, scope, sum(calls) AS calls, sum(self_ns) AS host_ns,
        sum(device_ns) AS device_ns, sum(coalesce(self_ns, device_ns)::DOUBLE ** 2) AS squares
    FROM all_items JOIN weights
        ON weights.rank = all_items.rank AND weights.number IS NOT DISTINCT FROM step
    WHERE role <> 'function' OR NOT EXISTS (FROM all_items WHERE role <> 'function')
    GROUP BY ALL
),
listed AS (
    SELECT *, 'ops' AS part, coalesce(op_type, name) AS label, 'host' AS side, host_ns AS time_ns
    FROM timed WHERE role <> 'device'
    UNION ALL
    SELECT *, 'ops', op_type, 'device', device_ns FROM timed WHERE device_ns > 0
    UNION ALL
    SELECT *, 'kernels', name, 'device', device_ns FROM timed WHERE role = 'device'
    UNION ALL
    SELECT *, 'scopes', scope, if(role = 'device', 'device', 'host'), coalesce(host_ns, device_ns)
    FROM timed
)
SELECT
    phase, part, name, side, sum(calls) AS calls, sum(time_ns) AS time_ns, sum(squares) AS squares,
    sum(time_ns::DOUBLE ** 2) AS step_squares
FROM (
    SELECT phase, part, steady(label) AS name, side, sample, sum(calls) AS calls,
        sum(time_ns) AS time_ns, sum(squares) AS squares
    FROM listed
    WHERE label IS NOT NULL AND time_ns > 0
    GROUP BY phase, part, steady(label), side, sample
)
GROUP BY ALL;
