-- The tables keep every loaded row and the views count each call once, so a file can be loaded twice.
CREATE TABLE call_rows (
  key String, label String, time DateTime64(3, 'UTC'), model String, source String, answered Bool, stand_in Bool,
  session_id String, session_start String, session_end String, cost_usd Nullable(Float64),
  input_tokens Int64, cache_read_tokens Int64, cache_write_tokens Int64, output_tokens Int64
) ENGINE = MergeTree ORDER BY key;

CREATE VIEW calls AS
SELECT * FROM call_rows
WHERE answered AND NOT (stand_in AND session_id IN (SELECT session_id FROM call_rows WHERE source = 'wire'))
ORDER BY key, output_tokens DESC, source DESC, session_start, session_end, label
LIMIT 1 BY key;

CREATE TABLE part_rows (
  key String, call_key String, label String, time DateTime64(3, 'UTC'), model String, source String, stand_in Bool,
  session_id String, session_start String, session_end String, part String, level_2 String, tokens Int64,
  cost_usd Nullable(Float64), miss_cost_usd Nullable(Float64),
  batch_calls Int32, batch_output_tokens Int64, batch_copy String
) ENGINE = MergeTree ORDER BY call_key;

CREATE VIEW parts AS
SELECT * FROM part_rows WHERE batch_copy IN (
  SELECT batch_copy FROM part_rows
  WHERE NOT (stand_in AND session_id IN (SELECT session_id FROM part_rows WHERE source = 'wire'))
  ORDER BY call_key, batch_calls DESC, batch_output_tokens DESC, source DESC, session_start, session_end, label
  LIMIT 1 BY call_key)
LIMIT 1 BY key;

-- Run in the directory that holds the exports.
SET date_time_input_format = 'best_effort';
INSERT INTO call_rows FROM INFILE 'calls-*.ndjson*' FORMAT JSONEachRow;
INSERT INTO part_rows FROM INFILE 'parts-*.ndjson*' FORMAT JSONEachRow;

-- Cost by person, by week, by part, and by all three. For another time zone, replace UTC in toMonday.
SELECT label, count() AS calls, sum(output_tokens) AS output, sum(cost_usd) AS usd
FROM calls GROUP BY label ORDER BY usd DESC;

SELECT toMonday(time, 'UTC') AS week, count() AS calls, sum(cost_usd) AS usd
FROM calls GROUP BY week ORDER BY week;

SELECT part, sum(tokens) AS entered, sum(cost_usd) AS usd, sum(miss_cost_usd) AS of_which_misses
FROM parts GROUP BY part ORDER BY usd DESC;

SELECT label, toMonday(time, 'UTC') AS week, part, sum(cost_usd) AS usd
FROM parts GROUP BY label, week, part ORDER BY label, week, usd DESC;
