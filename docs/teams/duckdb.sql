-- Run in the directory that holds the exports. The views count each call once.
-- For another time zone, replace UTC.
SET TimeZone = 'UTC';

CREATE VIEW call_rows AS FROM read_ndjson('calls-*.ndjson*', columns = {
  key: 'TEXT', label: 'TEXT', time: 'TIMESTAMPTZ', model: 'TEXT', source: 'TEXT', answered: 'BOOL', stand_in: 'BOOL',
  session_id: 'TEXT', session_start: 'TEXT', session_end: 'TEXT', cost_usd: 'DOUBLE',
  input_tokens: 'BIGINT', cache_read_tokens: 'BIGINT', cache_write_tokens: 'BIGINT', output_tokens: 'BIGINT'});

CREATE VIEW calls AS
FROM call_rows
WHERE answered AND NOT (stand_in AND session_id IN (SELECT session_id FROM call_rows WHERE source = 'wire'))
QUALIFY row_number() OVER (PARTITION BY key
  ORDER BY output_tokens DESC, source DESC, session_start, session_end, label) = 1;

CREATE VIEW part_rows AS FROM read_ndjson('parts-*.ndjson*', columns = {
  key: 'TEXT', call_key: 'TEXT', label: 'TEXT', time: 'TIMESTAMPTZ', model: 'TEXT', source: 'TEXT', stand_in: 'BOOL',
  session_id: 'TEXT', session_start: 'TEXT', session_end: 'TEXT', part: 'TEXT', level_2: 'TEXT', tokens: 'BIGINT',
  cost_usd: 'DOUBLE', miss_cost_usd: 'DOUBLE', batch_calls: 'INT', batch_output_tokens: 'BIGINT', batch_copy: 'TEXT'});

CREATE VIEW parts AS
SELECT DISTINCT ON (key) * FROM part_rows WHERE batch_copy IN (
  SELECT DISTINCT ON (call_key) batch_copy FROM part_rows
  WHERE NOT (stand_in AND session_id IN (SELECT session_id FROM part_rows WHERE source = 'wire'))
  ORDER BY call_key, batch_calls DESC, batch_output_tokens DESC, source DESC, session_start, session_end, label);

-- Cost by person, by week, by part, and by all three.
SELECT label, count(*) AS calls, sum(output_tokens) AS output, sum(cost_usd) AS usd
FROM calls GROUP BY label ORDER BY usd DESC;

SELECT date_trunc('week', time)::DATE AS week, count(*) AS calls, sum(cost_usd) AS usd
FROM calls GROUP BY week ORDER BY week;

SELECT part, sum(tokens) AS entered, sum(cost_usd) AS usd, sum(miss_cost_usd) AS of_which_misses
FROM parts GROUP BY part ORDER BY usd DESC;

SELECT label, date_trunc('week', time)::DATE AS week, part, sum(cost_usd) AS usd
FROM parts GROUP BY label, week, part ORDER BY label, week, usd DESC;
