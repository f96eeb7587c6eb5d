-- name: stored
SELECT name, seconds FROM crawlerd.retention;

-- name: store
INSERT INTO crawlerd.retention VALUES (%(name)s, %(seconds)s) ON CONFLICT (name) DO UPDATE SET seconds = excluded.seconds;
