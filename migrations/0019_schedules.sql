-- Lets a dataset be crawled on a schedule, and records who started a run and whom it tells.

ALTER TABLE crawlerd.dataset ADD every_seconds float8, ADD plan json, ADD next_run_at timestamptz, ADD succeeded_at timestamptz;
ALTER TABLE crawlerd.crawl_run ADD started_by text NOT NULL DEFAULT '', ADD notifies boolean NOT NULL DEFAULT false;
