-- name: hosts
SELECT run_id, host, pages, failures
FROM json_to_recordset(%(hosts)s::json) AS wanted (run_id text, host text) JOIN crawlerd.crawl_host USING (run_id, host);

-- name: write_hosts
INSERT INTO crawlerd.crawl_host
SELECT * FROM json_to_recordset(%(hosts)s::json) AS host (run_id text, host text, pages bigint, failures bigint)
ON CONFLICT (run_id, host) DO UPDATE SET pages = excluded.pages, failures = excluded.failures;

-- name: write_jars
INSERT INTO crawlerd.cookie_jar SELECT * FROM json_populate_recordset(NULL::crawlerd.cookie_jar, %(jars)s::json)
ON CONFLICT (run_id, site) DO UPDATE SET cookies = excluded.cookies;

-- name: write_runs
UPDATE crawlerd.crawl_run SET tally = run.tally, open = run.open
FROM json_to_recordset(%(runs)s::json) AS run (id text, tally json, open bigint)
WHERE crawl_run.id = run.id;
