-- name: book
-- Turns that were booked at a lower rate are forgotten, so a raised limit holds at once.
-- Only an urgent request may book more than 250 ms ahead, so it waits behind few others however many fetchers push.
-- The commit waits for no disk, or each fetcher would hold the row for a whole flush.
INSERT INTO crawlerd.push_pace AS pace (last_turn, gap)
VALUES (clock_timestamp() + (%(count)s::integer - 1) * %(gap)s::interval, %(gap)s::interval)
ON CONFLICT (only_row) DO UPDATE SET
    last_turn = (%(count)s::integer - 1) * excluded.gap + greatest(
        clock_timestamp(),
        excluded.gap + CASE WHEN pace.gap > excluded.gap THEN least(pace.last_turn, clock_timestamp())
                            ELSE pace.last_turn END),
    gap = excluded.gap
WHERE %(is_urgent)s OR pace.gap > excluded.gap OR pace.last_turn < clock_timestamp() + interval '250 ms'
RETURNING extract(epoch FROM last_turn - clock_timestamp())::float8 AS seconds_to_last,
          set_config('synchronous_commit', 'off', true);
