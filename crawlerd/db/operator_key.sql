-- name: key
SELECT key FROM crawlerd.operator_key;

-- name: has_ended
SELECT 1 FROM crawlerd.ended_session WHERE id = %(id)s;

-- name: end
WITH expired AS (DELETE FROM crawlerd.ended_session WHERE expires_at < now() - interval '1 day')
INSERT INTO crawlerd.ended_session VALUES (%(id)s, to_timestamp(%(expires)s)) ON CONFLICT DO NOTHING;
