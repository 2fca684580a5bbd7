-- The time between tokens, from the counts of requests in `served_batches`. Labels name no request,
-- so a request is only taken to have waited through a prefill if the counts leave no other way.
-- Includes: events

CREATE OR REPLACE TEMP TABLE served_order AS
WITH idling AS (
    SELECT DISTINCT step FROM events
    WHERE $selected_rank AND kind IN ('annotation', 'python') AND regexp_matches(name, $idle)
),
marked AS (
    SELECT
        served_batches.*, idling.step IS NOT NULL AS says_idle,
        -- With speculation the verify steps give the tokens, and any decode is the draft model's.
        CASE
            WHEN phase = 'decode' AND bool_or(phase = 'verify') OVER () THEN 0
            ELSE coalesce(decodes, (phase = 'mixed')::INTEGER)
        END AS decoding,
        says_idle OR phase = 'idle' OR labels > 1 OR done_ns IS NULL AS ends_stretch
    FROM served_batches LEFT JOIN idling USING (step)
)
-- A stretch is a row of steps in which the engine is not known to have run out of requests.
SELECT
    *, count(*) FILTER (ends_stretch) OVER earlier AS stretch,
    count(*) FILTER (decoding > 0) OVER earlier AS round,
    lead(step) OVER in_order IS NULL AS is_last, lead(decoding) OVER in_order AS next_decoding
FROM marked
WINDOW
    in_order AS (PARTITION BY recording ORDER BY start_ns, step),
    earlier AS (in_order ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING);

-- A round is a step that decodes, with the steps since the last one that did.
CREATE OR REPLACE TEMP TABLE served_rounds AS
WITH rounds AS (
    SELECT
        recording, stretch, round, max(decoding) AS decodes,
        any_value(step) FILTER (decoding > 0) AS step,
        any_value(batch_size) FILTER (decoding > 0) AS batch_size,
        any_value(done_ns) FILTER (decoding > 0) AS round_end_ns,
        count(*) FILTER (phase IN ('prefill', 'mixed')) AS prefill_steps,
        sum(tokens - decoding) FILTER (phase IN ('prefill', 'mixed')) AS prefill_tokens,
        coalesce(sum(batch_size) FILTER (phase = 'prefill'), 0) AS admitted,
        max(done_ns) FILTER (phase = 'prefill') AS prefill_end_ns,
        bool_or(phase = 'mixed') AS is_mixed
    FROM served_order
    WHERE labels = 1 AND done_ns IS NOT NULL
    GROUP BY ALL
    HAVING max(decoding) > 0
)
SELECT
    *, round_end_ns - lag(round_end_ns) OVER by_round AS between_ns,
    least(greatest(decodes - admitted, 0), coalesce(lag(batch_size) OVER by_round, 0)) AS continued,
    least(decodes - continued, admitted) AS joined
FROM rounds
WINDOW by_round AS (PARTITION BY recording, stretch ORDER BY round);

-- A row stands for `tokens` tokens, each of which came `between_ns` after its request's last one.
CREATE OR REPLACE TEMP TABLE served_tokens AS
WITH waits AS (
    SELECT
        step, continued AS tokens, between_ns, decodes, prefill_tokens,
        prefill_steps > 0 AS is_behind_prefill
    FROM served_rounds
    UNION ALL
    SELECT step, joined, round_end_ns - prefill_end_ns, decodes, NULL, is_mixed FROM served_rounds
),
known AS (FROM waits WHERE tokens > 0 AND between_ns > 0 AND NOT $is_pipelined),
usual AS (
    SELECT decodes, quantile_disc(between_ns, 0.5) AS usual_ns
    FROM known WHERE NOT is_behind_prefill GROUP BY decodes
)
-- A delay is counted from the usual time of as many decodes, or of the next larger batch.
SELECT
    known.*, coalesce(usual_ns, of_largest_ns) AS undelayed_ns,
    CASE WHEN is_behind_prefill AND undelayed_ns IS NOT NULL
        THEN greatest(between_ns - undelayed_ns, 0) END AS delay_ns
FROM known ASOF LEFT JOIN usual ON known.decodes <= usual.decodes
CROSS JOIN (SELECT arg_max(usual_ns, decodes) AS of_largest_ns FROM usual);

-- A step lasts until the next begins, so its time may hold a wait for new requests.
CREATE OR REPLACE TEMP TABLE served_steps AS
SELECT
    own.*,
    says_idle OR coalesce(
        NOT is_last AND next_decoding = 0 AND step_ns > 2 * (own.done_ns - from_ns)
        AND coalesce(following.continued, 0) = 0, false
    ) AS has_pause
FROM served_order AS own
LEFT JOIN served_rounds AS following
    ON following.recording = own.recording AND following.stretch = own.stretch
    AND following.round = own.round + (decoding > 0)::INTEGER
WHERE labels = 1;
